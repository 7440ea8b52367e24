local e2e = require("support")
local ffi = require("ffi")
local scripted = require("support.scripted")

ffi.cdef("unsigned char *MD5(const char *data, size_t size, unsigned char *digest);")
local crypto = ffi.load("crypto")

local function md5(text)
  local digest = ffi.new("unsigned char[16]")
  return ffi.string(crypto.MD5(text, #text, digest), 16)
end

-- production-stack's rule: the first of 160 points for each URL that lies above the key's MD5.
local function owner(mocks, key)
  local target, above, lowest = md5(key), nil, nil
  for _, mock in ipairs(mocks) do
    for i = 0, 159 do
      local point = { at = md5(mock.url .. "-" .. i), name = mock.name }
      above = point.at > target and (not above or point.at < above.at) and point or above
      lowest = (not lowest or point.at < lowest.at) and point or lowest
    end
  end
  return (above or lowest).name
end

-- Adds requests that stay in flight, one after the other.
local function add_load(router, mocks, count)
  local function total()
    local sum = 0
    for _, mock in ipairs(mocks) do
      sum = sum + #mock.calls
    end
    return sum
  end
  for _ = 1, count do
    local before = total()
    router:begin_chat()
    e2e.wait("the request to arrive", function()
      return total() > before
    end)
  end
end

local function start(policy, options)
  options.policy, options.workers = policy, 4
  local started = { scripted.start(options.files or {}, options) }
  return table.remove(started, 1), started
end

describe("roundrobin", function()
  it("is exact for each model, across four workers", function()
    local router, mocks = start("roundrobin", {
      backends = {
        { model = "m" },
        { model = "m" },
        { model = "m" },
        { model = "n" },
        { model = "n" },
      },
    })
    local names = ""
    for _ = 1, 4 do
      names = names .. scripted.served_by(router) .. scripted.served_by(router, { model = "n" })
    end
    assert.equal("adbecdae", names)
    e2e.parallel(28, function()
      local connection = router:connect()
      for _, model in ipairs({ "m", "n", "m", "n", "m", "n", "m", "n" }) do
        assert.equal(200, connection:chat({ model = model }).status)
      end
    end)
    assert.same({ 39, 39, 38, 58, 58 }, e2e.call_counts(mocks))
  end)
end)

describe("session", function()
  local function start_sessions()
    return start("session", { mocks = 3, args = { "--session-key", "x-user" } })
  end

  it("has production-stack's ring", function()
    -- Only names on a ring: nothing connects to them.
    local router = scripted.start({
      ["ring.lua"] = scripted.answering([[
        local list = {}
        for i = 1, 3 do list[i] = { url = "http://localhost:900" .. i } end
        local ring = perigee.ring(list)
        assert(perigee.ring({}):get("alice") == nil and perigee.ring({}):walk("alice")() == nil)
        local function port(key) return ring:get(key).url:sub(-4) end
        return { port("alice"), port("bob"), port("frank") }
      ]]),
    })
    assert.same({ "9003", "9002", "9001" }, scripted.value(router))
  end)

  it("follows it by header or body, and moves only a dead backend's sessions", function()
    local router, mocks = start_sessions()
    for i = 1, 30 do
      local key = "user-" .. i
      assert.equal(owner(mocks, key), scripted.served_by(router, nil, { ["X-User"] = key }))
      assert.equal(owner(mocks, key), scripted.served_by(router, { ["x-user"] = key }))
      assert.equal(owner(mocks, tostring(i)), scripted.served_by(router, { ["x-user"] = i }))
    end
    table.remove(mocks, 2):stop()
    for i = 1, 30 do
      local key = "user-" .. i
      assert.equal(owner(mocks, key), scripted.served_by(router, nil, { ["X-User"] = key }))
    end
  end)

  it("sends a request with no session to the lowest rate", function()
    assert.equal("abcabc", scripted.sequence(start_sessions(), 6))
  end)

  it("needs its key", function()
    scripted.contains(scripted.refusal({}, { "--routing-logic", "session" }), "needs --session-key")
  end)
end)

describe("least_loaded", function()
  it("keeps the whole process's load in proportion to the weights", function()
    local router, mocks =
      start("least_loaded", { backends = { {}, {}, { weight = 2 } }, handler = e2e.stall })
    add_load(router, mocks, 12)
    assert.same({ 3, 3, 6 }, e2e.call_counts(mocks))
  end)

  it("spreads ties", function()
    local router, mocks = start("least_loaded", { mocks = 3 })
    scripted.sequence(router, 90)
    assert.is_true(math.min(unpack(e2e.call_counts(mocks))) >= 5)
  end)
end)

describe("power_of_two", function()
  it("never takes the most loaded backend, and uses the others", function()
    local router, mocks = start("power_of_two", {
      mocks = 3,
      files = {
        ["pin.lua"] = [[return { on_request = function(req)
          if req:get("pin") then req:pin(perigee.backends("m")[2]) end
        end }]],
      },
    })
    mocks[2].handler = e2e.stall
    for _ = 1, 3 do
      router:begin_chat({ pin = true })
      mocks[2]:next_call()
    end
    scripted.sequence(router, 60)
    assert.equal(3, #mocks[2].calls)
    assert.is_true(#mocks[1].calls >= 5 and #mocks[3].calls >= 5)
  end)

  it("serves with a single backend", function()
    assert.equal("aa", scripted.sequence(start("power_of_two", { mocks = 1 }), 2))
  end)
end)
