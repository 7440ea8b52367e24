-- A decode that breaks, or is emptied, is followed by a new prefill and a new decode.
local health = require("support.health")
local split = require("support.split")
local traffic = require("support.traffic")

local TWICE = { prefill = 2, decode = 2 }

local function evict(call)
  call.evicted_after = 3
end

local BREAKS = {
  ["is reset"] = { decode_output = { "reset" } },
  ["closes"] = { decode_output = { "cut" } },
  ["streams an error"] = { decode_output = { 500 } },
  ["answers recomputed"] = { decode = { evict } },
}

for _, protocol in ipairs(split.PROTOCOLS) do
  describe("under " .. protocol .. ", a decode", function()
    local fleet = split.shared(protocol, { roles = split.TWO_PAIRS, workers = 2 })
    -- TensorRT-LLM cannot continue a chat.
    local routes = protocol == "trtllm" and { "completion" } or { "completion", "chat" }

    -- Nor does it give token ids, so its counts after a break are estimates.
    local fields = protocol == "trtllm" and { max_tokens = 99, stream_options = false }
      or { max_tokens = 14 }

    for _, route in ipairs(routes) do
      local body = split[route]("Hello long", fields)

      for name, plan in pairs(BREAKS) do
        it(("that %s goes on with its %s"):format(name, route), function()
          local trip = fleet:serves(body, plan)
          assert.same(TWICE, trip:counts())
          local first, second = unpack(trip:of("prefill"))
          assert.is_true(#second.asks[1].prompt > #first.asks[1].prompt)
        end)
      end

      it(("that answers recomputed goes on with a whole %s"):format(route), function()
        local whole = split[route]("Hello long", split.WHOLE)
        assert.same(TWICE, fleet:serves(whole, { decode = { evict } }):counts())
      end)

      it(("that is evacuated hands its %s to a new pair"):format(route), function()
        local trip = fleet:begin(body, { decode_output = { "hold" } })
        split.read_output(trip)
        local old = trip:at("decode_output")
        local reply = health.ask(fleet.router, "evacuate", old.mock, 10)
        health.ask(fleet.router, "restore", old.mock, 10)
        assert.equal(0, reply.json.inflight)
        old:wait_closed()
        assert.same(TWICE, fleet:assert_unbroken(body, trip):counts())
      end)
    end

    local body = split.completion("Hello long", fields)

    it("goes on after two breaks", function()
      local trip = fleet:serves(body, { decode_output = { "reset" }, decode = { "pass", evict } })
      assert.same({ prefill = 3, decode = 3 }, trip:counts())
    end)

    it("goes on although the new prefill fails once", function()
      local trip =
        fleet:serves(body, { decode_output = { "reset" }, prefill = { "pass", "reset" } })
      assert.equal(3, trip:counts().prefill)
    end)

    it("ends in an error event when no new prefill works", function()
      local plan =
        { decode_output = { "reset" }, prefill = { "pass", 500, 500, 500, 500, 500, 500 } }
      local response = fleet:send(body, plan)
      assert.is_table(response.events[#response.events].json.error)
    end)

    for _, point in ipairs({ "prefill", "decode", "decode_start" }) do
      it(("leaves nothing open when the client goes at the second %s"):format(point), function()
        local trip =
          fleet:begin(body, { decode_output = { "reset" }, [point] = { "pass", "hold" } })
        local held = trip:at(point, 2)
        trip.client:close()
        held:wait_closed()
      end)
    end

    it("flows on where it is while its evacuation finds no prefill", function()
      local plan =
        { decode_output = { "hold" }, prefill = { "pass", 500, 500, 500, 500, 500, 500 } }
      local trip = fleet:begin(body, plan)
      split.read_output(trip)
      local old = trip:at("decode_output").mock
      health.ask(fleet.router, "evacuate", old)
      trip:at("prefill", 2)
      trip:release("decode_output")
      trip:response():finish()
      health.ask(fleet.router, "restore", old, 10)
      fleet:assert_unbroken(body, trip)
    end)

    if protocol == "trtllm" then
      it("that breaks in a chat ends in an error that says why", function()
        local response = fleet:send(split.chat("Hello"), BREAKS["is reset"])
        traffic.assert_contains(response.events[#response.events].json.error.message, "(engine)")
      end)

      it("goes on to an answer that the new context finishes", function()
        local last = split.completion("", { prompt = "<|assistant|>1234", stream_options = false })
        assert.same({ prefill = 2, decode = 1 }, fleet:serves(last, BREAKS["is reset"]):counts())
      end)
    end
  end)
end
