local e2e = require("support")
local health = require("support.health")
local traffic = require("support.traffic")

-- Each entry is a mock and the rest of its mapping.
local function start(entries, options)
  local lines = { "backends:" }
  for _, entry in ipairs(entries) do
    lines[#lines + 1] = ('  - { url: "%s", %s }'):format(entry[1].url, entry[2])
  end
  local files = e2e.directory({ ["fleet.yaml"] = table.concat(lines, "\n"), key = "secret\r\n" })
  options = options or {}
  options.admin, options.args =
    true, { "--config", files:file("fleet.yaml"), unpack(options.args or {}) }
  return e2e.router(options)
end

describe("a backend in --config", function()
  it("shows its labels to policies", function()
    local a, b = unpack(e2e.mocks(2))
    local policy = [[return { route = function(req, backends)
      for _, backend in ipairs(backends) do
        if backend.labels.zone == req:header("x-zone") then return backend end
      end
    end }]]
    local router = start(
      { { a, "labels: { zone: east }" }, { b, "labels: { zone: 007 }" } },
      { scripts = e2e.directory({ ["zone.lua"] = policy }), policy = "zone" }
    )
    for _ = 1, 3 do
      assert.equal("Hello from b", router:chat(nil, { ["X-Zone"] = "007" }):text())
      assert.equal("Hello from a", router:chat(nil, { ["X-Zone"] = "east" }):text())
    end
  end)

  it("takes load by its weight", function()
    local a, b = unpack(e2e.mocks(2, { handler = e2e.stall }))
    local router = start({ { a, "weight: 1" }, { b, "weight: 3" } }, { policy = "least_loaded" })
    for i = 1, 12 do
      router:begin_chat()
      e2e.wait("the request", function()
        return #a.calls + #b.calls == i
      end)
    end
    assert.same({ 3, 9 }, { #a.calls, #b.calls })
  end)

  it("gets its own key, in probes too, whatever the client sends", function()
    local engine = e2e.mock()
    local router = start({ { engine, "key_file: key" } })
    router:chat(nil, { Authorization = "Bearer mine", ["X-Api-Key"] = "mine" })
    router:chat(nil, { Connection = "Authorization" })
    for _, call in ipairs({ engine.probes[1], engine.calls[1], engine.calls[2] }) do
      assert.equal("Bearer secret", call.headers.authorization)
      assert.is_nil(call.headers["x-api-key"])
    end
    assert.is_nil((router.admin:get("/admin/backends").body .. router.stderr):find("secret"))
  end)

  it("gets its upstream_model and key, and the fallback_only one gets neither", function()
    local usual, spare = unpack(e2e.mocks(2))
    local router = start({
      { usual, "model: m, upstream_model: org/M, key_file: key" },
      { spare, "fallback_only: true" },
    })
    local body = '{"seed":9223372036854775807, "model":"%s","tools":[]}'
    for _ = 1, 4 do
      assert.equal("Hello from a", router:post(traffic.CHAT, body:format("m")):text())
    end
    assert.equal(body:format("org/M"), usual.calls[1].body)

    usual:stop()
    assert.equal("Hello from b", router:post(traffic.CHAT, body:format("m")):text())
    assert.equal(body:format("m"), spare.calls[1].body)
    assert.is_nil(spare.calls[1].headers.authorization)
    traffic.wait_idle(router)
  end)

  it("has --backend-capacity unless it has a capacity of its own", function()
    local a, b = unpack(e2e.mocks(2, { handler = e2e.stall }))
    local router = start(
      { { a, "capacity: 3" }, { b, "weight: 1" } },
      { args = { "--backend-capacity", 2 } }
    )
    for _ = 1, 6 do
      router:begin_chat()
    end
    traffic.wait_counts(router, { inflight = 5, queued = 1 })
    e2e.eventually(function()
      assert.same({ 3, 2 }, { #a.calls, #b.calls })
    end)
  end)

  it("that is fallback_only takes what the others have no room for", function()
    local usual, spare = e2e.mock({ handler = e2e.stall }), e2e.mock({ name = "spare" })
    local router = start({ { usual, "capacity: 1" }, { spare, "fallback_only: true" } })
    router:begin_chat()
    usual:next_call()
    assert.equal("Hello from spare", router:chat():text())
  end)
end)

describe("a backend at its capacity", function()
  local router, engine, running

  local function occupy(options)
    engine = e2e.mock({ handler = e2e.stall, models = { "m", "lora" } })
    router = start({ { engine, "capacity: 1" } }, options)
    router:begin_chat()
    running = engine:next_call()
  end

  local function enqueue(count, fields)
    local clients = {}
    for i = 1, count do
      clients[i] = router:begin_chat(fields and fields(i) or { user = i })
      traffic.wait_counts(router, { queued = i })
    end
    return clients
  end

  local function serve_next()
    running:answer()
    running = engine:next_call()
    return running.json
  end

  it("serves those who wait in their order, across workers", function()
    occupy({ workers = 4 })
    local clients = enqueue(8)
    assert.equal(1, #engine.calls)
    for i = 1, 8 do
      assert.equal(i, serve_next().user)
    end
    running:answer()
    for _, client in ipairs(clients) do
      assert.equal(200, client:response():finish().status)
    end
    traffic.wait_idle(router)
  end)

  it("serves the highest priority first, and equals in their order", function()
    local plugin = 'return { on_request = function(req) req.priority = req:get("tier") or 0 end }'
    occupy({ workers = 4, scripts = e2e.directory({ ["tiers.lua"] = plugin }) })
    local tiers, served = { 0, 5, -1, 5, 9, 0 }, {}
    enqueue(#tiers, function(i)
      return { user = i, tier = tiers[i] }
    end)
    for i = 1, #tiers do
      served[i] = serve_next().user
    end
    assert.same({ 5, 2, 4, 1, 6, 3 }, served)
  end)

  it("keeps its count and its queue through a reload", function()
    occupy({ scripts = e2e.directory() })
    enqueue(2)
    assert.is_true((router:reload()))
    router:begin_chat({ user = 3 })
    traffic.wait_counts(router, { inflight = 1, queued = 3 })
    assert.same({ 1, 2, 3 }, { serve_next().user, serve_next().user, serve_next().user })
  end)

  it("takes a broken stream before those who wait, even if the queue is full", function()
    local a, b = unpack(e2e.mocks(2, { handler = e2e.stall, owned_by = "llamacpp" }))
    local options = { workers = 4, args = { "--max-queue", 1 } }
    router = start({ { a, "capacity: 1" }, { b, "capacity: 1" } }, options)
    router:begin_chat({ stream = true, user = "stream" })
    local dying = e2e.wait("the stream", function()
      return a.calls[1] or b.calls[1]
    end)
    dying:begin_stream()
    dying:token("One")
    engine = dying.mock == a and b or a
    router:begin_chat()
    running = engine:next_call()
    enqueue(1)
    health.ask(router, "drain", dying.mock)
    dying:close()
    traffic.wait_counts(router, { queued = 2 })
    assert.same({ "stream", 1 }, { serve_next().user, serve_next().user })
  end)

  it("gives 429 at once with --max-queue 0", function()
    occupy({ args = { "--max-queue", 0 } })
    traffic.assert_error(router:chat(), 429, "queue_full")
  end)

  it("keeps its room for the one whose turn it is, however slow its policy", function()
    local policy = [[return { route = function(req, backends)
      if req:get("user") == 1 then require("perigee").sleep(0.4) end
      return backends[1]
    end }]]
    occupy({ scripts = e2e.directory({ ["slow.lua"] = policy }), policy = "slow" })
    enqueue(2)
    assert.same({ 1, 2 }, { serve_next().user, serve_next().user })
  end)

  it("does not give a waiter's room to a newcomer", function()
    local policy = [[local perigee = require("perigee")
    return { route = function(req, backends)
      if req:get("user") == 1 then
        perigee.log("deciding")
        while not perigee.shared.get("newcomer") do perigee.sleep(0.005) end
        perigee.sleep(0.05)
      elseif req:get("user") == 2 then
        perigee.shared.set("newcomer", true)
      end
      return backends[1]
    end }]]
    occupy({ scripts = e2e.directory({ ["slow.lua"] = policy }), policy = "slow" })
    enqueue(1)
    running:answer()
    router:wait_for_log("deciding")
    router:begin_chat({ user = 2 })
    running = engine:next_call()
    assert.same({ 1, 2 }, { running.json.user, serve_next().user })
  end)

  it("offers new room to the first in line, although that has passed its turn on", function()
    local policy = [[local perigee = require("perigee")
    local function is_busy() return perigee.backends("m")[1].inflight > 0 end
    return { route = function(req, backends)
      if req:get("user") == 2 and req.queued > 0 then
        perigee.log("has the turn")
        while is_busy() do perigee.sleep(0.005) end
      end
      return is_busy() and req:hold({ recheck = 0.001 }) or perigee.backends("m")[1]
    end }]]
    local spare
    engine, spare = unpack(e2e.mocks(2, { handler = e2e.stall }))
    router = start(
      { { engine, "capacity: 1" }, { spare, "weight: 1" } },
      { scripts = e2e.directory({ ["choosy.lua"] = policy }), policy = "choosy" }
    )
    router:begin_chat()
    running = engine:next_call()
    enqueue(2)
    router:wait_for_log("has the turn")
    assert.same({ 1, 2 }, { serve_next().user, serve_next().user })
  end)

  it("lets none of its models starve another", function()
    occupy({ workers = 1 })
    enqueue(9, function(i)
      return { model = i <= 8 and "m" or "lora" }
    end)
    assert.same({ "m", "lora" }, { serve_next().model, serve_next().model })
  end)

  local function occupy_with(code)
    local policy = ([[local perigee = require("perigee")
    return { route = function(req, backends)
      %s
      return backends[1]
    end }]]):format(code)
    occupy({ scripts = e2e.directory({ ["mine.lua"] = policy }), policy = "mine", workers = 4 })
  end

  it("gives its models their turns, even if one is slower to route", function()
    occupy_with('if req.model == "lora" then perigee.sleep(0.02) end')
    enqueue(8, function(i)
      return { model = i <= 4 and "m" or "lora" }
    end)
    local served = {}
    for i = 1, 8 do
      served[i] = serve_next().model
    end
    assert.equal(("m lora "):rep(4), table.concat(served, " ") .. " ")
  end)

  for name, code in pairs({
    ["is held"] = "return req:hold({})",
    ["takes for ever to route"] = "perigee.sleep(50)",
  }) do
    it("serves one model while another's request " .. name, function()
      occupy_with(('if req.model == "lora" then %s end'):format(code))
      enqueue(4, function(i)
        return { model = i == 1 and "lora" or "m", user = i }
      end)
      assert.same({ 2, 3, 4 }, { serve_next().user, serve_next().user, serve_next().user })
    end)
  end

  it("gives 429 past --max-queue, and forgets a waiter that leaves", function()
    occupy({ workers = 4, args = { "--max-queue", 2 } })
    local clients = enqueue(2)
    local response = router:chat()
    traffic.assert_error(response, 429, "queue_full", "--max-queue")
    assert.equal("1", response.headers["retry-after"])

    clients[1]:close()
    traffic.wait_counts(router, { queued = 1 })
    assert.equal(2, serve_next().user)
    clients[2]:close()
    traffic.wait_idle(router)
  end)

  it("gives 503 after --queue-timeout", function()
    occupy({ args = { "--queue-timeout", "100ms" } })
    traffic.assert_error(router:chat(), 503, "queue_timeout", "--queue-timeout")
    traffic.wait_counts(router, { queued = 0, inflight = 1 })
  end)

  it("never has more in flight, however many workers race", function()
    local inflight, most = 0, 0
    engine = e2e.mock({
      handler = function(call)
        inflight = inflight + 1
        most = math.max(most, inflight)
        e2e.sleep(0.001)
        inflight = inflight - 1
        call:answer()
      end,
    })
    router = start({ { engine, "capacity: 3" } }, { workers = 4 })
    e2e.parallel(24, function()
      local client = router:connect()
      for _ = 1, 8 do
        assert.equal(200, client:chat().status)
      end
    end)
    assert.equal(3, most)
    traffic.wait_idle(router)
  end)
end)
