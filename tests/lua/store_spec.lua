-- perigee.vectors, and perigee.store as perigee.testing and the tools have it.
local options = require("perigee.options")
local rigs = require("perigee.testing.rig")
local vectors = require("perigee").vectors

local HEAD = 'local perigee = require("perigee") local store = perigee.store("a") '

local function load(source)
  return rigs.new({ ["a.lua"] = HEAD .. source }, options.defaults(), {})
end

describe("a vector", function()
  it("is the same from numbers of any size and from base64", function()
    local expected = vectors.new({ 1, 1 })
    for _, given in ipairs({ { 1e300, 1e300 }, { 1e-300, 1e-300 }, "AACAPwAAgD8=" }) do
      assert.equal(1, vectors.similarity(expected, vectors.new(given)))
    end
    assert.near(-0.6, vectors.similarity(vectors.new({ 1, 0 }), vectors.new({ -3, 4 })), 1e-6)
    assert.matches("2 and 1 dim", select(2, vectors.similarity(expected, vectors.new({ 1 }))))
  end)

  it("is refused with the cause", function()
    for given, cause in pairs({
      [{}] = "not 0",
      [""] = "not 0",
      [{ 0, 0 }] = "all zeroes",
      [{ 1, 0 / 0 }] = "item 2",
      [{ math.huge }] = "item 1",
      [{ { 1 } }] = "item 1",
      ["/////w=="] = "item 1",
      ["AAAA"] = "base64",
      ["not base64!"] = "base64",
      [true] = "a list",
    }) do
      local vector, reason = vectors.new(given)
      assert.is_nil(vector)
      assert.matches(cause, reason)
    end
  end)
end)

describe("a rig's store", function()
  it("is its own, and follows its clock", function()
    local source = [[return { on_request = function(req)
      local vector = perigee.vectors.new({ 1, 2 })
      local found = perigee.vectors.search(store, "p", vector, { threshold = 1 })[1]
      if not found then
        store:set("k", "kept", { ttl = 60, partition = "p", vector = vector })
      end
      req:respond(200, found and store:get(found.key) or "new")
    end }]]
    local rig = assert(load(source))
    assert.same({ "new", "kept" }, { rig:send().body, rig:send().body })
    assert.equal("new", assert(load(source)):send().body)
    rig:advance(61)
    assert.equal("new", rig:send().body)
  end)

  it("tells its size while scripts load, but cannot wait then", function()
    assert.truthy(load("assert(store:size() == 0) return { on_tick = function() end }"))
    assert.matches("store:set cannot be used while", select(2, load('store:set("k", "v")')))
  end)

  it("names what was misused", function()
    for source, cause in pairs({
      ['perigee.store("a/b")'] = "a store's name",
      ['store.get("k")'] = "as in store:get",
      ['store:set("k", 1)'] = "the value must be a string",
      ['store:set("k", "v", { ttl = 0 })'] = "ttl must be",
      ['store:set("k", "v", { vector = { 1 } })'] = "from perigee.vectors.new",
      ['store:purge({ "model" })'] = "must be strings",
      ['perigee.vectors.search(store, "", {}, { limit = 101 })'] = "limit must be",
    }) do
      assert.matches(cause, select(2, load(source)), 1, true)
    end
  end)
end)
