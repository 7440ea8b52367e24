-- The router in front of simulated engines that really hand over.
local e2e = require("support")

local LONG = ("A long prompt about orbits. "):rep(20)
local MESSAGES = { { role = "user", content = LONG } }

local function engine(role, protocol)
  local speeds = { "--decode-time=10ms", "--decode-time-per-request=0" }
  return e2e.engine({ "--model=m", "--role", role, "--disaggregation", protocol, unpack(speeds) })
end

local function value(server, name)
  return tonumber(server:get("/metrics").body:match("\n" .. name .. "%b{} (%S+)"))
end

for _, protocol in ipairs({ "nixl", "layerwise", "sglang", "trtllm" }) do
  describe("a simulated fleet under " .. protocol, function()
    local alone, decodes, router
    setup(function()
      local prefill = engine("prefill", protocol)
      alone = e2e.engine({ "--model=m", "--no-delay" })
      decodes = { engine("decode", protocol), engine("decode", protocol) }
      local own = {
        layerwise = "--metaserver-port=0",
        sglang = "--bootstrap-port=" .. prefill.port,
      }
      router = e2e.router({
        backends = { prefill, unpack(decodes) },
        args = {
          "--disaggregation",
          protocol,
          "--static-roles=prefill,decode,decode",
          own[protocol],
        },
      })
    end)

    it("answers chats and completions as one engine would", function()
      local chat = { messages = MESSAGES, max_tokens = 8, min_tokens = 4 }
      assert.equal(alone:chat(chat):text(), router:chat(chat):text())
      assert.equal(alone:chat(chat):text(), router:stream(chat):text())
      local completion = { model = "m", prompt = LONG }
      assert.equal(
        alone:post("/v1/completions", completion).json.choices[1].text,
        router:post("/v1/completions", completion).json.choices[1].text
      )
      local read = "perigee_simulated_prefilled_tokens_total"
      assert.equal(3, value(decodes[1], read) + value(decodes[2], read))
    end)

    it("finishes an answer whose decode is killed", function()
      local chat = { messages = MESSAGES, max_tokens = 250, min_tokens = 250 }
      local stream = router:stream(chat)
      for _ = 1, 5 do
        stream:next_event()
      end
      local victim = value(decodes[1], "vllm:num_requests_running") == 1 and 1 or 2
      decodes[victim]:kill()
      assert.equal(alone:chat(chat):text(), stream:text())
      assert.equal(1, value(router, "perigee_resumes_total"))
    end)
  end)
end
