-- The file of the scripts' stores: restarts, damage, other formats and a full disk.
local e2e = require("support")
local stores = require("support.store")
local uv = require("luv")

local function fixture()
  local file = assert(io.open("tests/fixtures/store/format-1.db", "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

local function overwrite(bytes, offset, with)
  return bytes:sub(1, offset) .. with .. bytes:sub(offset + #with + 1)
end

local function refusal(dir)
  local scripts = e2e.directory({ ["calls.lua"] = stores.SCRIPT })
  local run = e2e.run({
    "--host=127.0.0.1",
    "--port=0",
    "--static-backends=" .. e2e.mock().url,
    "--script-dir=" .. scripts.path,
    "--semantic-cache-dir=" .. dir,
  })
  assert.equal(1, run.status)
  return run.stderr
end

describe("the stores' file", function()
  it("outlasts kill -9, and all its vectors are indexed again", function()
    local dir, calls = e2e.directory().path, {}
    local store = stores.start({ dir = dir })
    for i = 1, 700 do
      calls[i] = { verb = "set", key = "k" .. i, value = "v", options = { vector = { 1, i } } }
    end
    store:all(calls)
    local before = { store:size() }
    store.router:kill()
    store = stores.start({ dir = dir })
    assert.equal(700, before[1])
    assert.same(before, { store:size() })
    e2e.wait("the index", function()
      return not store:state().indexing
    end)
    assert.same({ "k1", "k2" }, store:find({ 1, 0 }, { limit = 2 }))
  end)

  it("keeps the order of use, for a restart with a lower bound", function()
    local dir = e2e.directory().path
    local store = stores.start({ dir = dir })
    store:set("read", ("v"):rep(2000))
    store:set("unread", ("v"):rep(2000))
    store:get("read")
    store.router:close()
    store = stores.start({ dir = dir, args = { "--semantic-cache-size", 3000 } })
    assert.is_nil(store:get("unread"))
    assert.equal(2000, #store:get("read"))
  end)

  it("opens format 1 whole", function()
    local store = stores.start({ dir = e2e.directory({ ["store.db"] = fixture() }).path })
    assert.equal(2, store:size())
    assert.equal("the plain value", store:get("plain"))
    assert.equal("é\0", store:call({ verb = "get", store = "b", key = "other" }))
    local match = store:call({ verb = "search", partition = "p", vector = { 1, 0 } })[1]
    assert.same({ "placed", "the placed value" }, { match.key, match.value })
    assert.near(0.6, match.similarity, 1e-6)
    assert.equal(1, store:call({ verb = "purge", tags = { model = "m=1" } }))
  end)

  for title, damage in pairs({
    ["its header"] = function(bytes)
      return overwrite(bytes, 0, "not a database at all")
    end,
    ["its length"] = function(bytes)
      return bytes:sub(1, 9000)
    end,
    ["a value, which only a read finds"] = function(bytes)
      return overwrite(bytes, bytes:find("the plain value", 1, true), "X")
    end,
  }) do
    it("is set aside after damage to " .. title, function()
      local damaged = damage(fixture())
      local dir = e2e.directory({ ["store.db"] = damaged })
      local store = stores.start({ dir = dir.path })
      assert.same({}, { store:get("plain") })
      local aside = store.router:wait_for_log("is damaged"):match("store%.damaged[%d-]+%.db")
      assert.equal(#damaged, uv.fs_stat(dir:file(aside)).size)
      assert.same({}, store:find({ 1, 0 }, nil, "p"))
      assert.is_true(store:set("k", "v"))
      assert.equal(1, store:size())
    end)
  end

  it("is refused untouched if it is newer, or another program's", function()
    for offset, message in pairs({ [60] = "format 2, from a newer", [68] = "another program" }) do
      local bytes = overwrite(fixture(), offset, "\0\0\0\2")
      local dir = e2e.directory({ ["store.db"] = bytes })
      assert.matches(message, refusal(dir.path))
      assert.is_true(bytes == dir:read("store.db"))
    end
  end)

  it("is refused to a second process, and where no directory can be", function()
    local dir = e2e.directory({ file = "" })
    local store = stores.start({ dir = dir.path })
    assert.matches("another process is using it", refusal(dir.path))
    assert.matches("Not a directory", refusal(dir:file("file")))
    assert.is_true(store:set("k", "v"))
  end)

  it("fails a set on a full disk, and keeps what it had", function()
    local dir = e2e.directory().path
    local store = stores.start({ dir = dir, through = { "prlimit", "--fsize=300000" } })
    assert.is_true(store:set("k", "old", { vector = { 1, 0 } }))
    local ok, reason = store:set("k", ("v"):rep(400000), { vector = { 0, 1 } })
    assert.same({ nil, "the disk is full" }, { ok, reason })
    assert.same({ "k" }, store:find({ 1, 0 }, { threshold = 0.9 }))
    assert.same({}, store:find({ 0, 1 }, { threshold = 0.9 }))
    assert.is_true(store:set("small", "v"))
    store.router:close()
    assert.equal("old", stores.start({ dir = dir }):get("k"))
  end)
end)
