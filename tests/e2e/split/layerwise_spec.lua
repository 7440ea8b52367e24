-- The metaserver, which layerwise decodes call back.
local e2e = require("support")
local layerwise = require("support.split.protocols.layerwise")
local split = require("support.split")
local traffic = require("support.traffic")

local PATH = "/v1/metaserver"

describe("the metaserver of several workers", function()
  local fleet = split.shared("layerwise", { workers = 4, roles = split.TWO_PAIRS })

  -- A request whose decode has not called back yet, the metaserver, and the callback's body.
  local function begin(plan)
    plan.decode = { "hold" }
    local trip = fleet:begin(split.chat("Hello"), plan)
    return trip, layerwise.callback_of(trip:at("decode"))
  end

  it("brings each callback to its request, and answers with the prefill's reply", function()
    local owners = {}
    e2e.parallel(32, function(i)
      local call = fleet:serves(split.completion("Hello " .. i)):at("decode")
      owners[call.headers["x-request-id"]:match("%-pg(%d+)x%x+$")] = true
      local reply = e2e.wait("the callback's reply", function()
        return call.callback_reply
      end)
      assert.equal(200, reply.status)
      assert.equal(1, reply.json.usage.completion_tokens)
    end)
    assert.is_not_nil(next(owners, (next(owners))), "one worker had every request")
  end)

  it("keeps apart requests to which clients gave one id, however that looks", function()
    for _, id in ipairs({ "same", "chatcmpl-cmpl-x-0", "a-pg0x0123456789abcdef", 'q"\\ %s' }) do
      e2e.parallel(4, function(i)
        local make = i % 2 == 0 and split.chat or split.completion
        fleet:serves(make("Hello " .. i), nil, { ["X-Request-Id"] = id })
      end)
    end
  end)

  it("gives a repeated callback the first one's reply, and makes no second prefill", function()
    local trip, metaserver, body = begin({ prefill = { "hold" }, decode_output = { "hold" } })
    trip:release("decode")
    trip:at("prefill")
    local repeats = {}
    for i = 1, 6 do
      repeats[i] = metaserver:begin("POST", PATH, body)
    end
    trip:release("prefill")
    local first = e2e.wait("the callback's reply", function()
      return trip:at("decode").callback_reply
    end)
    repeats[#repeats + 1] = metaserver:begin("POST", PATH, body)
    for _, connection in ipairs(repeats) do
      assert.equal(first.body, connection:response():finish().body)
    end
    trip:release("decode_output")
    fleet:assert_unbroken(split.chat("Hello"), trip)
    assert.same({ prefill = 1, decode = 1 }, trip:counts())
  end)

  it("goes on when a callback's connection is lost", function()
    local trip, metaserver, body = begin({ prefill = { "hold" } })
    local lost = metaserver:begin("POST", PATH, body)
    trip:at("prefill")
    lost:reset()
    trip:release("decode")
    e2e.wait("the decode to call back", function()
      return trip:at("decode").is_calling_back
    end)
    trip:release("prefill")
    fleet:assert_unbroken(split.chat("Hello"), trip)
    assert.same({ prefill = 1, decode = 1 }, trip:counts())
  end)

  it("refuses a callback that is malformed or for no request, and loses nothing", function()
    local trip, metaserver, body = begin({})
    for _, bad in ipairs({ "", "{", "[]", "null", "{}", '{"request_id":7}', body:sub(1, -2) }) do
      assert.equal(400, metaserver:post(PATH, bad).status, bad)
    end
    local id = body:match('"request_id":"(.-)"')
    -- stylua: ignore
    for _, unknown in ipairs({ "", "chatcmpl-r1", id:sub(1, -17) .. ("0"):rep(16),
      (id:gsub("%-pg%d+x", "-pg99x")), (id:gsub("%-pg%d+x", "-pg99999999999999999999x")) }) do
      local stray = body:gsub('"request_id":".-"', '"request_id":"' .. unknown .. '"')
      assert.equal(404, metaserver:post(PATH, stray).status, unknown)
    end
    trip:release("decode")
    fleet:assert_unbroken(split.chat("Hello"), trip)
    assert.same({ prefill = 1, decode = 1 }, trip:counts())
  end)

  it("gives up a decode whose callback does not say where it is", function()
    local trip, metaserver, body = begin({})
    assert.equal(400, metaserver:post(PATH, (body:gsub('"remote_host":".-",', ""))).status)
    trip:at("decode"):wait_closed()
    fleet:assert_unbroken(split.chat("Hello"), trip)
    assert.same({ prefill = 1, decode = 2 }, trip:counts())
  end)

  it("takes a callback that names no blocks", function()
    local trip, _, body = begin({})
    trip:at("decode").callback = body:gsub('"remote_block_ids":%b[],', "")
    trip:release("decode")
    fleet:assert_unbroken(split.chat("Hello"), trip)
    assert.same({ prefill = 1, decode = 1 }, trip:counts())
  end)

  it("has forgotten a request that has ended, or whose client has left", function()
    local trip, metaserver, body = begin({})
    trip.client:close()
    fleet:settle()
    assert.equal(404, metaserver:post(PATH, body).status)
    assert.same({ decode = 1 }, trip:counts())

    body = fleet:serves(split.chat("Hello")):at("decode").callback
    fleet:settle()
    assert.equal(404, metaserver:post(PATH, body).status)
  end)

  it("does not take a failed attempt's callback for the next one's", function()
    local trip = fleet:begin(split.chat("Hello"), { decode = { "hold", "hold" } })
    local metaserver, stale = layerwise.callback_of(trip:at("decode"))
    trip:release("decode", "reset")
    trip:at("decode", 2)
    assert.equal(404, metaserver:post(PATH, stale).status)
    trip:release("decode", nil, 2)
    fleet:assert_unbroken(split.chat("Hello"), trip)
  end)

  it("is not on the public port, and serves nothing else", function()
    local trip, metaserver, body = begin({})
    assert.equal(404, fleet.router:post(PATH, body).status)
    assert.equal(404, metaserver:post(traffic.CHAT, split.chat("Hello")).status)
    assert.equal(404, metaserver:get("/metrics").status)
    assert.same({ decode = 1 }, trip:counts())
    trip.client:close()
  end)
end)

describe("--metaserver-url", function()
  local url = "http://router.test:12000"
  local fleet = split.shared("layerwise", { args = { "--metaserver-url=" .. url } })

  it("is what decodes are told", function()
    local trip = fleet:begin(split.chat("Hello"), { decode = { "hold" } })
    assert.equal(url .. PATH, trip:at("decode").json.kv_transfer_params.metaserver)
    trip.client:close()
  end)
end)
