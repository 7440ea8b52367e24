-- perigee.store and perigee.vectors in a router. store_file_spec.lua has the file's troubles.
local e2e = require("support")
local stores = require("support.store")
local uv = require("luv")

describe("a store", function()
  it("shows every worker a value, until it is replaced or deleted", function()
    local store = stores.start()
    assert.is_true(store:set("k\0'", "one\0%"))
    for _ = 1, 8 do
      assert.equal("one\0%", store:get("k\0'"))
    end
    assert.is_nil(store:get("k"))
    assert.is_nil(store:call({ verb = "get", store = "b", key = "k\0'" }))
    assert.is_true(store:set("k\0'", ""))
    assert.equal("", store:get("k\0'"))
    assert.equal(1, store:size())
    assert.is_true(store:call({ verb = "delete", key = "k\0'" }))
    assert.is_false(store:call({ verb = "delete", key = "k\0'" }))
    assert.same({ 0, 0 }, { store:size() })
  end)

  it("finds vectors of one partition and dimension, the best first", function()
    local store = stores.start()
    store:set("near", "n", { vector = { 4, 3 } })
    store:set("same", "s", { vector = { 2, 0 } })
    store:set("far", "f", { vector = { 0, 1 } })
    store:set("longer", "l", { vector = { 1, 0, 0 } })
    store:set("apart", "a", { vector = { 1, 0 }, partition = "p" })
    assert.same({ "same", "near", "far" }, store:find({ 1, 0 }, { limit = 9 }))
    assert.same({ "same" }, store:find({ 1, 0 }, { limit = 9, threshold = 1 }))
    assert.same({ "apart" }, store:find({ 1, 0 }, { limit = 9 }, "p"))
    assert.same({}, (store:call({ verb = "search", store = "b", vector = { 1, 0 } })))
    store:set("same", "now without a vector")
    local match = store:call({ verb = "search", vector = { 1, 0 } })[1]
    assert.equal("n", match.value)
    assert.near(0.8, match.similarity, 1e-6)
  end)

  it("forgets an entry and its vector after the ttl", function()
    local store = stores.start()
    store:set("lasting", "v", { ttl = 1000, vector = { 1, 1 } })
    store:set("brief", "v", { ttl = 0.05, vector = { 1, 0 } })
    e2e.wait("the entry to expire", function()
      return not store:get("brief")
    end)
    assert.same({ "lasting" }, store:find({ 1, 0 }))
    assert.equal(1, store:call({ verb = "purge" }))
  end)

  it("drops the least recently used to stay within its bound", function()
    local store = stores.start({ args = { "--semantic-cache-size", 35000 } })
    local value = ("v"):rep(10000)
    for i = 1, 3 do
      store:set("k" .. i, value, { vector = { 1, i } })
    end
    store:get("k1")
    store:find({ 1, 2 })
    store:set("k4", value, { vector = { 1, 4 } })
    store:set("k4", value, { vector = { 1, 4 } })
    assert.same({ "k1", "k2", "k4" }, store:find({ 1, 0 }, { limit = 9 }))
    assert.matches("larger than", select(2, store:set("k1", value:rep(4))))
    local entries, bytes = store:size()
    assert.equal(3, entries)
    assert.is_true(bytes > 31000 and bytes <= 35000)
  end)

  it("purges what has all the tags, for a script and on the admin port", function()
    local store = stores.start()
    local function purge(query)
      return store.router.admin:request("POST", "/admin/store/purge?" .. query, "")
    end
    store:set("1", "v", { tags = { model = "m", caller = "x" }, vector = { 1 } })
    store:set("2", "v", { tags = { model = "m", caller = "y z=%" } })
    store:set("3", "v", { tags = { model = "m2", caller = "x\nmodel=m" } })
    assert.equal(1, store:call({ verb = "purge", tags = { model = "m", caller = "x" } }))
    assert.same({}, store:find({ 1 }))
    for _, query in ipairs({ "", "name=a&model", "name=a&x=1&x=2", "name=a/b" }) do
      assert.equal(400, purge(query).status)
    end
    assert.equal(0, purge("name=b").json.purged)
    assert.equal(1, purge("name=a&caller=y+z%3D%25").json.purged)
    assert.equal(1, store:state().stores.a.entries)
    assert.equal(1, purge("name=a").json.purged)
  end)

  it("keeps its index and its rows alike when clients leave in mid-write", function()
    local store = stores.start({ args = { "--log-level", "debug" } })
    for _ = 1, 10 do
      local mark = store.router:log_mark()
      local client = store.router:begin_chat({ calls = { { verb = "churn" } } })
      store.router:wait_for_log("churns", mark)
      client:close()
    end
    e2e.eventually(function()
      local found = #store:find({ 1, 0 }, { limit = 100 })
      assert.is_true(found > 0)
      assert.equal(found, store:size())
    end)
    assert.same({}, store.router:log_lines("damaged"))
  end)

  it("counts its calls against the wait budget", function()
    local store = stores.start({ args = { "--script-wait-timeout", "2" } })
    assert.equal(500, store.router:chat({ calls = { { verb = "churn" } } }).status)
    store.router:wait_for_log({ "--script-wait-timeout", ": timeout" })
    assert.is_true(store:set("k", "v"))
  end)

  it("has no file and no thread until a script names it", function()
    local scripts, dir = e2e.directory(), e2e.directory():file("new/store")
    local store = stores.start({ scripts = scripts, dir = dir })
    local function has_thread()
      local tasks = ("/proc/%d/task/"):format(store.router.pid)
      for id in uv.fs_scandir_next, assert(uv.fs_scandir(tasks)) do
        local file = assert(io.open(tasks .. id .. "/comm"))
        local name = file:read("*l")
        file:close()
        if name == "store" then
          return true
        end
      end
      return false
    end
    assert.same({}, store:state().stores)
    assert.is_false(has_thread())
    assert.is_nil(uv.fs_stat(dir))
    assert.is_true((store.router:reload(function()
      scripts:save("calls.lua", stores.SCRIPT)
    end)))
    assert.is_true(store:set("k", "v"))
    assert.is_true(has_thread())
    assert.equal("700", ("%o"):format(uv.fs_stat(dir).mode % 512))
    for name in uv.fs_scandir_next, assert(uv.fs_scandir(dir)) do
      assert.equal("600", ("%o"):format(uv.fs_stat(dir .. "/" .. name).mode % 512))
    end
  end)

  it("takes no write from a shadow policy", function()
    local policy = [[
      local perigee = require("perigee")
      local store = perigee.store("a")
      return { route = function(_, backends)
        perigee.log(select(2, pcall(store.set, store, "k", "v")))
        return backends[1]
      end }
    ]]
    local scripts = e2e.directory({ ["writer.lua"] = policy })
    local args = { "--shadow-policy", "writer" }
    local store = stores.start({ scripts = scripts, policy = "roundrobin", args = args })
    assert.equal(200, store.router:chat().status)
    store.router:wait_for_log("a shadow policy cannot wait, as store:set would")
    assert.same({}, store:state().stores)
  end)
end)
