-- Where a request in stages meets the queue, rivals, scripts' legs, a drain and odd bodies.
local e2e = require("support")
local health = require("support.health")
local http = require("support.http")
local split = require("support.split")
local traffic = require("support.traffic")

local STREAM, WHOLE = split.chat("Hello"), split.chat("Hello", split.WHOLE)

describe("a queue that is full of requests for a prefill", function()
  for _, protocol in ipairs({ "nixl", "sglang" }) do
    it("keeps none from a decode that has room, under " .. protocol, function()
      local options = { backends = { { capacity = 1 }, { capacity = 100 } } }
      options.args = { "--max-queue=3" }
      local fleet = split.start(protocol, options)
      local trips = { fleet:begin(STREAM, { prefill = { "hold" } }) }
      trips[1]:at("prefill")
      for i = 2, 4 do
        trips[i] = fleet:begin(STREAM)
      end
      traffic.wait_counts(fleet.router, { queued = 3 })
      trips[1]:release("prefill")
      for _, trip in ipairs(trips) do
        assert.same({ prefill = 1, decode = 1 }, fleet:assert_unbroken(STREAM, trip):counts())
      end
      fleet:settle()
    end)
  end
end)

describe("a request that waits for its second stage", function()
  for protocol, first in pairs({ sglang = "prefill", layerwise = "decode" }) do
    local second = first == "prefill" and "decode" or "prefill"
    local point = second == "decode" and "decode_output" or "prefill"

    local function begin_behind_another(...)
      local backends = { {}, {} }
      backends[second == "prefill" and 1 or 2].capacity = 1
      local fleet = split.start(protocol, { backends = backends, args = { ... } })
      local other = fleet:begin(STREAM, { [point] = { "hold" } })
      other:at(point)
      local trip = fleet:begin(STREAM)
      traffic.wait_counts(fleet.router, { queued = 1 })
      return fleet, trip, other
    end

    it(("ends when its %s fails, under %s"):format(first, protocol), function()
      local fleet, trip, other = begin_behind_another()
      local call = trip:at(first)
      call:send(call.has_head and "" or "HTTP/1.1 200 OK\r\n")
      call:close()
      assert.equal(502, trip:response():finish().status)
      assert.same({ [first] = 1 }, trip:counts())
      other:release(point)
      fleet:assert_unbroken(STREAM, other)
    end)

    if second == "decode" then
      it("ends at --handoff-timeout, and troubles no further engine", function()
        local _, trip = begin_behind_another("--handoff-timeout=2.5")
        traffic.assert_error(trip:response():finish(), 503, "queue_timeout")
        assert.same({ prefill = 1 }, trip:counts())
      end)
    end
  end
end)

describe("a script that starts two legs", function()
  local HEDGE = [[return { on_request = function(req)
    local first = req:leg()
    local second = req:leg()
    first:relay()
    second:cancel()
  end }]]

  for name, body in pairs({ stream = STREAM, whole = WHOLE }) do
    it(
      ("gives the first one's %s answer no hand-off, and its own cached tokens"):format(name),
      function()
        local options = { scripts = { ["hedge.lua"] = HEDGE } }
        local fleet = split.start("nixl", options)
        local function have_more_cached(call)
          call.extras.details = '{"cached_tokens":999}'
        end
        local trip = fleet:serves(body, { prefill_end = { "pass", have_more_cached } })
        assert.equal(2, trip:counts().prefill)
      end
    )
  end
end)

describe("a decode that seemed hung, and answers after all", function()
  for _, point in ipairs({ "prefill", "decode" }) do
    it("is not held up or changed by a rival that is at its " .. point, function()
      local fleet = split.start("nixl", {
        roles = { "prefill", "decode", "decode" },
        args = { "--health-check-interval=0.05", "--health-check-timeout=1", "--eject-after=1" },
      })
      local plan = { decode = { "hold", "hold" } }
      plan.prefill = { "pass", point == "prefill" and "hold" or "pass" }
      local trip = fleet:begin(WHOLE, plan)
      health.set_status(trip:at("decode").mock, nil)
      trip:at(point, 2)
      trip:release("decode")
      fleet:assert_unbroken(WHOLE, trip)
      fleet:settle()
    end)
  end
end)

describe("a script's leg", function()
  it("is forgotten by the metaserver, although on_finish started it", function()
    local script = "return { on_finish = function(req) req:leg():wait() end }"
    local fleet = split.start("layerwise", { scripts = { ["late.lua"] = script } })
    local trip = fleet:serves(WHOLE)
    trip:at("decode_start", 2)
    fleet:settle()
    local metaserver, body = split.protocol("layerwise").callback_of(trip:at("decode", 2))
    e2e.eventually(function()
      assert.equal(404, metaserver:post("/v1/metaserver", body).status)
    end)
  end)
end)

describe("a router that drains", function()
  it("still takes the callbacks of its requests", function()
    local fleet, trips =
      split.start("layerwise", { workers = 2, args = { "--drain-timeout=20" } }), {}
    for i = 1, 6 do
      trips[i] = fleet:begin(STREAM, { decode = { "hold" } })
      trips[i]:at("decode")
    end
    fleet.router:signal("sigterm")
    e2e.wait("the public port to close", function()
      local connection = fleet.router:try_connect()
      return not connection or connection:close() and false
    end)
    for _, trip in ipairs(trips) do
      trip:release("decode")
      fleet:assert_unbroken(STREAM, trip)
    end
  end)
end)

describe("an odd body", function()
  local fleet = split.shared("nixl", { roles = { "encode", "prefill", "decode" } })

  for _, raw in ipairs({ "null", '"text"', "7", "[1]", "{}" }) do
    it("is served with vllm_xargs of " .. raw, function()
      fleet:serves('{"vllm_xargs":' .. raw .. "," .. http.encode(WHOLE):sub(2))
    end)
  end

  it("reaches the encoder with its parts as the client wrote them", function()
    local part = '{"type":"image_url","image_url":{"url":"data:,A"},"x":[1e999,9007199254740993]}'
    local body = ('{"model":"m","messages":[7,{"role":"user","content":[%s]}]}'):format(part)
    local trip = fleet:begin(body, { encode = { 400 } })
    assert.equal(400, trip:response():finish().status)
    traffic.assert_contains(trip:at("encode").body, part)
  end)
end)
