-- The files that people bring: those that read like a clean one, and those that fail validation.
local batches = require("support.batches")
local e2e = require("support")

local line = batches.line

-- For ASCII, "é" and "🎉".
local function utf16(text, is_big_endian)
  local wide = text:gsub("é", "\1"):gsub("🎉", "\2"):gsub(".", function(byte)
    return byte == "\1" and "\233\0" or byte == "\2" and "\60\216\137\223" or byte .. "\0"
  end)
  return (("\255\254" .. wide):gsub("(.)(.)", is_big_endian and "%2%1" or "%1%2"))
end

describe("a batch's input file", function()
  local engine, router

  setup(function()
    engine = e2e.mock()
    local args = { "--max-body-size", "400KiB", "--batch-max-lines", 200 }
    router = batches.router({ backends = { engine }, args = args })
  end)

  -- The third spans several pieces, with characters across their ends.
  local bodies = {
    a = '{ "model" : "m", "user":"a","seed":12345678901234567890, "t":1.50, "x":"\\u00e9\\/é" }',
    b = '{"user":"b","model":"m","stream":false}',
    c = '{"model":"m","user":"c","x":"'
      .. ("🎉"):rep(40000)
      .. "."
      .. ("🎉"):rep(40000)
      .. '"}',
  }
  local lines = {}
  for i, id in ipairs({ "a", "b", "c" }) do
    lines[i] = ('{"body": %s , "custom_id":"%s"}'):format(bodies[id], id)
  end
  local clean = table.concat(lines, "\n") .. "\n"

  for name, content in pairs({
    ["nothing odd"] = clean,
    ["a byte order mark"] = "\239\187\191" .. clean,
    ["a mark on each line"] = clean:gsub("[^\n]+", "\239\187\191%0"),
    ["CRLF"] = clean:gsub("\n", "\r\n"),
    ["blank lines"] = "\n \n" .. clean:gsub("\n", "\n\t\r\n\n"),
    ["no final newline"] = clean:sub(1, -2),
    ["UTF-16"] = utf16((clean:gsub("\n", "\r\n"))),
    ["big-endian UTF-16"] = utf16(clean:sub(1, -2), true),
  }) do
    it("gives the engine each body byte for byte, with " .. name, function()
      local before, got = #engine.calls, {}
      local batch = batches.await(router, batches.submit(router, content))
      assert.same({ "completed", 3, 3, 0 }, batches.counts(batch))
      for i = before + 1, #engine.calls do
        got[engine.calls[i].json.user] = engine.calls[i].body
      end
      assert.same(bodies, got)
    end)
  end

  local good, long_id = line("ok") .. "\r\n\r\n", ("i"):rep(100)
  for name, case in pairs({
    ["a JSON array"] = { "[" .. line("a") .. "]", 1, "one object per line" },
    ["an array over several lines"] = { "[\n" .. line("a") .. ",\n1\n]", 1, "one object per line" },
    ["a pretty-printed object"] = { '{\n  "custom_id": "a"\n}\n', 1, "one object per line" },
    ["a cut line"] = { good .. line("a"):sub(1, -2), 3, "invalid JSON" },
    ["two objects on a line"] = { good .. line("a") .. line("b"), 3, "one object per line" },
    ["Latin-1"] = { good .. line("caf\233"), 3, "invalid UTF-8" },
    ["UTF-16 with no mark"] = { utf16(good):sub(3), 1, "UTF-16" },
    ["CR alone"] = { batches.input(2):gsub("\n", "\r"), 1, "CR alone" },
    ["a code fence"] = { good .. "```", 3, "code fence" },
    ["gzip"] = { "\31\139\8\0", 1, "compressed" },
    ["a repeated id"] = { good .. line("\\u006fk"), 3, '"ok" is on line 1 too' },
    ["a long repeated id"] = { line(long_id) .. "\n" .. line(long_id), 2, "on line 1 too" },
    ["a bad line in UTF-16"] = { utf16(good .. "7"), 3, "not an object" },
    ["no id"] = { good .. '{"body":{}}', 3, "'custom_id' is missing" },
    ["a number for an id"] = { good .. '{"custom_id":1,"body":{}}', 3, "must be a string" },
    ["no body"] = { good .. '{"custom_id":"a"}', 3, "'body' is missing" },
    ["a string for a body"] = { '{"custom_id":"a","body":"{}"}', 1, "must be an object" },
    ["another method"] = { good .. line("a"):gsub("POST", "GET"), 3, "POST" },
    ["another URL"] = { good .. line("a"):gsub("chat/", ""), 3, batches.ENDPOINT },
    ["a stream"] = { good .. line("a", ',"stream": true'), 3, "cannot stream" },
    ["a stream in other words"] = { good .. line("a", ',"stream":1'), 3, "cannot stream" },
    ["a long line"] = { good .. ("x"):rep(500000) .. "\n" .. line("a"), 3, "409600 bytes" },
    ["too many lines"] = { batches.input(202), 201, "--batch-max-lines" },
    ["only blank lines"] = { "\n\n", e2e.null, "no requests" },
  }) do
    it("fails for " .. name .. ", before any line runs", function()
      local before = #engine.calls
      local batch = batches.await(router, batches.submit(router, case[1]))
      assert.same({ "failed", 0, 0, 0 }, batches.counts(batch))
      assert.same({ 1, case[2] }, { #batch.errors.data, batch.errors.data[1].line })
      assert.matches(case[3], batch.errors.data[1].message, 1, true)
      assert.equal(before, #engine.calls)
    end)
  end

  it("has its first hundred faults listed", function()
    local errors = batches.await(router, batches.submit(router, ("x\n"):rep(150))).errors.data
    assert.same({ 100, 100 }, { #errors, errors[100].line })
  end)
end)
