-- What the router connects to by itself, when no descriptor can be had.
local Publisher = require("support.publisher")
local batches = require("support.batches")
local e2e = require("support")
local exhaustion = require("support.exhaustion")
local kubernetes = require("support.kubernetes")
local precise = require("support.precise")
local redis = require("support.redis")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local CAUSE = "too many open files"

-- Connections to both ports, which the router has accepted.
local function keep_connections(router)
  local kept, admin = router:connect(), router.admin:connect()
  kept:get("/health")
  admin:get("/admin/backends")
  return kept, admin
end

describe("without descriptors", function()
  it("a name that was never looked up is no engine's fault, and resolves afterwards", function()
    local engine = e2e.mock()
    local args = { "--service-discovery=none", "--health-check-interval=0.05" }
    local router = exhaustion.router({ args = args })
    local kept, admin = keep_connections(router)
    local shortage = exhaustion.take_all_descriptors(router)
    local backend = { url = "http://localhost:" .. engine.port, model = "m" }
    assert.is_true(admin:post("/admin/backends", backend).status < 300)
    router:wait_for_log("the router has " .. CAUSE)
    exhaustion.assert_overloaded(kept:chat(), CAUSE)
    exhaustion.assert_calm(router)
    shortage:close()
    assert.equal(200, kept:chat().status)
    router:wait_for_log("/metrics can be read again")
    assert.same({}, router:log_lines(" is down"))
  end)

  it("a script's first call of perigee.http is told why it fails, and works afterwards", function()
    local service = e2e.mock()
    local code = [[local reply, problem = perigee.http(req:get("url"))
      return reply and reply.status or problem]]
    local scripts = e2e.directory({ ["p.lua"] = scripted.source(scripted.answering(code)) })
    local router = exhaustion.router({ backends = { e2e.mock() }, scripts = scripts })
    local kept = keep_connections(router)
    local urls = { service.url .. "/health", ("http://localhost:%d/health"):format(service.port) }
    local shortage = exhaustion.take_all_descriptors(router)
    for _, url in ipairs(urls) do
      traffic.assert_contains(scripted.value(kept, { url = url }), CAUSE)
    end
    shortage:close()
    for _, url in ipairs(urls) do
      assert.equal(200, scripted.value(kept, { url = url }))
    end
  end)

  it("a stream that breaks ends in a visible error, and no engine is ejected", function()
    local a, b = unpack(e2e.mocks(2, { owned_by = "vllm" }))
    local scripts = e2e.directory({ ["first.lua"] = scripted.pick(1) })
    local router = exhaustion.router({ backends = { a, b }, scripts = scripts, policy = "first" })
    local stream = exhaustion.open_stream(router, a)
    local shortage = exhaustion.take_all_descriptors(router)
    stream.call:reset()
    traffic.assert_error_event(stream.response, "backend_reset")
    shortage:close()
    traffic.wait_idle(router)
    assert.same({}, router:log_lines(" is down"))
  end)

  it("a batch that is created waits, and then runs whole", function()
    local router = batches.router(exhaustion.capped({ backends = { e2e.mock() } }))
    local file, kept = batches.upload(router, batches.input(20)), keep_connections(router)
    local shortage = exhaustion.take_all_descriptors(router)
    local id = batches.create(kept, file)
    batches.await(kept, id, function(batch)
      return batch.errors ~= e2e.null
    end)
    exhaustion.assert_calm(router)
    shortage:close()
    local batch = batches.await(router, id)
    assert.same({ "completed", 20, 20, 0 }, batches.counts(batch))
    batches.results(router, batch)
  end)

  -- ZeroMQ ends the process if it runs out while it starts its threads.
  for _, spare in ipairs({ 0, 3, 5, 6 }) do
    it(
      ("but %d, the first backend with KV events is subscribed to afterwards"):format(spare),
      function()
        local engine, publisher = e2e.mock(), Publisher.new()
        local router = exhaustion.router({ args = { "--service-discovery=none", "--precise" } })
        local _, admin = keep_connections(router)
        local shortage = exhaustion.take_all_descriptors(router, spare)
        local backend = precise.backend(engine, publisher)
        backend.model = "m"
        assert.is_true(admin:post("/admin/backends", backend).status < 300)
        exhaustion.assert_calm(router)
        shortage:close()
        publisher:wait_for_subscriptions(1)
        precise.wait_for(router, engine, { state = "no_events" })
      end
    )
  end

  it("Redis is lost, and found again afterwards", function()
    local server, engine = redis.new():start(), e2e.mock()
    local function replica()
      return exhaustion.router({ backends = { engine }, args = { "--redis-url", server.url } })
    end
    local router, other = replica(), replica()
    redis.wait_together(router, other)
    local shortage = exhaustion.take_all_descriptors(router)
    server:cli("client", "kill", "type", "normal")
    server:cli("client", "kill", "type", "pubsub")
    e2e.wait("the other to be alone", function()
      return #redis.state(other).peers == 0
    end)
    exhaustion.assert_calm(router)
    shortage:close()
    redis.wait_together(router, other)
  end)

  it("Kubernetes' pods stay, and a new one is seen afterwards", function()
    local cluster = kubernetes.cluster()
    cluster:engine("a")
    local router = cluster:router({})
    local kept = keep_connections(router)
    assert.equal(200, kept:chat().status)
    local watch = cluster:take_watch()
    local shortage = exhaustion.take_all_descriptors(router)
    watch:reset()
    router:wait_for_log("the router has " .. CAUSE)
    exhaustion.assert_calm(router)
    assert.equal(200, kept:chat().status)
    local added = cluster:engine("b")
    shortage:close()
    cluster:emit("ADDED", added.pod)
    kubernetes.expect(router, "a b")
  end)
end)
