-- Every API but OpenAI's chat and completions: the model, the prompt, the usage, the end, the
-- errors.
local e2e = require("support")
local samples = require("support.samples")

local REPORTER = [[
local perigee = require("perigee")
return {
  on_finish = function(req, result)
    local usage = result.usage
    local line = "seen %s %s %s %s %s in=%d out=%d cached=%s estimated=%s first=%s text=%s"
    perigee.log.info(line:format(
      req.id, req.api, req.model, result.outcome, result.finish_reason,
      usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens, usage.estimated,
      result.timings.first_token ~= nil, req:text():gsub("\n", "|"):sub(1, 40)))
  end,
}
]]

local function event(data, name)
  return (name and "event: " .. name .. "\n" or "") .. "data: " .. data .. "\n\n"
end

local function anthropic_event(name, members)
  return event(('{"type":"%s"%s}'):format(name, members and "," .. members or ""), name)
end

local TGI_EVENTS = {
  'data:{"index":1,"token":{"id":1,"text":"a"},"generated_text":null,"details":null}\n\n',
  'data:{"index":2,"token":{"id":2,"text":"b"},"generated_text":"ab","details":'
    .. '{"finish_reason":"eos_token","generated_tokens":2,"input_length":9}}\n\n',
}

-- `body` has %s for the prompt. `seen` is how the request ends for a script.
local STREAMS = {
  {
    path = "/v1/messages",
    body = '{"model":"m","stream":true,"system":"Be brief","messages":[{"role":"user",'
      .. '"content":"%s"}]}',
    events = {
      anthropic_event(
        "message_start",
        '"message":{"content":[],"usage":{"input_tokens":4,"cache_read_input_tokens":5,'
          .. '"output_tokens":1}}'
      ),
      anthropic_event("ping"),
      anthropic_event("content_block_delta", '"delta":{"type":"text_delta","text":"a"}'),
      anthropic_event(
        "message_delta",
        '"delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":7}'
      ),
      anthropic_event("message_stop"),
    },
    seen = "anthropic m ok length in=9 out=7 cached=5 estimated=nil first=true text=Be brief|Hi",
    error_event = '^event: error\ndata: {"type":"error","error":{"type":"api_error",'
      .. '"message":"The backend failed',
  },
  {
    path = "/v1/responses",
    body = '{"model":"m","stream":true,"instructions":"Be brief","input":"%s"}',
    events = {
      anthropic_event("response.created", '"response":{"id":"resp_1","output":[],"usage":null}'),
      anthropic_event("response.output_text.delta", '"delta":"a"'),
      anthropic_event(
        "response.completed",
        '"response":{"id":"resp_1","status":"completed","error":null,"usage":'
          .. '{"input_tokens":9,"output_tokens":7,"input_tokens_details":{"cached_tokens":5}}}'
      ),
    },
    seen = "openai m ok stop in=9 out=7 cached=5 estimated=nil first=true text=Be brief|Hi",
    error_event = '^event: error\ndata: {"code":"backend_eof","error":{.*"type":"error"}',
  },
  {
    path = "/generate_stream",
    body = '{"inputs":"%s"}',
    events = TGI_EVENTS,
    seen = "tgi m ok stop in=9 out=2 cached=nil estimated=nil first=true text=Hi",
    error_event = '^data: {"error":"The backend failed.*","error_type":"generation"}',
  },
  {
    path = "/infer",
    body = '{"inputs":"%s","stream":true}',
    events = {
      event('{"prefill_time":4.5,"decode_time":null,"token":{"id":[6],"text":"a"}}'),
      event(
        '{"generated_text":"ab","details":{"finish_reason":"length","generated_tokens":20},'
          .. '"token":{"id":[7],"text":null}}'
      ),
    },
    seen = "mindie m ok length in=1 out=20 cached=nil estimated=true first=true text=Hi",
    error_event = '^data: {"error":"The backend failed',
  },
  {
    path = "/v2/models/m/versions/1/generate_stream",
    body = '{"text_input":"%s"}',
    events = { event('{"model_name":"m","text_output":"a"}'), event('{"text_output":"b"}') },
    seen = "triton m ok nil in=1 out=2 cached=nil estimated=true first=true text=Hi",
  },
}

local WHOLE = {
  {
    path = "/v1/messages",
    body = '{"model":"m","messages":[{"role":"user","content":[{"type":"text","text":"%s"}]}]}',
    answer = '{"type":"message","content":[{"type":"text","text":"a"}],"stop_reason":"tool_use",'
      .. '"usage":{"input_tokens":4,"cache_creation_input_tokens":5,"output_tokens":7}}',
    seen = "anthropic m ok tool_calls in=9 out=7 cached=nil estimated=nil",
  },
  {
    path = "/v1/responses",
    body = '{"model":"m","input":[{"role":"user","content":[{"type":"input_text","text":"%s"}]}]}',
    answer = '{"id":"resp_2","status":"incomplete","incomplete_details":{"reason":'
      .. '"max_output_tokens"},'
      .. '"output":[{"type":"message","status":"completed"}],"usage":{"input_tokens":9,'
      .. '"output_tokens":7}}',
    seen = "openai m ok length in=9 out=7 cached=nil estimated=nil first=true text=Hi",
  },
  {
    path = "/generate",
    body = '{"inputs":"%s","parameters":{"details":true}}',
    answer = '{"generated_text":"ab","details":{"finish_reason":"length","generated_tokens":20}}',
    seen = "tgi m ok length in=1 out=20 cached=nil estimated=true first=true text=Hi",
  },
  {
    path = "/generate",
    body = '{"prompt":"%s","model":"None"}',
    answer = '{"text":["Hi there, friend"]}',
    seen = "vllm m ok nil in=1 out=4 cached=nil estimated=true first=true text=Hi",
  },
  {
    path = "/v2/models/m/infer",
    body = '{"inputs":[{"name":"text_input","shape":[1],"datatype":"BYTES","data":["%s"]}]}',
    answer = '{"outputs":[{"name":"text_output","data":["abcdef"]}]}',
    seen = "triton m ok nil in=%d+ out=2 cached=nil estimated=true first=true text=Hi",
  },
  {
    path = "/v2/models/m/generate",
    body = '{"text_input":"%s"}',
    answer = '{"text_output":"abcdefgh"}',
    seen = "triton m ok nil in=1 out=2 cached=nil estimated=true",
  },
}

describe("a dialect", function()
  local engines, router, reply
  local requests = 0

  -- With a new router, nothing has been learnt about the size of a token.
  before_each(function()
    engines = e2e.mocks(2, {
      handler = function(call)
        reply(call)
      end,
    })
    router = e2e.router({
      backends = engines,
      scripts = e2e.directory({ ["reporter.lua"] = REPORTER }),
      args = { "--debug-headers" },
    })
  end)

  local function send(path, body)
    requests = requests + 1
    local id = "r" .. requests
    local answer = router:post(path, body, { ["x-request-id"] = id })
    return answer, router:wait_for_log("seen " .. id .. " ")
  end

  local function streaming(events)
    return function(call)
      call:begin_stream()
      for _, text in ipairs(events) do
        call:chunk(text)
      end
      call:end_stream()
    end
  end

  local function received()
    return engines[1].calls[1] or engines[2].calls[1]
  end

  for _, case in ipairs(STREAMS) do
    it("relays and reads a stream from " .. case.path, function()
      reply = streaming(case.events)
      local answer, seen = send(case.path, case.body:format("Hi"))
      assert.equal(table.concat(case.events), answer.body)
      assert.same({ case.path, case.body:format("Hi") }, { received().target, received().body })
      assert.matches(case.seen, seen)
      assert.equal(1, samples.scrape(router):sum("perigee_time_to_first_token_seconds_count"))

      if case.error_event then
        local but_last = table.concat(case.events, "", 1, #case.events - 1)
        reply = streaming({ but_last })
        answer, seen = send(case.path, case.body:format("Hi"))
        assert.matches(case.error_event, answer.body:sub(#but_last + 1))
        assert.matches(" m failed ", seen)
      end
    end)
  end

  for _, case in ipairs(WHOLE) do
    it("reads a whole answer, and follows prefixes, for " .. case.body, function()
      reply = function(call)
        call:reply(200, case.answer)
      end
      local answer, seen = send(case.path, case.body:format("Hi"))
      assert.equal(case.answer, answer.body)
      assert.equal(case.body:format("Hi"), received().body)
      assert.matches(case.seen, seen)

      local homes = {}
      for turn = 1, 3 do
        for _, word in ipairs({ "red ", "blue ", "red " }) do
          answer = send(case.path, case.body:format(word:rep(1000) .. ("more "):rep(turn)))
          homes[word] = homes[word] or answer.headers["x-perigee-backend"]
          assert.equal(homes[word], answer.headers["x-perigee-backend"])
        end
      end
    end)
  end

  it("passes on vLLM's lines as they come, although they have no content type", function()
    reply = e2e.stall
    local client = router:begin("POST", "/generate", '{"prompt":"Hi","stream":true}')
    local call = e2e.wait("the request", received)
    call:send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    call:chunk('{"text":["Hi a"]}\n')
    local answer = client:response()
    assert.equal('{"text":["Hi a"]}\n', answer:next_piece())
    assert.is_nil(answer.headers["content-type"])
    call:chunk('{"text":["Hi a b"]}\0{"text":["Hi')
    call:chunk(' a b c"]}\n')
    call:end_stream()
    answer:finish()
    router:wait_for_log("vllm m ok nil in=1 out=3 cached=nil estimated=true first=true")
  end)

  it("counts an engine's error event, and a stream that is cut before its last count", function()
    local start, delta = STREAMS[1].events[1], STREAMS[1].events[3]
    reply = streaming({ start, delta, delta, delta, anthropic_event("error", '"error":{}') })
    local _, seen = send("/v1/messages", STREAMS[1].body:format("Hi"))
    assert.matches("engine_error nil in=9 out=3 ", seen)
  end)

  it("counts no tokens for routes that read no prompt", function()
    reply = function(call)
      call:reply(200, '{"input_tokens":12,"tokens":[1]}')
    end
    for _, path in ipairs({
      "/v1/messages/count_tokens",
      "/tokenize",
      "/detokenize",
      "/v1/audio/speech",
      "/v1/images/generations",
    }) do
      local answer, seen = send(path, { model = "m", prompt = "Hello", messages = { "Hello" } })
      assert.equal(12, answer.json.input_tokens)
      assert.matches(" ok nil in=0 out=0 ", seen)
    end
  end)

  it("has its own shape for the router's errors", function()
    local unknown = '{"model":"x","inputs":"Hi"}'
    for path, expected in pairs({
      ["/v1/messages"] = '{"type":"error","error":{"type":"invalid_request_error","message":'
        .. '"Model x not found."}}',
      ["/generate_stream"] = '{"error":"Model x not found.","error_type":"validation"}',
      ["/generate"] = '{"error":"Model x not found.","error_type":"validation"}',
      ["/infer_token"] = '{"error":"Model x not found.","error_type":"validation"}',
      ["/v2/models/x/infer"] = '{"error":"Model x not found."}',
      ["/v1/responses"] = '{"error":"Model x not found."}',
    }) do
      local answer = router:post(path, unknown)
      assert.same({ 400, expected }, { answer.status, answer.body })
      assert.equal(400, router:post(path, "{").status)
    end
    for _, path in ipairs({ "m", "m/load", "m/versions/../infer", "m/infer/more" }) do
      assert.equal(404, router:post("/v2/models/" .. path, "{}").status)
    end
    assert.is_nil(received())
  end)
end)

describe("a request with no model", function()
  local function fleet(...)
    local engines = { e2e.mock({ models = { "one" } }), e2e.mock({ models = { "two" } }) }
    return e2e.router({ backends = engines, args = { ... } }), engines
  end

  it("goes to the only model, which OpenAI's shapes then name", function()
    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine } })
    router:post("/tokenize", '{"prompt":"Hi"}')
    router:post("/infer_token", '{"input_id":[1,2]}')
    assert.equal('{"prompt":"Hi","model":"m"}', engine.calls[1].body)
    assert.equal('{"input_id":[1,2]}', engine.calls[2].body)
    -- As production-stack answers.
    assert.equal(400, router:post("/v1/chat/completions", '{"messages":[]}').status)
  end)

  it("goes to --default-model", function()
    local router, engines = fleet("--default-model", "two")
    router:post("/generate", '{"prompt":"Hi"}')
    router:post("/v1/completions", '{"prompt":"Hi","model":null}')
    router:post("/generate", '{"prompt":"Hi","model":"one"}')
    assert.equal('{"prompt":"Hi"}', engines[2].calls[1].body)
    assert.equal('{"prompt":"Hi","model":"two"}', engines[2].calls[2].body)
    assert.equal(1, #engines[1].calls)
  end)

  it("is refused among several, with the flag's name", function()
    local answer = fleet():post("/generate", '{"prompt":"Hi"}')
    assert.equal(400, answer.status)
    assert.matches("--default-model", answer.json.error, 1, true)
  end)
end)

describe("a stored response", function()
  local function storing(name)
    local made = 0
    return e2e.mock({
      handler = function(call)
        made = made + 1
        local response = ('{"id":"resp_%s%d","status":"completed"}'):format(name, made)
        if call.json and call.json.stream then
          call:begin_stream()
          return call:chunk(anthropic_event("response.created", '"response":' .. response))
        end
        call:reply(200, response)
      end,
    })
  end

  local engines, router
  before_each(function()
    engines = { a = storing("a"), b = storing("b") }
    router = e2e.router({ backends = { engines.a, engines.b }, policy = "roundrobin", workers = 2 })
  end)

  local function create(body)
    body.model, body.input = "m", "Hi"
    return router:post("/v1/responses", body).json.id
  end

  it("is continued on its backend", function()
    for _ = 1, 2 do
      local id = create({})
      local home = id:match("resp_(%a)")
      for _ = 1, 4 do
        id = create({ previous_response_id = id })
        assert.equal(home, id:match("resp_(%a)"))
      end
    end
  end)

  it("can be read, cancelled and deleted there, from its stream's first event on", function()
    local stream =
      router:begin("POST", "/v1/responses", { model = "m", input = "Hi", stream = true }):response()
    local id = stream:next_event().json.response.id
    local engine = engines[id:match("resp_(%a)")]
    for _, request in ipairs({
      { "GET", "?stream=false" },
      { "GET", "/input_items" },
      { "POST", "/cancel" },
      { "DELETE", "" },
    }) do
      local target = "/v1/responses/" .. id .. request[2]
      assert.equal(200, router:request(request[1], target).status)
      local call = engine.calls[#engine.calls]
      assert.same({ request[1], target }, { call.method, call.target })
    end
    assert.equal(404, router:get("/v1/responses/" .. id .. "/../../../metrics").status)
    assert.equal(405, router:request("HEAD", "/v1/responses/" .. id).status)
  end)

  it("that the router does not know is 404, or the engine's to refuse", function()
    assert.equal("not_found", router:get("/v1/responses/resp_x").json.error.code)
    assert.equal(404, router:get("/v1/responses/" .. create({ store = false })).status)
    assert.matches("^resp_", create({ previous_response_id = "resp_x" }))
  end)
end)
