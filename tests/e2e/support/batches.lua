-- A router with the batch API, and what its clients do.
local assert = require("luassert")
local cjson = require("cjson")
local e2e = require("support")

local M = {}

M.ENDPOINT = "/v1/chat/completions"
M.ENDED = { completed = true, failed = true, expired = true, cancelled = true }

-- `options` are those of `e2e.router`, and `storage`, a directory.
function M.router(options)
  local storage, all = options.storage or e2e.directory(), {}
  for name, value in pairs(options) do
    all[name] = value
  end
  all.args =
    { "--enable-batch-api", "--file-storage-path", storage.path, unpack(options.args or {}) }
  return e2e.router(all), storage
end

-- The body has the id as `user`, so that an engine can tell the lines apart.
function M.line(id, more)
  local body = ('{"model":"m","user":"%s","messages":[{"role":"user","content":"Hi"}]%s}'):format(
    id,
    more or ""
  )
  return ('{"custom_id":"%s","method":"POST","url":"%s","body":%s}'):format(id, M.ENDPOINT, body)
end

-- Lines with the ids PREFIX1, PREFIX2 and so on.
function M.input(count, prefix, more)
  local lines = {}
  for i = 1, count do
    lines[i] = M.line((prefix or "r") .. i, more) .. "\n"
  end
  return table.concat(lines)
end

function M.upload_request(content, headers)
  local body = '--cut\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n--cut\r\n'
    .. 'Content-Disposition: form-data; name="file"; filename="in.jsonl"\r\n\r\n'
    .. content
    .. "\r\n--cut--\r\n"
  local fields = { ["Content-Type"] = "multipart/form-data; boundary=cut" }
  for name, value in pairs(headers or {}) do
    fields[name] = value
  end
  return e2e.request_bytes("POST", "/v1/files", body, fields)
end

local function json_of(response)
  assert.equal(200, response.status, response.body)
  return response.json
end

function M.upload(router, content, headers)
  local response = router:raw(M.upload_request(content, headers))
  response.socket:close()
  return json_of(response).id
end

function M.create(router, file_id, headers)
  local body = { input_file_id = file_id, endpoint = M.ENDPOINT, completion_window = "1s" }
  return json_of(router:post("/v1/batches", body, headers)).id
end

function M.submit(router, content, headers)
  return M.create(router, M.upload(router, content, headers), headers)
end

function M.get(router, id, headers)
  return json_of(router:get("/v1/batches/" .. id, headers))
end

-- Waits until the batch meets the condition, or else has ended.
function M.await(router, id, condition, headers)
  local batch
  e2e.eventually(function()
    batch = M.get(router, id, headers)
    local is_met = condition and condition(batch) or not condition and M.ENDED[batch.status]
    assert.is_true(is_met or false, cjson.encode(batch))
  end)
  return batch
end

-- The lines of the output file and of the error file, by custom_id. None may be there twice.
function M.results(router, batch, headers)
  local seen, both = {}, {}
  for i, file_id in ipairs({ batch.output_file_id, batch.error_file_id }) do
    both[i] = {}
    local count = 0
    if file_id ~= e2e.null then
      local response = router:get(("/v1/files/%s/content"):format(file_id), headers)
      assert.equal(200, response.status)
      for text in response.body:gmatch("([^\n]*)\n") do
        local line = cjson.decode(text)
        if seen[line.custom_id] then
          error(line.custom_id .. " is there twice")
        end
        seen[line.custom_id], both[i][line.custom_id], count = true, line, count + 1
      end
    end
    assert.equal(batch.request_counts[i == 1 and "completed" or "failed"], count)
  end
  return both[1], both[2]
end

function M.counts(batch)
  local counts = batch.request_counts
  return { batch.status, counts.total, counts.completed, counts.failed }
end

return M
