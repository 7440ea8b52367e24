local e2e = require("support")

describe("perigee new", function()
  it("writes a policy that passes its spec and the check, and routes", function()
    local home = e2e.directory({})
    local scripts = home.path .. "/my scripts/it's"
    assert.equal(0, e2e.run({ "new", "warm", scripts }).status)

    local specs = e2e.run({ "test", scripts })
    assert.equal(0, specs.status)
    assert.matches("3 successes / 0 failures", specs.stdout)
    assert.matches("ok    warm.lua (policy)", e2e.run({ "check", scripts }).stdout, 1, true)

    local engine = e2e.mock()
    local args = { "--script-dir", scripts, "--debug-headers" }
    local router = e2e.router({ backends = { engine }, policy = "warm", args = args })
    assert.equal("warm", router:chat().headers["x-perigee-policy"])
  end)

  it("lets plain busted run the spec, and fail when the policy is wrong", function()
    local scripts = e2e.directory({})
    e2e.run({ "new", "warm" }, { cwd = scripts.path })
    local function busted()
      local script = 'cd "$0" && busted >busted.out 2>&1; echo $? >busted.status'
      e2e.process({ "sh", "-c", script, scripts.path }):wait_exit()
      return tonumber(scripts:read("busted.status")), scripts:read("busted.out")
    end
    assert.equal(0, (busted()))

    scripts:write("warm.lua", (scripts:read("warm.lua"):gsub("return cost", "return -cost")))
    local status, output = busted()
    assert.equal(1, status)
    assert.matches("1 success / 2 failures", output)
  end)

  it("overwrites nothing of the user's", function()
    local scripts = e2e.directory({ ["warm.lua"] = "mine", [".luarc.json"] = "{}" })
    local refused = e2e.run({ "new", "warm", scripts.path })
    assert.equal(1, refused.status)
    assert.matches("warm.lua exists already", refused.stderr)
    assert.equal(0, e2e.run({ "new", "other.lua", scripts.path }).status)
    assert.same({ "mine", "{}" }, { scripts:read("warm.lua"), scripts:read(".luarc.json") })
  end)

  it("refuses a name that is a path, or that would not load", function()
    local scripts = e2e.directory({})
    for _, name in ipairs({ "../up", "a b", ".hidden", "my_spec" }) do
      local refused = e2e.run({ "new", name, scripts.path })
      assert.equal(1, refused.status)
      assert.matches("cannot be a name", refused.stderr)
    end
  end)
end)

describe("perigee check", function()
  local function check(files, ...)
    local done = e2e.run({ "check", e2e.directory(files).path, ... })
    return done.status, done.stderr
  end

  local function assert_fails(expected, files, ...)
    local status, errors = check(files, ...)
    assert.equal(1, status)
    assert.matches(expected, errors, 1, true)
  end

  it("passes the examples, quietly", function()
    local done = e2e.run({ "check", "examples/scripts" })
    assert.same({ 0, "" }, { done.status, done.stderr })
    assert.equal(9, select(2, done.stdout:gsub("ok    ", "")))
  end)

  it("tries the files that replace parts of a bundled plugin", function()
    local hook, gate = "lib/semantic_cache/partition.lua", "--feature-gates=SemanticCache=true"
    local dir = e2e.directory({ [hook] = 'return function() return "all" end' }).path
    local done = e2e.run({ "check", dir, gate })
    assert.same({ 0, "" }, { done.status, done.stderr })
    assert.equal("ok    lib/semantic_cache/ (parts of a bundled plugin)\n", done.stdout)
    assert.matches(
      "^skip [^\n]* without %-%-feature%-gates [^\n]*\n$",
      e2e.run({ "check", dir }).stdout
    )
    assert_fails("partition.lua:1:", { [hook] = "return function(req) return req.tema end" }, gate)
    local ways = 'return { refusal = function() return "never" end }'
    assert.equal(0, (check({ ["lib/recompute/ways.lua"] = ways })))
  end)

  it("names the line of a syntax error", function()
    assert_fails("p.lua:2:", { ["p.lua"] = "return {\n  route = = 1 }" })
  end)

  it("finds a fault that only some requests show, and says which", function()
    local source = [[return { route = function(req, backends)
      return backends[#req:get({ "messages", 1, "content" }):lower() % #backends + 1]
    end }]]
    assert_fails("p.lua:2:", { ["p.lua"] = source })
    assert_fails("with a chat request with an image and idle backends", { ["p.lua"] = source })
  end)

  it("finds a policy that needs two backends", function()
    local source = "return { route = function(_, backends) return backends[2] end }"
    assert_fails("returned nil", { ["p.lua"] = source })
  end)

  it("tries a script with an engine's figures, and without", function()
    local function with(code)
      return { ["p.lua"] = ("return { route = function(_, b) %s return b[1] end }"):format(code) }
    end
    assert_fails("no figures yet", with("local _ = b[1].engine.waiting + 1"))
    assert_fails("busy backends", with("if b[1].engine.lora_running then error('boom') end"))
    assert_fails(
      "give only some figures",
      with("for _, x in ipairs(b) do _ = x.engine.waiting and x.engine.kv_usage + 1 end")
    )
    assert_fails("on_stats failed", {
      ["p.lua"] = "return { on_stats = function(s) return s.total.engine.running + 1 end }",
    })
  end)

  it("stops an endless loop", function()
    local source = "return { route = function() while true do end end }"
    assert_fails("p.lua:1: stopped after 50 ms", { ["p.lua"] = source })
  end)

  it("reaches every handler, even behind a guard that refuses", function()
    local handlers = "on_request filter on_unavailable on_response on_chunk on_interrupt on_finish"
    for handler in (handlers .. " on_tick on_stats on_backend"):gmatch("%S+") do
      assert_fails("p.lua: " .. handler .. " failed: p.lua:1: boom", {
        ["guard.lua"] = "return { priority = 9, on_request = function(req) req:respond(401) end }",
        ["p.lua"] = ("return { %s = function() error('boom') end }"):format(handler),
      })
    end
  end)

  it("takes the router's options, and its backends' labels", function()
    local files = {
      ["p.lua"] = [[return { options = { zone = { required = true } },
        route = function(_, all) return all[1].labels.zone:upper() and all[1] end }]],
    }
    local fleet = e2e.directory({ ["c.yaml"] = "backends: [{url: 'http://a', labels: {zone: x}}]" })
    assert_fails("give --set p.zone=VALUE", files)
    assert_fails("field 'zone'", files, "--set", "p.zone=x")
    assert.equal(0, (check(files, "--set", "p.zone=x", "--config", fleet.path .. "/c.yaml")))
  end)

  it("says when the directory is missing", function()
    local done = e2e.run({ "check", "/nonexistent/scripts" })
    assert.equal(1, done.status)
    assert.matches("/nonexistent/scripts", done.stderr, 1, true)
  end)
end)
