local e2e = require("support")
local exhaustion = require("support.exhaustion")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local MIB = traffic.MIB
local FLAG = "--script-memory-mb"

-- Keeps as many MiB as a request asks for, and lets go of them all for 0.
local KEEPER = [[
local kept = {}
local function keep(mib)
  kept = mib == 0 and {} or kept
  for _ = 1, (mib or 0) * 16 do
    kept[#kept + 1] = ("x"):rep(2 ^ 16 - 100) .. #kept
  end
end
]]
local PLUGIN = KEEPER .. 'return { on_request = function(req) keep(req:get("keep")) end }'
local POLICY = KEEPER
  .. 'return { route = function(req, backends) keep(req:get("keep")) return backends[1] end }'

local function start(scripts, mib, engines)
  local router = exhaustion.router({
    backends = engines,
    scripts = e2e.directory(scripts),
    policy = scripts["policy.lua"] and "policy",
    args = { FLAG, mib, "--script-timeout-ms=10000" },
  })
  return router
end

describe(FLAG, function()
  it("lets a script keep just under it, and stops one that wants just over", function()
    local router = start({ ["p.lua"] = PLUGIN }, 64, { e2e.mock() })
    -- The runtime's own memory counts too.
    assert.equal(200, router:chat({ keep = 58 }).status)
    assert.equal(200, router:chat({ keep = 0 }).status)
    traffic.assert_error(router:chat({ keep = 65 }), 500, "script_error", "'p' failed")
    router:wait_for_log("not enough memory (" .. FLAG .. ")")
  end)

  it("once a policy is at it, streams go on, nothing grows, and letting go cures it", function()
    local a, b = unpack(e2e.mocks(2, { owned_by = "vllm" }))
    local router = start({ ["policy.lua"] = POLICY }, 32, { a, b })
    local stream, broken = exhaustion.open_stream(router, a), exhaustion.open_stream(router, a)
    local client = router:connect()
    -- Together, these want more than the process can have.
    for _ = 1, exhaustion.CAP_MIB do
      assert.equal(200, client:chat({ keep = 2 }).status)
    end
    router:wait_for_log("not enough memory (" .. FLAG .. ")")
    assert.is_true(#router:log_lines("not enough memory") < 20)
    stream:assert_flows()
    exhaustion.assert_calm(router)
    assert.equal(200, router:get("/metrics").status)
    broken.call:reset()
    assert.matches("Hello from b$", broken.response:text())

    client:chat({ keep = 0 })
    e2e.eventually(function()
      assert.equal("aaaaaa", scripted.sequence(router, 6))
    end)
    stream:assert_ends_whole()
    traffic.wait_idle(router)
  end)

  it("holds for on_tick, and health checks go on", function()
    local engine = e2e.mock()
    local hog = KEEPER .. "return { on_tick = function() keep(20) end }"
    local router = start({ ["p.lua"] = hog }, 16, { engine })
    router:wait_for_log("not enough memory (" .. FLAG .. ")")
    exhaustion.assert_calm(router)
    assert.equal(200, router:chat().status)
    engine:stop()
    router:chat()
    router:wait_for_log(" is down")
    engine:start()
    router:wait_for_log(" is up")
  end)
end)

it("--shared-memory-mb takes a value just under it, refuses one over, and evicts", function()
  local code = [[
    local key, size = req:get("key"), req:get("size")
    if size then
      return select(2, perigee.shared.set(key, ("x"):rep(size))) or "stored"
    end
    return #(perigee.shared.get(key) or "")
  ]]
  local scripts = e2e.directory({ ["p.lua"] = scripted.source(scripted.answering(code)) })
  local router = exhaustion.router({
    backends = { e2e.mock() },
    scripts = scripts,
    args = { "--shared-memory-mb=1", "--script-timeout-ms=10000" },
  })
  local function ask(key, size)
    return scripted.value(router, { key = key, size = size })
  end
  assert.same({ "stored", MIB - 1024 }, { ask("a", MIB - 1024), ask("a") })
  assert.matches("too large", ask("b", MIB + 1))
  assert.equal(MIB - 1024, ask("a"))
  assert.same({ "stored", 0, 2048 }, { ask("b", 2048), ask("a"), ask("b") })
end)

-- Under ASan the cap ends the process, so there the budget has to be what refuses.
it("bodies that the system has no memory for get 503, and the router goes on", function()
  local engine, size = e2e.mock(), 48 * MIB
  local args = e2e.sanitized and { "--max-buffered-size=100MiB" } or {}
  local router = exhaustion.router({ backends = { engine }, args = args })
  local stream, crowd = exhaustion.open_stream(router, engine), {}
  local all_but_one_byte = (" "):rep(size - 1)
  repeat
    local client = router:begin("POST", traffic.CHAT, nil, { ["Content-Length"] = size })
    crowd[#crowd + 1] = client
    client:send(all_but_one_byte)
    e2e.wait("the body to be taken or refused", function()
      local counts = router.admin:get("/admin/backends").json
      return #client.input > 0 or counts.buffered_bytes >= #crowd * (size - 1)
    end)
    assert.is_true(#crowd <= exhaustion.CAP_MIB * MIB / size)
  until #client.input > 0
  local cause = e2e.sanitized and "--max-buffered-size" or "out of memory"
  exhaustion.assert_overloaded(crowd[#crowd]:response(), cause)
  stream:assert_flows()
  exhaustion.assert_calm(router)

  exhaustion.disperse(crowd)
  stream:assert_ends_whole()
  traffic.wait_idle(router)
  assert.equal(200, router:post(traffic.CHAT, traffic.body_of_size(MIB)).status)
end)
