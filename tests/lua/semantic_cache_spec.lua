-- The semantic cache's parts: keys, the bound on length, and which answers are kept and how.
local json = require("perigee.core.json")
local testing = require("perigee.testing")
local modules = require("perigee.scripts.modules")

local function part(name)
  local source = ("return require(%q)"):format("semantic_cache." .. name)
  return assert(modules.compile(testing.bare_version(), "spec.lua", source, false))()
end

local answers, keys, length, replay = part("answers"), part("keys"), part("length"), part("replay")

local function keys_of(messages, more, partition)
  local body = ('{"model":"m","messages":%s%s}'):format(messages, more or "")
  return keys.of(testing.request({ body = body }), partition or "p")
end

describe("a chat's keys", function()
  local HI = '[{"role":"user","content":"Hi"}]'

  it("stay what stored entries were given", function()
    assert.equal(
      "a7d9a4246bd4feeae9c60555a813670a4ce6a3337340aaa12d892faee9403b9d",
      keys_of(HI).exact
    )
    assert.equal(
      "59614f4b726a3a838a5b9b262dc851032db45c5ceb18286d2b26a0b587861d2e",
      keys_of(HI).context
    )
  end)

  it("ignore the answer's form", function()
    assert.same(keys_of(HI), keys_of(HI, ',"stream":true,"stream_options":{"include_usage":true}'))
    assert.is_nil(keys_of(HI, ',"stream":"true"'))
  end)

  it("differ wherever the messages do", function()
    local seen = {}
    for _, messages in ipairs({
      HI,
      '[{"role":"user","content":"Hi "}]',
      '[{"role":"user","content":"Hi","name":"a"}]',
      '[{"role":"system","content":"Hi"}]',
      '[{"role":"user","content":[{"type":"text","text":"Hi"}]}]',
      '[{"role":"user","content":"H"},{"role":"user","content":"i"}]',
      '[{"role":"user","content":null}]',
      '[{"role":"user","content":"null"}]',
      '[{"role":"user","content":[]}]',
      '[{"role":"user","content":{}}]',
      '[{"role":"user","content":"Hi","x":9007199254740992}]',
      '[{"role":"user","content":"Hi","x":9007199254740993}]',
      '[{"tool_calls":[{"function":{"arguments":{"a":"1","b":"2"}}}]}]',
      '[{"tool_calls":[{"function":{"arguments":{"b":"2","a":"1"}}}]}]',
    }) do
      local key = keys_of(messages).exact
      assert.is_nil(seen[key], messages)
      seen[key] = true
    end
    assert.are_not.equal(keys_of(HI).exact, keys_of(HI, "", "q").exact)
    assert.are_not.equal(keys.digest({ "ab", "c" }), keys.digest({ "a", "bc" }))
  end)

  it("have a question only when the user ends a chat without media", function()
    local parts =
      '[{"role":"user","content":[{"type":"text","text":"A"},{"type":"text","text":"B"}]}]'
    assert.same(
      { "A\nB", keys_of(HI).context },
      { keys_of(parts).question, keys_of(parts).context }
    )
    assert.is_nil(
      keys_of('[{"role":"user","content":"Hi"},{"role":"tool","content":"1"}]').question
    )
    local image = '[{"role":"user","content":[{"type":"image_url"}]},{"role":"user","content":"?"}]'
    assert.is_nil(keys_of(image).question)
  end)
end)

describe("the bound on a question's length", function()
  it("counts what may be a token each", function()
    for unit, most in pairs({ ["a "] = 254, ["7 "] = 254, ["?"] = 254, ["猫"] = 84, ["한"] = 84 }) do
      assert.is_true(length.fits(unit:rep(most), 256), unit)
      assert.is_false(length.fits(unit:rep(most + 1), 256), unit)
    end
    assert.is_true(length.fits(("What is the capital of France? "):rep(15), 256))
    assert.is_false(length.fits(("x"):rep(101), 256))
  end)
end)

describe("an answer", function()
  local USAGE = { prompt_tokens = 3, completion_tokens = 4, total_tokens = 7 }

  local function read(body, choices, result)
    result = result or { outcome = "ok", status = 200 }
    result.body, result.usage = body, USAGE
    local answer = answers.read(result, body:find("^data") ~= nil, choices or 1)
    return answer and json.decode(json.encode(answer))
  end

  local function events(choices)
    local lines = {}
    for i, choice in ipairs(choices) do
      lines[i] = ('data: {"id":"x","model":"m","choices":[%s]}\r\n\r\n'):format(choice)
    end
    return table.concat(lines) .. "data: [DONE]\n\n"
  end

  local function replayed(answer, stream)
    local sent
    local req = { stream = stream, get = function() end }
    function req.respond(_, _, body)
      sent = body
    end
    replay(req, { tier = "exact", similarity = 1, entry = { answer = answer } })
    return sent
  end

  local TEXT, STOP = '{"index":0,"delta":{"content":"Hi"}}', '{"index":0,"finish_reason":"stop"}'
  local RICH = events({
    '{"index":1,"delta":{"role":"assistant","content":""},"logprobs":null}',
    '{"index":0,"delta":{"reasoning_content":"Hm"}}',
    '{"index":0,"delta":{"reasoning_content":"m.","content":"A"},"logprobs":{"content":[{"t":1}]}}',
    '{"index":1,"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"f"}}]}}',
    '{"index":1,"delta":{"tool_calls":[{"index":1,"id":"d","function":{"name":"g"}}]}}',
    '{"index":1,"delta":{"tool_calls":[{"index":0,"id":"","function":{"arguments":"{"}}]}}',
    '{"index":1,"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]}}',
    '{"index":0,"delta":{"content":"\\nB"},"logprobs":{"content":[{"t":2}]}}',
    '{"index":0,"finish_reason":"length"}',
    '{"index":1,"delta":{},"finish_reason":"tool_calls"}',
  })
  local JOINED = json.decode([[[
    {"index":0,"finish_reason":"length","logprobs":{"content":[{"t":1},{"t":2}]},
     "message":{"role":"assistant","content":"A\nB","reasoning_content":"Hmm."}},
    {"index":1,"finish_reason":"tool_calls",
     "message":{"role":"assistant","content":null,"tool_calls":[
      {"id":"c","function":{"name":"f","arguments":"{}"}},{"id":"d","function":{"name":"g"}}]}}
  ] ]])

  it("is joined from a stream with choices, reasoning, logprobs and tool calls", function()
    assert.same({ model = "m", choices = JOINED, usage = USAGE }, read(RICH, 2))
  end)

  it("is the same after being replayed in either form", function()
    assert.same(JOINED, read(replayed(read(RICH, 2), true), 2).choices)
    assert.same(JOINED, read(json.encode(replayed(read(RICH, 2), false)), 2).choices)
  end)

  it("is not kept when its stream is cut anywhere", function()
    for cut = 4, #RICH - 3 do
      assert.is_nil(read(RICH:sub(1, cut), 2), cut)
    end
  end)

  it("is not kept unless it is whole, successful and understood", function()
    local good = events({ TEXT, STOP })
    assert.is_table(read(good))
    assert.is_nil(read(good, 2))
    assert.is_nil(read(good, 1, { outcome = "engine_error", status = 200 }))
    assert.is_nil(read(good, 1, { outcome = "responded", status = 200 }))
    assert.is_nil(read(good, 1, { outcome = "ok", status = 202 }))
    for _, body in ipairs({
      events({ TEXT }),
      events({ STOP }),
      events({ TEXT, '{"index":0,"finish_reason":"abort"}' }),
      events({ TEXT, '{"index":0,"finish_reason":"content_filter"}' }),
      events({ TEXT, '{"index":0,"delta":{"audio":{"data":"AA"}}}', STOP }),
      events({ TEXT, '{"index":0,"delta":{"content":5}}', STOP }),
      events({ TEXT, '{"index":0,"delta":{"tool_calls":[{"index":1,"id":"c"}]}}', STOP }),
      events({ TEXT, '{"index":5,"delta":{"content":"x"}}', STOP }),
      events({ TEXT, "5", STOP }),
      'data: {"error":{"message":"no"}}\n\n' .. good,
      "data: not json\n\n" .. good,
      '{"choices":[]}',
      '{"choices":[{"message":{"content":"Hi"},"finish_reason":null}]}',
      "null",
    }) do
      assert.is_nil(read(body), body)
    end
  end)
end)
