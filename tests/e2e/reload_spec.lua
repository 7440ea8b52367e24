local e2e = require("support")
local scripted = require("support.scripted")
local uv = require("luv")

local contains, pick, served_by = scripted.contains, scripted.pick, scripted.served_by

local GUARD = 'return { on_request = function(req) return req:respond(403, "no") end }'

-- A file that is away for longer counts as removed.
local SETTLE_SECONDS = 0.5

-- Has `change` take the guard away, and asks for half of that time. A stall can make it all of it.
local function assert_guarded_after(router, change)
  local began = e2e.now()
  change()
  repeat
    e2e.sleep(0.01)
    local status = router:chat().status
    assert(status == 403 or e2e.now() - began >= SETTLE_SECONDS, "the guard was dropped")
  until e2e.now() - began > SETTLE_SECONDS / 2
end

-- Returns when no reload is under way, and the log has them all.
local function put_guard_back(router)
  router.scripts:save("guard.lua", GUARD)
  local version = router.admin:post("/admin/reload").json.version
  router:wait_for_log(("version %d is live"):format(version))
end

describe("a reload", function()
  it("follows a saved policy within a second, on every worker", function()
    local router = scripted.start({ ["policy.lua"] = pick(1) }, { workers = 4 })
    assert.equal("aaaaaaaa", scripted.sequence(router, 8))
    -- A busy machine can only add to a time, so the quickest is the router's own.
    local quickest = math.huge
    for _, name in ipairs({ "b", "a", "b", "a", "b" }) do
      local saved_at = e2e.now()
      assert.is_true((scripted.save(router, "policy.lua", pick(name == "a" and 1 or 2))))
      quickest = math.min(quickest, e2e.now() - saved_at)
      assert.equal(name:rep(16), scripted.sequence(router, 16))
    end
    assert.is_true(quickest < 1, quickest .. " s")
  end)

  it("fails no stream and keeps no memory, a hundred times over", function()
    -- Each version holds 512 KiB in each of four Lua states: 200 MiB in all, if none were freed.
    local function version(number)
      return ([[
        local ballast = ("%03d."):rep(2 ^ 17)
        return {
          route = function(req, backends)
            req.ctx.version = ballast:sub(1, 3)
            return backends[%d]
          end,
          on_chunk = function(req, chunk) assert(req.ctx.version == ballast:sub(1, 3)) end,
          on_error = "fail",
        }]]):format(number, number % 2 + 1)
    end
    local router, a, b = scripted.start({ ["policy.lua"] = version(0) }, {
      workers = 3,
      admin = true,
      handler = function(call)
        call:begin_stream()
        for _ = 1, 5 do
          call:token("x")
          e2e.sleep(0.01)
        end
        call:finish()
      end,
    })
    local done, clients = false, {}
    for i = 1, 12 do
      clients[i] = e2e.spawn(function()
        local connection = router:connect()
        repeat
          local response = connection:stream()
          assert.equal("xxxxx", response:text())
          assert.equal("[DONE]", response.events[#response.events].data)
        until done
      end)
    end

    local warm
    for number = 1, 100 do
      router.scripts:save("policy.lua", version(number))
      assert.equal(200, router.admin:post("/admin/reload").status)
      warm = number == 25 and router:rss() or warm
    end
    local growth = router:rss() - warm
    done = true
    for _, client in ipairs(clients) do
      client:join()
    end
    assert.is_true(#a.calls > 20 and #b.calls > 20)
    assert.is_true(e2e.sanitized or growth < 8 * 2 ^ 20, "grew by " .. growth)
    assert.same({}, router:log_lines(" error "))
    scripted.wait_idle(router)
  end)

  it("lets a request end on the version that it began with", function()
    local function tagging(tag)
      return ([[return {
        on_chunk = function(_, chunk) chunk:set("tag", "%s") end,
        on_finish = function(req) perigee.log("finished", req.id, "%s") end,
      }]]):format(tag, tag)
    end
    local router, a = scripted.start({ ["tag.lua"] = tagging("old") }, { mocks = 1 })
    a.handler = e2e.stall
    local client = router:begin_chat({ stream = true }, { ["X-Request-Id"] = "early" })
    local call = a:next_call()
    assert.is_true((scripted.save(router, "tag.lua", tagging("new"))))

    a.handler = call.answer
    assert.equal("new", router:stream():next_event().json.tag)
    call:answer()
    assert.equal("old", client:response():finish().events[1].json.tag)
    router:wait_for_log("finished early old")
  end)

  it("with a syntax error keeps the old policy, and gives file, line and cause", function()
    local router = scripted.start({ ["policy.lua"] = pick(2) }, { admin = true })
    local live, line = scripted.save(router, "policy.lua", "\nreturn {\n  route = = 1 }")
    local problem = "policy.lua:3: unexpected symbol near '='"
    assert.is_false(live)
    contains(line, "version 1 stays: " .. problem)
    local state = router.admin:get("/admin/scripts").json
    assert.same({ 1, problem }, { state.version, state.last_error.message })
    assert.equal("bbbb", scripted.sequence(router, 4))

    assert.is_true((scripted.save(router, "policy.lua", pick(1))))
    assert.equal(e2e.null, router.admin:get("/admin/scripts").json.last_error)
    assert.equal("a", served_by(router))
  end)

  it("never drops a guard whose file is half written, empty or briefly missing", function()
    local router = scripted.start({ ["guard.lua"] = GUARD }, { admin = true })
    local scripts = router.scripts
    assert_guarded_after(router, function()
      assert(uv.fs_rename(scripts:file("guard.lua"), scripts:file("guard.lua~")))
    end)
    put_guard_back(router)
    assert_guarded_after(router, function()
      scripts:write("guard.lua", "")
    end)
    put_guard_back(router)
    assert.is_false((router:reload(function()
      scripts:save("guard.lua", GUARD:sub(1, 30))
    end)))
    assert.equal(403, router:chat().status)
    assert.is_true((router:reload(function()
      scripts:save("guard.lua", GUARD)
    end)))
    assert.equal(403, router:chat().status)

    assert.is_true((router:reload(function()
      scripts:remove("guard.lua")
    end)))
    assert.equal(200, router:chat().status)
  end)

  it("waits for a directory that is taken away and filled again", function()
    local router = scripted.start({ ["guard.lua"] = GUARD })
    local scripts = router.scripts
    local live, line = router:reload(function()
      scripts:close()
    end)
    assert.is_false(live)
    contains(line, "no such file or directory")

    local mark = router:log_mark()
    assert_guarded_after(router, function()
      assert(uv.fs_mkdir(scripts.path, tonumber("755", 8)))
      scripts:write("other.lua", pick(1))
    end)
    scripts:write("guard.lua", GUARD)
    router:wait_for_log("version 2 is live", mark)
    e2e.eventually(function()
      assert.equal(403, router:chat().status)
    end)
  end)

  it("follows a ConfigMap's swap of links", function()
    local mocks = e2e.mocks(2)
    local scripts = e2e.directory({ ["..1/policy.lua"] = pick(1), ["..2/policy.lua"] = pick(2) })
    scripts:link("..data", "..1")
    scripts:link("policy.lua", "..data/policy.lua")
    local router = e2e.router({ backends = mocks, scripts = scripts, policy = "policy" })
    assert.equal("a", served_by(router))
    assert.is_true((router:reload(function()
      scripts:link("..data", "..2")
      scripts:remove("..1")
    end)))
    assert.equal("b", served_by(router))
  end)

  it("follows lib/, and checks files there that nothing has required yet", function()
    local router = scripted.start({
      ["lib/zones/choice.lua"] = "return 1",
      ["policy.lua"] = [[return { route = function(_, backends)
        return backends[require("zones.choice")]
      end }]],
    })
    assert.equal("a", served_by(router))
    assert.is_true((scripted.save(router, "lib/zones/choice.lua", "return 2")))
    assert.equal("b", served_by(router))
    contains(select(2, scripted.save(router, "lib/later.lua", "return +")), "lib/later.lua:1: ")
  end)

  it("happens on SIGHUP, and ignores specs, dotfiles and backups", function()
    local router = scripted.start({ ["policy.lua"] = pick(2) })
    for _, name in ipairs({ "policy_spec.lua", ".#policy.lua", "policy.lua~", "notes.txt" }) do
      router.scripts:write(name, "not Lua")
    end
    contains(select(2, router:reload()), "version 2 is live")
    assert.equal("b", served_by(router))
  end)

  it("that init rejects leaves no trace", function()
    local router = scripted.start({
      ["show.lua"] = scripted.answering([[
        local backend = perigee.backends("m")[1]
        return { perigee.shared.get("mark") or false, backend.state.mark or false, backend.weight }
      ]]),
    }, { workers = 2 })
    local marking = [[return { on_tick = function() end, init = function()
      local backend = perigee.backends("m")[1]
      perigee.shared.set("mark", "set")
      backend.state.mark, backend.weight = 7, 9
      assert(perigee.shared.get("mark") == "set")
      %s
    end }]]
    local live, line = scripted.save(router, "mark.lua", marking:format('error("not today")'))
    assert.is_false(live)
    contains(line, "mark.lua:6: not today")
    assert.same({ false, false, 1 }, scripted.value(router))

    assert.is_true((scripted.save(router, "mark.lua", marking:format(""))))
    assert.same({ "set", 7, 1 }, scripted.value(router))
  end)
end)

describe("a version that fails its first requests", function()
  local BROKEN = "return { on_request = function(req) return req.ctx.nothing.here end }"
  local function fail_requests(router, count)
    for _ = 1, count do
      assert.equal(500, router:chat().status)
    end
  end

  it("is rolled back, loudly, and stays so", function()
    local router = scripted.start({ ["policy.lua"] = pick(2) }, { workers = 2, admin = true })
    assert.is_true((scripted.save(router, "broken.lua", BROKEN)))
    fail_requests(router, 10)
    local problem = "version 2 failed on 10 of its first 10 requests: rolled back"
    router:wait_for_log("critical scripts: " .. problem)
    assert.equal("bbbb", scripted.sequence(router, 4))
    e2e.sleep(0.3) -- the watcher must not load the same files again
    local state = router.admin:get("/admin/scripts").json
    assert.equal(3, state.version)
    contains(state.last_error.message, problem)
  end)

  it("goes back past another that had only failed", function()
    local router = scripted.start({ ["policy.lua"] = pick(2) })
    scripted.save(router, "broken.lua", BROKEN)
    fail_requests(router, 2)
    router:reload()
    fail_requests(router, 10)
    router:wait_for_log("rolled back to the files of version 1")
    assert.equal("b", served_by(router))
  end)

  describe("when the dynamic file changes the scripts' settings", function()
    local router, config

    local function reconfigure()
      local mark = router:log_mark()
      config:save("dynamic.json", '{"shadow_policy":"roundrobin"}')
      router:wait_for_log("shadowed by roundrobin", mark)
    end

    before_each(function()
      config = e2e.directory()
      local args = { "--dynamic-config-json", config:write("dynamic.json", "{}") }
      router = scripted.start({}, { args = args })
    end)

    it("is still rolled back", function()
      scripted.save(router, "broken.lua", BROKEN)
      fail_requests(router, 2)
      reconfigure()
      fail_requests(router, 10)
      router:wait_for_log("rolled back to the files of version 1")
      assert.equal(200, router:chat().status)
    end)

    it("is not tried again once it has passed", function()
      local picky = 'return { on_request = function(req) assert(req:get("user")) end }'
      scripted.save(router, "picky.lua", picky)
      for _ = 1, 20 do
        assert.equal(200, router:chat({ user = "u" }).status)
      end
      reconfigure()
      fail_requests(router, 20)
      contains(select(2, router:reload()), "version 4 is live")
      assert.same({}, router:log_lines("rolled back"))
    end)
  end)

  it("stays when only some of them fail", function()
    local router = scripted.start({})
    local picky = 'return { on_request = function(req) assert(req:get("user")) end }'
    scripted.save(router, "picky.lua", picky)
    for _ = 1, 15 do
      assert.equal(200, router:chat({ user = "u" }).status)
      fail_requests(router, 2)
    end
    contains(select(2, router:reload()), "version 3 is live")
    assert.same({}, router:log_lines("rolled back"))
  end)

  it("stays with --no-rollback", function()
    local router = scripted.start({}, { args = { "--no-rollback" } })
    scripted.save(router, "broken.lua", BROKEN)
    fail_requests(router, 25)
    contains(select(2, router:reload()), "version 3 is live")
    assert.same({}, router:log_lines("rolled back"))
  end)
end)
