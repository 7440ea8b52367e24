-- What a mock engine sends in place of its answer, or of a probe's.
local e2e = require("support")
local http = require("support.http")

local M = {}

M.MAX_EVENT_SIZE = 512 * 1024
-- A client can be sent this, as the engine wrote it, and then cannot parse it.
M.NOT_JSON = '{"choices":[{"garbage'

local STREAM = { ["Content-Type"] = "text/event-stream", ["Transfer-Encoding"] = "chunked" }
local STREAM_HEAD = http.head("HTTP/1.1 200 OK", STREAM)
local WRONG = '{"choices":[{"index":0,"text":"nobody asked","finish_reason":"stop"}]}'

local function whole(status, body, headers)
  local defaults = { ["Content-Type"] = "application/json", ["Content-Length"] = #body }
  return http.head(("HTTP/1.1 %d Garbage"):format(status), defaults, headers) .. body
end

-- The right answer's first events, and the others.
local function split_events(answer, dice)
  local events, ends = answer:match("\r\n\r\n%x+\r\n(.*\n\n)"), {}
  for position in events:gmatch("\n\n()") do
    ends[#ends + 1] = position
  end
  local at = ends[dice.roll(#ends - 1)]
  return events:sub(1, at - 1), events:sub(at)
end

-- Each gets the right answer's bytes, and returns others and whether to hang up after them.
M.FOR_ANY = {
  not_http = function(_, dice)
    return "\1" .. dice:bytes(dice.roll(300)), true
  end,
  endless_head = function()
    return "HTTP/1.1 200 OK\r\n" .. ("X-Filler: " .. ("x"):rep(990) .. "\r\n"):rep(200)
  end,
  two_lengths = function()
    return whole(200, WRONG, { ["Content-Length"] = { 5, #WRONG } })
  end,
  cut_anywhere = function(answer, dice)
    return answer:sub(1, dice.roll(#answer - 1)), true
  end,
  silence = function(_, dice)
    e2e.sleep(dice:between(0.1, 1))
    return "", true
  end,
  busy = function()
    return whole(503, '{"error":{"message":"busy","code":503}}')
  end,
  html_error = function()
    return whole(500, "<html>Internal Server Error</html>", { ["Content-Type"] = "text/html" })
  end,
  -- A router that kept this connection would give the second to another client.
  second_answer = function(answer)
    return answer .. whole(200, WRONG)
  end,
}

M.FOR_WHOLE = {
  body_not_json = function()
    return whole(200, M.NOT_JSON)
  end,
}

M.FOR_STREAMS = {
  bad_chunk = function(answer, dice)
    return STREAM_HEAD .. http.chunk((split_events(answer, dice))) .. "zz" .. dice:bytes(40)
  end,
  event_not_json = function(answer, dice)
    local before, after = split_events(answer, dice)
    local events = ("%sdata: %s\n\n%s"):format(before, M.NOT_JSON, after)
    return STREAM_HEAD .. http.chunk(events) .. http.chunk("")
  end,
  endless_event = function(answer, dice)
    local event = "data: " .. ("x"):rep(M.MAX_EVENT_SIZE + 1)
    return STREAM_HEAD .. http.chunk(split_events(answer, dice) .. event)
  end,
}

-- Has `handler` answer the call, and sends that garbled in the way that `kind` names.
function M.answer(call, handler, kind, dice)
  local parts = {}
  function call.send(_, bytes)
    parts[#parts + 1] = bytes
  end
  handler(call)
  call.send = nil
  local garble = M.FOR_ANY[kind] or M.FOR_WHOLE[kind] or M.FOR_STREAMS[kind]
  local bytes, hangs_up = garble(table.concat(parts), dice)
  if bytes ~= "" then
    call:send(bytes)
  end
  if hangs_up then
    call:close()
  end
end

local PAGES = {
  "vllm:num_requests_running NaN\nvllm:num_requests_waiting -1e99\nvllm:kv_cache_usage_perc +Inf\n",
  'vllm:num_requests_running{model_name="\n# TYPE\n{} 1\n',
  '{"data":7}',
  '{"data":[null,{"id":{}},[]]}',
  "",
}

function M.answer_probe(call, dice)
  if dice:one_in(3) then
    local kind = dice:pick({ "not_http", "endless_head", "cut_anywhere", "html_error" })
    return M.answer(call, function()
      call:reply(200, PAGES[1])
    end, kind, dice)
  end
  call:reply(200, dice:one_in(3) and dice:bytes(500) or dice:pick(PAGES))
end

return M
