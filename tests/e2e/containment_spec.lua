local e2e = require("support")
local scripted = require("support.scripted")

local contains, served_by = scripted.contains, scripted.served_by

local STOPPED = "stopped after 20 ms of CPU time (--script-timeout-ms)"
local NO_MEMORY = "not enough memory (--script-memory-mb)"
local PATIENT = { "--script-timeout-ms", 5000, "--script-memory-mb", 16 }

local function routing(code)
  return ("return { route = function(req, backends) %s end }"):format(code)
end

-- The policy runs `code` unless the request says otherwise, and then takes b.
local function misbehaving(code)
  return routing(('if req:get("behave") then return backends[2] end %s'):format(code))
end

-- Tries `code` with ever more room, so that it overflows the stack at each of its steps in turn.
local function with_stack_spent(code)
  return ([[
    local function try() %s end
    local deepest = 0
    local function dive(depth, goal)
      deepest = math.max(deepest, depth)
      if depth == goal then try() else dive(depth + 1, goal) end
    end
    pcall(dive, 1)
    for goal = deepest + 5, deepest - 40, -1 do pcall(dive, 1, goal) end
    try() error("survived")]]):format(code)
end

local function check_served(code, problem, args)
  local router = scripted.start({
    ["policy.lua"] = misbehaving(code),
    ["lib/spin.lua"] = "return function() while true do end end",
    ["lib/stuck.lua"] = "while true do end",
  }, { args = args })
  for _ = 1, 2 do
    assert.equal(200, router:chat().status)
  end
  contains(router:wait_for_log("policy.lua: route failed: "), problem)
  assert.equal("bbbbbb", scripted.sequence(router, 6, { behave = true }))
end

describe("the next script", function()
  it("has the memory that a failed join took", function()
    local router = scripted.start({
      ["hog.lua"] = [[return { on_error = "skip", on_request = function()
        local t = {} for i = 1, 999 do t[i] = t[1] or ("x"):rep(2 ^ 20) end table.concat(t) end }]],
      ["policy.lua"] = routing("req.ctx.id = req.id:rep(9) return backends[2]"),
    }, { args = PATIENT })
    assert.equal("bbbbbb", scripted.sequence(router, 6))
    contains(router:wait_for_log("hog.lua: on_request failed: "), NO_MEMORY)
  end)
end)

describe("a request is still served when `route`", function()
  for where, code in pairs({
    ["plainly"] = "while true do end",
    ["on numbers"] = "local x = 0 for i = 1, 1e15 do x = x + i end",
    ["by tail calls"] = "local function f() return f() end f()",
    ["behind pcall"] = "while true do pcall(function() while true do end end) end",
    ["in a coroutine"] = [[while true do
      coroutine.resume(coroutine.create(function() while true do end end)) end]],
    ["in a sort callback"] = "table.sort({ 2, 1 }, function() while true do end end)",
    ["in a metamethod"] = [[perigee.log(setmetatable({ print }, {
      __tostring = function() while true do end end }))]],
    ["in lib/"] = 'require("spin")()',
    ["while a module loads"] = 'require("stuck")',
    ["around the API"] = 'while true do req:set_header("x-n", req:prompt_tokens()) end',
    ["after a wait"] = "perigee.sleep(0.001) while true do end",
  }) do
    it("loops " .. where, function()
      check_served(code, STOPPED, { "--script-timeout-ms", 20 })
    end)
  end

  it("loops around perigee.sleep", function()
    local args = { "--script-wait-timeout", 0.05, "--script-timeout-ms", 20 }
    check_served("while true do perigee.sleep(0) end", "(--script-wait-timeout)", args)
    check_served("perigee.sleep(math.huge)", "(--script-wait-timeout)", args)
    check_served("while true do pcall(perigee.sleep, 0.01) end", STOPPED, args)
  end)

  for what, code in pairs({
    ["a table"] = "local t = {} while true do t[#t + 1] = {} end",
    ["a string"] = 'local s = "x" while true do s = s .. s end',
    ["a loop behind pcall"] = [[local t
      while true do pcall(function() while true do t = { t } end end) end]],
    ["one join"] = [[local t = {}
      for i = 1, 999 do t[i] = t[1] or ("x"):rep(2 ^ 20) end table.concat(t)]],
    ["one allocation"] = 'local s = ("x"):rep(2 ^ 30)',
  }) do
    it("takes all memory for " .. what, function()
      check_served(code, NO_MEMORY, PATIENT)
    end)
  end

  for through, call in pairs({
    ["calls"] = "return 1 + f()",
    ["pcall"] = "error(select(2, pcall(f)), 0)",
    ["delegation"] = 'perigee.policy("policy"):route(req, backends)',
    ["gsub"] = '("x"):gsub("x", f)',
    ["sort"] = "table.sort({ 2, 1 }, f)",
    ["format"] = 'string.format("%s", setmetatable({}, { __tostring = f }))',
    ["coroutines"] = "error(select(2, coroutine.resume(coroutine.create(f))), 0)",
    ["generators"] = "coroutine.wrap(f)()",
  }) do
    it("overflows the stack through " .. through, function()
      local code = ("local function f() %s end f()"):format(call)
      check_served(code, "stack overflow", { "--script-timeout-ms", 5000 })
    end)
  end

  for _, call in ipairs({
    "req:cached_tokens(backends[1])",
    "req:prompt_tokens()",
    'req:note("k", 1, backends[1])',
    "return backends[1].engine",
    "perigee.vectors.new({ 1, 2 })",
  }) do
    it("does `" .. call .. "` with the stack nearly spent", function()
      check_served(with_stack_spent(call), "survived", PATIENT)
    end)
  end

  it("edits with the stack nearly spent and fails, without those edits", function()
    local code = routing(with_stack_spent('req:set("seed", 1)'))
    local router, a = scripted.start({ ["policy.lua"] = code }, { mocks = 1, args = PATIENT })
    assert.equal(200, router:chat().status)
    contains(router:wait_for_log("policy.lua: route failed: "), "survived")
    assert.is_nil(a.calls[1].json.seed)
  end)

  for code, problem in pairs({
    ["return"] = "returned nil; expected one of `backends`",
    ["return 1"] = "returned the number 1",
    ["return backends"] = "returned a table",
    ["return backends[1].url"] = "returned the string http://",
    ["return { url = backends[1].url }"] = "returned a table",
    ["return 0 / 0"] = "returned the number nan",
    ['return nil, "busy", 200'] = "returned the status the number 200",
    ['local hold = req:hold() hold.rank = "first" return hold'] = "returned a table",
    ["return backends[3].url"] = "policy.lua:1: attempt to index",
    ["error({})"] = "policy.lua:1: raised a table",
    ["error()"] = "policy.lua:1: raised nil",
    ["coroutine.yield()"] = "policy.lua:1: coroutine.yield needs a coroutine of your own",
    ["coroutine.wrap(perigee.sleep)(1)"] = "cannot wait inside a coroutine of your own",
    ["return req.modle"] = 'did you mean "model"',
    ['local x = req.header("x")'] = "policy.lua:1: expected req; a method takes a colon",
    ['req:set_policy("roundrobin")'] = "too late for req:set_policy",
  }) do
    it("does `" .. code .. "`", function()
      check_served(code, problem)
    end)
  end

  it("fails, by the least loaded backend and without the policy's edits", function()
    local code = 'req:set("seed", 1) req:set_header("x-half", "done") error("boom")'
    local router, a, b = scripted.start({ ["policy.lua"] = routing(code) }, { handler = e2e.stall })
    for count = 1, 8 do
      router:begin_chat()
      e2e.wait("the request to arrive", function()
        return #a.calls + #b.calls == count
      end)
      assert.is_true(math.abs(#a.calls - #b.calls) <= 1)
    end
    assert.is_nil(a.calls[1].json.seed)
    assert.is_nil(a.calls[1].headers["x-half"])
  end)

  it("runs away under a plugin's leg", function()
    for _, case in ipairs({
      { "while true do end", { "--script-timeout-ms", 20 } },
      { "local t = {} while true do t[#t + 1] = {} end", PATIENT },
    }) do
      local router = scripted.start({
        ["policy.lua"] = routing(case[1]),
        ["relay.lua"] = "return { on_request = function(req) req:leg():relay() end }",
      }, { args = case[2] })
      assert.equal(200, router:chat().status)
    end
  end)
end)

describe("a script that keeps all the memory", function()
  local HOG = "local kept = {} "
    .. routing([[if req:get("hog") then while true do kept = { kept } end end return backends[1] ]])
  local CURE = routing('local room = ("x"):rep(2 ^ 20) return backends[2]')

  it("costs no request, and a reload cures it while old streams still run", function()
    local router, a = scripted.start({ ["policy.lua"] = HOG }, { args = PATIENT })
    a.handler = e2e.stall
    local old_stream = router:begin_chat({ stream = true })
    local call = a:next_call()
    a.handler = call.answer
    for _ = 1, 5 do
      assert.equal(200, router:chat({ hog = true }).status)
    end
    router:wait_for_log(NO_MEMORY)

    assert.is_true((scripted.save(router, "policy.lua", CURE)))
    assert.equal(("b"):rep(12), scripted.sequence(router, 12))
    call:answer()
    assert.equal("Hello from a", old_stream:response():text())
  end)

  it("does not raise the cap for the versions after it", function()
    local router = scripted.start({ ["policy.lua"] = HOG }, { args = PATIENT })
    router:chat({ hog = true })
    local greedy = 'local t = {} for i = 1, 20 do t[i] = ("x"):rep(2 ^ 20) .. i end return nil, "?"'
    assert.is_true((scripted.save(router, "policy.lua", routing(greedy))))
    assert.equal(200, router:chat().status)
    router:wait_for_log(NO_MEMORY, router.stderr:find("version 2 is live"))
  end)
end)

describe("a failure", function()
  for _, handler in ipairs({ "on_request", "filter", "on_response", "on_chunk" }) do
    local failing = "return { %s = function() error('private') end, on_error = %s }"

    it("in a plugin's " .. handler .. " gives a 500, unless it says skip", function()
      local router = scripted.start({ ["guard.lua"] = failing:format(handler, "nil") })
      local response = router:stream():finish()
      assert.same({ 500, "script_error" }, { response.status, response.json.error.code })
      assert.is_nil(response.body:find("private"))
      router:wait_for_log(("guard.lua: %s failed: guard.lua:1: private"):format(handler))

      router.scripts:save("guard.lua", failing:format(handler, "'skip'"))
      assert.is_true((router:reload()))
      assert.matches("^Hello from", router:stream():text())
    end)
  end

  it("in the middle of a stream ends it with an error, and no [DONE]", function()
    local code =
      [[return { on_chunk = function(_, chunk) assert(not chunk.data:find("from")) end }]]
    local events = scripted.start({ ["guard.lua"] = code }):stream():finish().events
    assert.equal(2, #events)
    assert.equal("script_error", events[2].json.error.code)
  end)

  it("in a policy that says fail gives a 500", function()
    local code = 'return { route = function() error("boom") end, on_error = "fail" }'
    local router, a, b = scripted.start({ ["policy.lua"] = code })
    assert.equal(500, router:chat().status)
    assert.equal(0, #a.calls + #b.calls)
  end)

  it("includes a guard that returns a status, and one that loops", function()
    for _, code in ipairs({ "return 403", "while true do pcall(req.leg, req) end" }) do
      local router = scripted.start({
        ["guard.lua"] = ("return { on_request = function(req) %s end }"):format(code),
        ["policy.lua"] = routing("while true do end"),
      }, { args = { "--script-timeout-ms", 20 } })
      assert.equal(500, router:chat().status)
    end
  end)
end)

describe("the sandbox", function()
  local REACH = scripted.answering([[
    local found = {}
    local names = "io debug jit load loadstring dofile package xpcall newproxy setfenv"
    for name in names:gmatch("%S+") do
      found[#found + 1] = _G[name] and name
    end
    found[#found + 1] = os.exit and "os.exit"
    found[#found + 1] = pcall(require, "ffi") and "ffi" or nil
    found[#found + 1] = pcall(require, "perigee.core.task") and "core" or nil
    return #found
  ]])

  it("withholds what could block or end the router, and says how to get it", function()
    assert.equal(0, scripted.value((scripted.start({ ["reach.lua"] = REACH }))))
    contains(scripted.refusal({ ["x.lua"] = 'io.open("x")' }), "io only with --script-trusted")
  end)

  it("keeps a script's globals and libraries to itself", function()
    local router = scripted.start({
      ["a_vandal.lua"] = [[leak, string.format, table.concat, perigee.now = 1, nil, nil, nil
        pcall(function() getmetatable("").__index.format = nil end)
        return { on_request = function() end }]],
      ["show.lua"] = scripted.answering(
        'return table.concat({ ("%s"):format(leak), string.format("%s", type(perigee.now)) }, " ")'
      ),
    })
    assert.equal("nil function", scripted.value(router))
  end)

  it("is lifted by --script-trusted, with the limits", function()
    local args = { "--script-trusted", "--script-timeout-ms", 1, "--script-memory-mb", 1 }
    assert.equal(13, scripted.value((scripted.start({ ["reach.lua"] = REACH }, { args = args }))))
    local router = scripted.start({
      ["policy.lua"] = misbehaving("coroutine.yield()"),
      ["heavy.lua"] = [[return { on_request = function()
        local big, since = ("x"):rep(2 ^ 22), os.clock()
        repeat until os.clock() - since > 0.03
      end }]],
    }, { args = args })
    assert.equal("b", served_by(router, { behave = true }))
    assert.equal(200, router:chat().status)
  end)
end)

describe("a kept req, res or leg", function()
  local KEEPER = [[
    local kept = {}
    local function failures()
      local uses = {
        function() return kept.req.model end,
        function() return kept.req.ctx end,
        function() kept.req.priority = 1 end,
        function() return kept.req:get("model") end,
        function() kept.req:set_header("x-stale", "1") end,
        function() kept.req:respond(200) end,
        function() kept.req:emit("x") end,
        function() kept.req:leg() end,
        function() perigee.policy("roundrobin"):route(kept.req, perigee.backends()) end,
        function() return kept.res:header("date") end,
        function() return kept.res:get("id") end,
        function() kept.res:set_body("x") end,
        function() kept.leg:wait() end,
        function() kept.leg:relay() end,
        function() kept.leg:cancel() end,
      }
      local count = 0
      for _, use in ipairs(uses) do
        local ok, problem = pcall(use)
        count = count + (not ok and problem:find("is stale") and 1 or 0)
      end
      return count
    end
    return { on_request = function(req)
      if kept.req then
        return req:respond(200, { value = failures() })
      end
      kept.req, kept.leg = req, req:leg()
      kept.res = kept.leg:wait()
      kept.leg:relay()
    end }]]

  it("raises, while its request runs and after it has ended", function()
    local router, a = scripted.start(
      { ["keeper.lua"] = KEEPER },
      { mocks = 1, handler = e2e.stall }
    )
    local client = router:begin_chat({ stream = true })
    local call = a:next_call()
    call:begin_stream()
    call:token("one ")
    local response = client:response()
    assert.equal(15, scripted.value(router))

    call:token("two")
    call:finish()
    assert.equal("one two", response:text())
    assert.equal(15, scripted.value(router))
  end)
end)
