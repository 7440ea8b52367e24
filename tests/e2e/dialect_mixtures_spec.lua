-- The other dialects together with scripts, retries and the router's own estimates.
local e2e = require("support")

local FORM_TYPE = { ["content-type"] = "multipart/form-data; boundary=b" }
local TRANSCRIBE = "/v1/audio/transcriptions"
local TGI_END = 'data:{"token":{"text":"a"},"generated_text":"a","details":'
  .. '{"finish_reason":"eos_token","generated_tokens":1,"prompt_tokens":9}}\n\n'
local REPORTER = [[
  return {
    on_finish = function(req, result)
      local usage = result.usage
      require("perigee").log.info(("seen %s %s %s in=%d out=%d"):format(
        req.api, result.outcome, result.finish_reason,
        usage.prompt_tokens, usage.completion_tokens))
    end,
  }
]]

local function field(name, value)
  return ('--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n'):format(name, value)
end

local function replying(body)
  return function(call)
    call:reply(200, body or "{}")
  end
end

local function streaming(text)
  return function(call)
    call:begin_stream()
    if text then
      call:chunk(text)
    end
    call:end_stream()
  end
end

local function start(handler, scripts, ...)
  local engine = e2e.mock({ handler = handler, models = { "m", "guard" } })
  local args = { "--default-model", "m", ... }
  return e2e.router({ backends = { engine }, scripts = e2e.directory(scripts), args = args }),
    engine
end

describe("a stream in another dialect", function()
  -- The first engine gives up once the client has the head.
  local function fleet(first_events)
    local calls = {}
    local engines = e2e.mocks(2, {
      handler = function(call)
        calls[#calls + 1] = call
        return calls[2] and streaming(TGI_END)(call)
      end,
    })
    local router = e2e.router({ backends = engines })
    local client = router:begin("POST", "/generate_stream", '{"inputs":"Hi"}')
    local call = e2e.wait("the request", function()
      return calls[1]
    end)
    call:begin_stream()
    local answer = client:response()
    if first_events then
      call:chunk(first_events)
    end
    call:end_stream()
    answer:finish()
    return answer, calls
  end

  it("is retried if the client has had only its head", function()
    assert.equal(TGI_END, fleet().body)
  end)

  it("is not retried after any event", function()
    local answer, calls = fleet('data:{"token":{"text":""}}\n\n')
    assert.matches("The backend failed", answer.body)
    assert.equal(1, #calls)
  end)
end)

describe("/generate", function()
  local SGLANG = 'data: {"text":"a","meta_info":{"prompt_tokens":9,"completion_tokens":7,'
    .. '"finish_reason":{"type":"length"}}}\n\n'
  local MARKER = "function(_, chunk) chunk:set('text', 'b') end"

  it("is read as TGI's however its path is spelt", function()
    local router = start(replying(TGI_END:sub(6)), { ["reporter.lua"] = REPORTER })
    router:post("/generate/", '{"inputs":"Hi"}')
    assert.matches("tgi ok stop in=9 out=1", router:wait_for_log("seen "))
  end)

  it("is a stream of events for SGLang", function()
    local router, engine = start(streaming(SGLANG .. "data: [DONE]\n\n"), {
      ["reporter.lua"] = REPORTER,
      ["marker.lua"] = "return { on_chunk = " .. MARKER .. " }",
    })
    assert.matches('"text":"b"', router:post("/generate", '{"text":"Hi","stream":true}').body)
    assert.matches("sglang ok length in=9 out=7", router:wait_for_log("seen "))
    engine.handler = streaming(SGLANG)
    local answer = router:post("/generate", '{"text":"Hi","stream":true}')
    assert.matches('data: {"error":{"message":"The backend failed', answer.body)
  end)

  it("shows SGLang's events to a chat's leg", function()
    local router = start(streaming(SGLANG .. "data: [DONE]\n\n"), {
      ["bridge.lua"] = ([[
        return {
          on_request = function(req)
            local body = { text = req:text(), stream = true }
            req:leg({ path = "/generate", body = body, on_chunk = %s }):relay()
          end,
        }
      ]]):format(MARKER),
    })
    assert.matches('"text":"b"', router:chat({ stream = true }).body)
  end)
end)

describe("a leg's own body", function()
  it("has its model changed there, and none of the tensors' headers", function()
    local router, engine = start(replying(), {
      ["guard.lua"] = [[
        return {
          on_request = function(req)
            local body = { model = "m", prompt = "Safe?" }
            req:leg({ path = "/v1/completions", body = body, model = "guard" }):wait()
          end,
        }
      ]],
    })
    for _, request in ipairs({
      { "/generate_stream", '{"inputs":"Hi"}' },
      { "/v2/models/m/generate", '{"text_input":"Hi"}' },
      { "/v2/models/m/infer", "{}\0", { ["inference-header-content-length"] = 2 } },
    }) do
      router:post(unpack(request))
      local asked, relayed = engine:next_call(), engine:next_call()
      assert.equal("guard", asked.json.model)
      assert.is_nil(asked.headers["inference-header-content-length"])
      assert.same({ request[1], request[2] }, { relayed.target, relayed.body })
    end
  end)
end)

describe("an alias", function()
  it("is replaced in a query too", function()
    local router, engine = start(replying(), {}, "--static-aliases", "speaker:guard")
    router:get("/v1/audio/voices?a_model=1&model=speaker&b=2")
    assert.equal("/v1/audio/voices?a_model=1&model=guard&b=2", engine:next_call().target)
  end)
end)

describe("a shadow policy", function()
  it("can change a form's model, for itself alone", function()
    local router, engine = start(replying(), {
      ["trial.lua"] = [[
        return {
          on_request = function(req) req.model = "guard" end,
          route = function(req, backends) return req:get("model") == "guard" and backends[1] end,
        }
      ]],
    }, "--shadow-policy", "trial")
    local form = field("model", "m") .. "--b--"
    router:post(TRANSCRIBE, form, FORM_TYPE)
    assert.equal(form, engine:next_call().body)
    assert.matches('result="agreed"[^\n]* 1', router:get("/metrics").body)
  end)
end)

describe("a large body", function()
  local router, engine
  setup(function()
    local reader = "return { on_request = function(req) req:set_header('x-a', req:get('a')) end }"
    router, engine = start(replying(), { ["reader.lua"] = reader }, "--script-memory-mb", "8")
  end)

  it("of tensors shows scripts its header, unless that is large too", function()
    for head, seen in pairs({
      ['{"a":"1"}'] = "1",
      ['{"a":"1"' .. (" "):rep(2 ^ 20) .. "}"] = false,
    }) do
      local headers = { ["inference-header-content-length"] = #head }
      assert.equal(200, router:post("/v2/models/m/infer", head .. "\0", headers).status)
      assert.equal(seen, engine:next_call().headers["x-a"] or false)
    end
  end)

  it("of text fields fits in the scripts' memory, and its model is still found", function()
    local form = field("a", "1") .. field("x", ("\1"):rep(60000)):rep(40) .. field("model", "guard")
    assert.equal(200, router:post(TRANSCRIBE, form .. "--b--", FORM_TYPE).status)
    local call = engine:next_call()
    assert.same({ "1", #form + 5 }, { call.headers["x-a"], #call.body })
  end)

  it("that tritonclient has compressed passes unread", function()
    local headers = { ["content-encoding"] = "gzip", ["inference-header-content-length"] = 99 }
    assert.equal(200, router:post("/v2/models/m/infer", "\31\139\8", headers).status)
    assert.equal("\31\139\8", engine:next_call().body)
  end)
end)

describe("a response with a history", function()
  it("does not teach the router the size of a token", function()
    local router = start(replying('{"usage":{"input_tokens":90000,"output_tokens":1}}'), {
      ["counter.lua"] = [[
        return {
          on_response = function(req, res) res:set_header("x-tokens", req:prompt_tokens()) end,
        }
      ]],
    })
    local function estimate()
      local body = { model = "m", input = ("word"):rep(1000), previous_response_id = "resp_1" }
      return router:post("/v1/responses", body).headers["x-tokens"]
    end
    local first = assert(estimate())
    estimate()
    assert.equal(first, estimate())
  end)
end)
