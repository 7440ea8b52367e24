-- In each state of each protocol a leg fails, time runs out, or the client leaves. After every test
-- the fleet must settle: no leg stays open, and every count returns to 0.
local e2e = require("support")
local http = require("support.http")
local split = require("support.split")
local traffic = require("support.traffic")

local ROLES = { "encode", "encode", unpack(split.TWO_PAIRS) }
local TIMEOUT = 2

local function bodies(protocol)
  local is_vllm = split.protocol(protocol).kind == "vllm"
  local content = is_vllm and { split.image("AAAA"), { type = "text", text = "Hello" } } or "Hello"
  return { streamed = split.chat(content), whole = split.chat(content, split.WHOLE) }
end

-- A state is the points at which calls are held. All come before the first output.
local function states(protocol)
  local traits = split.protocol(protocol)
  local found = { { "prefill" }, { "prefill_end" }, { "decode" }, { "decode_start" } }
  if traits.is_concurrent then
    found[2] = { "prefill_end", "decode_start" }
  end
  found[#found + 1] = protocol == "sglang" and { "prefill", "decode" } or nil
  found[#found + 1] = traits.kind == "vllm" and { "encode" } or nil
  return found
end

local function begin_in(fleet, state, body)
  local plan = {}
  for _, point in ipairs(state) do
    plan[point] = { "hold" }
  end
  local trip = fleet:begin(body, plan)
  for _, point in ipairs(state) do
    trip:at(point)
  end
  return trip
end

local function wait_cancelled(trip, state, except)
  for _, point in ipairs(state) do
    if point ~= except then
      trip:at(point):wait_closed()
    end
  end
end

for _, protocol in ipairs(split.PROTOCOLS) do
  describe(protocol, function()
    local fleet = split.shared(protocol, { roles = ROLES, workers = 2 })

    for _, state in ipairs(states(protocol)) do
      for shape, body in pairs(bodies(protocol)) do
        local where = ("at %s, %s,"):format(table.concat(state, " and "), shape)

        it(where .. " closes every leg when the client leaves", function()
          for _, leave in ipairs({ "close", "reset" }) do
            local trip = begin_in(fleet, state, body)
            trip.client[leave](trip.client)
            wait_cancelled(trip, state)
          end
        end)

        for _, point in ipairs(state) do
          it(("%s tries a new pair when %s fails"):format(where, point), function()
            for _, fault in ipairs({ "reset", "cut", 429, 500, 503 }) do
              local trip = begin_in(fleet, state, body)
              local failed = trip:at(point)
              -- Within a stream, a 429 blames the request.
              trip:release(point, failed.has_head and fault == 429 and 502 or fault)
              wait_cancelled(trip, state, point)
              fleet:assert_unbroken(body, trip)
              local calls = trip:of(failed.role)
              assert.equal(2, #calls, fault)
              assert.are_not.equal(calls[1].mock.url, calls[2].mock.url)
            end
          end)

          it(("%s passes on a refusal at %s"):format(where, point), function()
            local trip = begin_in(fleet, state, body)
            local failed = trip:at(point)
            trip:release(point, 400)
            wait_cancelled(trip, state, point)
            local response = trip:response():finish()
            assert.equal(failed.has_head and 200 or 400, response.status)
            traffic.assert_contains(response.body, "planned at the " .. failed.role)
            assert.equal(1, #trip:of(failed.role))
          end)
        end
      end
    end

    it("closes the decode when the client leaves in the middle of the output", function()
      local trip = begin_in(fleet, { "decode_output" }, split.chat("Hello"))
      split.read_output(trip)
      trip.client:close()
      wait_cancelled(trip, { "decode_output" })
    end)

    for _, role in ipairs({ "prefill", "decode" }) do
      it(("gives up when every %s fails"):format(role), function()
        for _, body in pairs(bodies(protocol)) do
          local response, trip = fleet:send(body, { [role] = { "reset", "reset" } })
          assert.equal(502, response.status)
          assert.equal(2, #trip:of(role))

          response = fleet:send(body, { [role] = { 500, 500 } })
          assert.equal(500, response.status)
          assert.equal("planned at the " .. role, response.json.error.message)
        end
      end)

      it(("goes round a %s that cannot be reached"):format(role), function()
        for _, engine in ipairs(fleet[role]) do
          engine:stop()
          local ok, problem = pcall(e2e.parallel, 4, function(i)
            fleet:serves(split.chat("Hello " .. i))
          end)
          engine:start()
          assert(ok, problem)
        end
      end)
    end
  end)

  describe(protocol .. " with one pair", function()
    local limits = { "--handoff-timeout=" .. TIMEOUT, "--first-token-timeout=" .. TIMEOUT * 1.2 }
    local fleet =
      split.shared(protocol, { roles = { "encode", "prefill", "decode" }, args = limits })

    -- All at once, so that the time is spent only once.
    it("times out in each state, but not once there is output", function()
      local flowing = begin_in(fleet, { "decode_output" }, split.chat("Hello"))
      local trips = {}
      for _, state in ipairs(states(protocol)) do
        for _, body in pairs(bodies(protocol)) do
          -- After the hand-off only --request-timeout bounds a whole answer.
          if body.stream or not state[1]:find("^decode") then
            trips[begin_in(fleet, state, body)] = state
          end
        end
      end
      for trip, state in pairs(trips) do
        traffic.assert_contains(trip:response():finish().body, "-timeout)")
        assert.equal(504, trip:response().status, state[1])
        wait_cancelled(trip, state)
      end
      flowing:release("decode_output")
      fleet:assert_unbroken(split.chat("Hello"), flowing)
    end)
  end)

  if protocol ~= "disaggregated_prefill" then
    describe(protocol .. ", when a kept-alive connection ends with no answer,", function()
      local fleet = split.shared(protocol)

      for _, point in ipairs({ "prefill_end", "decode_start" }) do
        it("makes a new hand-off for the same pair, at " .. point, function()
          local body = split.chat("Hello", split.WHOLE)
          fleet:serves(body)
          fleet:settle()
          local is_concurrent = split.protocol(protocol).is_concurrent
          local trip =
            begin_in(fleet, is_concurrent and { "prefill_end", "decode_start" } or { point }, body)
          trip:release(point, "drop")
          assert.equal(2, fleet:assert_unbroken(body, trip):counts().prefill)
        end)
      end
    end)
  end
end

for _, protocol in ipairs({ "layerwise", "sglang" }) do
  describe(protocol .. ", once the cache has moved,", function()
    local fleet = split.shared(protocol)
    local body = split.chat("Hello", { stream_options = false })

    it("does not need the prefill's reply, and closes that leg at the end", function()
      local trip = begin_in(fleet, { "prefill_end", "decode_output" }, body)
      trip:release("decode_output")
      fleet:assert_unbroken(body, trip)
      wait_cancelled(trip, { "prefill_end" })
    end)

    it("passes on a prefill's refusal whose body comes after its head", function()
      local state = { "prefill_end", "decode_start" }
      local trip, refusal = begin_in(fleet, state, body), '{"error":{"message":"late"}}'
      local head = { ["Content-Type"] = "application/json", ["Content-Length"] = #refusal }
      trip:at("prefill"):send(http.head("HTTP/1.1 400 Bad Request", head))
      wait_cancelled(trip, state, "prefill_end")
      trip:at("prefill"):send(refusal)
      assert.equal(refusal, trip:response():finish().body)
      trip:at("prefill"):close()
    end)

    it("keeps an answer that has begun although its prefill fails", function()
      local trip = begin_in(fleet, { "prefill_end", "decode_output" }, body)
      split.read_output(trip)
      trip:release("prefill_end", "reset")
      fleet:wait_load(fleet.prefill[1], { inflight = 0 })
      trip:release("decode_output")
      assert.same({ prefill = 1, decode = 1 }, fleet:assert_unbroken(body, trip):counts())
    end)

    it("closes a prefill that has not replied when the client leaves", function()
      local state = { "prefill_end", "decode_output" }
      local trip = begin_in(fleet, state, body)
      split.read_output(trip)
      trip.client:close()
      wait_cancelled(trip, state)
    end)

    it("closes such a prefill when its decode breaks, and goes on", function()
      local plan = { prefill_end = { "hold" }, decode_output = { "hold", "hold" } }
      local trip = fleet:begin(body, plan)
      split.read_output(trip)
      trip:release("decode_output", "reset")
      trip:at("decode_output", 2)
      wait_cancelled(trip, { "prefill_end" })
      trip:release("decode_output", nil, 2)
      fleet:assert_unbroken(body, trip)
    end)
  end)
end

describe("--request-timeout", function()
  local fleet = split.shared("sglang", { args = { "--request-timeout=" .. TIMEOUT } })

  it("closes every leg of a whole answer", function()
    local trips = {}
    for _, state in ipairs(states("sglang")) do
      trips[begin_in(fleet, state, split.chat("Hello", split.WHOLE))] = state
    end
    for trip, state in pairs(trips) do
      traffic.assert_error(trip:response(), 504, "timeout")
      wait_cancelled(trip, state)
    end
  end)
end)

describe("--first-token-timeout", function()
  local fleet = split.shared("nixl", { args = { "--first-token-timeout=" .. TIMEOUT } })

  it("bounds a stream's prefill, which is not itself streamed", function()
    local trip = begin_in(fleet, { "prefill" }, split.chat("Hello"))
    assert.equal(504, trip:response().status)
    wait_cancelled(trip, { "prefill" })
  end)
end)
