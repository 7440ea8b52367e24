-- Each protocol, from end to end: the client gets what one engine alone would have said.
local e2e = require("support")
local http = require("support.http")
local split = require("support.split")
local traffic = require("support.traffic")

local SHAPES = {
  { "a streamed chat", split.chat("Hello") },
  { "a whole chat", split.chat("Hello", split.WHOLE) },
  { "a streamed completion", split.completion("Hello") },
  { "a whole completion", split.completion("Hello", split.WHOLE) },
  { "a stream without usage", split.chat("Hello", { stream_options = false }) },
  {
    "max_tokens and min_tokens",
    split.completion("Hello long", { max_tokens = 9, min_tokens = 4 }),
  },
  { "max_completion_tokens", split.chat("Hello long", { max_completion_tokens = 5 }) },
  { "a single token", split.chat("Hello", { max_tokens = 1 }) },
  { "a prompt of token ids", split.completion("", { prompt = { 72, 105, 33 } }) },
  { "a list of one prompt", split.completion("", { prompt = { "Hi" } }) },
  { "a long prompt", split.chat(traffic.filler(6000), { max_tokens = 3 }) },
}

local function usage_of(response)
  return (response.json or response.events[#response.events - 1].json).usage
end

for _, protocol in ipairs(split.PROTOCOLS) do
  describe(protocol, function()
    local fleet = split.shared(protocol, { roles = split.TWO_PAIRS, workers = 2 })

    for _, shape in ipairs(SHAPES) do
      it("serves " .. shape[1], function()
        local trip = fleet:serves(shape[2])
        assert.same({ prefill = 1, decode = 1 }, trip:counts())
        assert.is_nil(trip:at("decode").is_local)
        assert.is_falsy(trip:at("prefill").json.stream)
      end)
    end

    it("keeps concurrent requests apart", function()
      e2e.parallel(16, function(i)
        local trip = fleet:serves(split.chat("Hello " .. i, i % 2 == 0 and split.WHOLE or nil))
        assert.same({ prefill = 1, decode = 1 }, trip:counts())
      end)
    end)

    it("gives the client back its own X-Request-Id", function()
      local trip = fleet:serves(split.chat("Hello"), nil, { ["X-Request-Id"] = "mine-1" })
      assert.equal("mine-1", trip:response().headers["x-request-id"])
      traffic.assert_contains(trip:at("prefill").headers["x-request-id"], "mine-1")
    end)

    it("takes prompt_tokens_details from the prefill, whatever it says", function()
      for _, fields in ipairs({ {}, split.WHOLE }) do
        local function details_after(details)
          local function say(call)
            call.extras.details = details
          end
          local response, trip = fleet:send(split.chat("Hello", fields), { prefill_end = { say } })
          return usage_of(response).prompt_tokens_details, #trip:at("decode").asks[1].prompt
        end
        local told = '{"cached_tokens":4,"audio_tokens":1}'
        assert.same(http.decode(told), (details_after(told)))
        assert.same({ cached_tokens = 0 }, (details_after("null")))
        local details, prompt_tokens = details_after(nil)
        assert.same({ cached_tokens = prompt_tokens }, details)
      end
    end)

    it("sends a route that does not generate to a prefill backend, as it is", function()
      local response = fleet.router:post("/v1/embeddings", { model = "m", input = "Hello" })
      assert.same({ role = "prefill" }, response.json)
    end)
  end)
end

describe("disaggregated_prefill", function()
  local fleet = split.shared("disaggregated_prefill", { env = { OPENAI_API_KEY = "made-up" } })

  it("sends both legs the bearer of OPENAI_API_KEY", function()
    local trip = fleet:serves(split.chat("Hello"))
    assert.equal("Bearer made-up", trip:at("prefill").headers.authorization)
    assert.equal("Bearer made-up", trip:at("decode").headers.authorization)
  end)

  it("says in an error's type which stage failed", function()
    for stage, kind in pairs({ prefill = "prefiller_error", decode = "decoder_error" }) do
      local response = fleet:send(split.chat("Hello"), { [stage] = { "reset", "reset", "reset" } })
      assert.equal(502, response.status)
      assert.equal(kind, response.json.error.type)
    end
  end)
end)

describe("sglang", function()
  local fleet = split.shared("sglang", {
    roles = { "prefill", "prefill", "decode" },
    backends = { { bootstrap_port = 9001 }, { bootstrap_port = 9002 }, {} },
    policy = "roundrobin",
  })

  it("names the bootstrap port of the prefill that it chose", function()
    local ports = {}
    for _ = 1, 4 do
      ports[fleet:serves(split.chat("Hello")):at("decode").json.bootstrap_port] = true
    end
    assert.same({ [9001] = true, [9002] = true }, ports)
  end)
end)

describe("an older TensorRT-LLM", function()
  it("is served with --no-disagg-request-id", function()
    local fleet = split.start("trtllm", { args = { "--no-disagg-request-id" } })
    fleet.prefill[1].is_old = true
    assert.same({ prefill = 1, decode = 1 }, fleet:serves(split.chat("Hello")):counts())
  end)
end)

describe("trtllm, when the context finishes the answer,", function()
  local fleet = split.shared("trtllm")

  -- A request whose first token is " orbit", and which stops within it.
  local function stopping_at_once(make, fields)
    for i = 1, 200 do
      local body = make("Hello " .. i, fields)
      if fleet:send(body, nil, nil, fleet.reference):text():find("^ orbit") then
        body.stop = { "bit" }
        return body
      end
    end
    error("no prompt begins so")
  end

  for _, route in ipairs({ "chat", "completion" }) do
    for name, fields in pairs({
      stream = {},
      whole = split.WHOLE,
      bare = { stream_options = false },
    }) do
      it(("gives that as a %s %s"):format(name, route), function()
        local trip = fleet:serves(stopping_at_once(split[route], fields))
        assert.same({ prefill = 1 }, trip:counts())
        assert.equal(" or", trip:response():text())
      end)
    end
  end

  it("gives an empty answer", function()
    local trip = fleet:serves(split.completion("", { prompt = "<|assistant|>12345678" }))
    assert.same({ prefill = 1 }, trip:counts())
    assert.equal("", trip:response():text())
  end)
end)
