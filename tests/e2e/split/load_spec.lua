-- Each stage is charged to its own backend for as long as it works, and waits for its own room.
local engines = require("support.engines")
local split = require("support.split")
local traffic = require("support.traffic")

local IDLE = { inflight = 0, pending_tokens = 0, active_tokens = 0 }
local PROTOCOLS = { "nixl", "layerwise", "sglang", "trtllm" }

for _, protocol in ipairs(PROTOCOLS) do
  describe("under " .. protocol, function()
    local fleet = split.shared(protocol, { workers = 2, args = { "--backend-capacity=1" } })
    local is_concurrent = split.protocol(protocol).is_concurrent
    local body = split.chat("Hello")

    it("a stage is charged at dispatch, and released when it is done", function()
      local long = split.chat(traffic.filler(1000))
      local plan = { prefill = { "hold" }, decode_start = { "hold" }, decode_output = { "hold" } }
      local trip, prefill, decode = fleet:begin(long, plan), fleet.prefill[1], fleet.decode[1]
      trip:at("prefill")
      fleet:wait_load(prefill, { inflight = 1, in_prefill = 1 })
      assert.is_true(engines.row(fleet.router, prefill).pending_tokens > 100)
      fleet:wait_load(decode, is_concurrent and { inflight = 1 } or IDLE)

      trip:release("prefill")
      trip:at("decode_start")
      fleet:wait_load(prefill, IDLE)
      -- A decode holds the prompt, but does not have to read it.
      fleet:wait_load(decode, { inflight = 1, pending_tokens = 0 })
      assert.is_true(engines.row(fleet.router, decode).active_tokens > 100)

      trip:release("decode_start")
      fleet:wait_load(decode, { in_prefill = 0, in_decode = 1 })
      trip:release("decode_output")
      fleet:assert_unbroken(long, trip)
    end)

    for _, point in ipairs({ "prefill", "decode_output" }) do
      local function begin_two()
        local first = fleet:begin(body, { [point] = { "hold" } })
        first:at(point)
        local second = fleet:begin(body)
        traffic.wait_counts(fleet.router, { queued = 1 })
        assert.is_nil(second:counts()[first:at(point).role])
        return first, second
      end

      it(("a request waits for the room that another has at %s"):format(point), function()
        local first, second = begin_two()
        first:release(point)
        fleet:assert_unbroken(body, first)
        assert.same({ prefill = 1, decode = 1 }, fleet:assert_unbroken(body, second):counts())
      end)

      it(("a client may leave while it waits for that room at %s"):format(point), function()
        local first, second = begin_two()
        second.client:close()
        traffic.wait_counts(fleet.router, { queued = 0 })
        first:release(point)
        fleet:assert_unbroken(body, first)
      end)
    end

    it("many requests pass through one place at each stage, with no deadlock", function()
      local trips = {}
      for i = 1, 12 do
        trips[i] = fleet:begin(body)
      end
      for _, trip in ipairs(trips) do
        assert.same({ prefill = 1, decode = 1 }, fleet:assert_unbroken(body, trip):counts())
      end
    end)
  end)

  describe("under " .. protocol, function()
    for full, point in pairs({ prefill = "prefill", decode = "decode_output" }) do
      it(("a wait for a %s ends at --queue-timeout"):format(full), function()
        local backends = { {}, {} }
        backends[full == "prefill" and 1 or 2].capacity = 1
        local fleet =
          split.start(protocol, { backends = backends, args = { "--queue-timeout=0.1" } })
        local first = fleet:begin(split.chat("Hello"), { [point] = { "hold" } })
        first:at(point)
        traffic.assert_error(fleet:send(split.chat("Hello")), 503, "queue_timeout")
        first:release(point)
        fleet:assert_unbroken(split.chat("Hello"), first)
        fleet:settle()
      end)
    end
  end)
end

describe("a request that waits for a decode", function()
  local fleet = split.shared("nixl", { backends = { {}, { capacity = 1 } } })

  it("does not hold up one that needs only a prefill backend", function()
    local first = fleet:begin(split.chat("Hello"), { decode_output = { "hold" } })
    first:at("decode_output")
    local second = fleet:begin(split.chat("Hello"))
    traffic.wait_counts(fleet.router, { queued = 1 })
    assert.equal(200, fleet.router:post("/v1/embeddings", { model = "m", input = "Hi" }).status)
    first.client:close()
    fleet:assert_unbroken(split.chat("Hello"), second)
  end)
end)
