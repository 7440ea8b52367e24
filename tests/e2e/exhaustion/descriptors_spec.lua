local cache = require("support.cache")
local e2e = require("support")
local engines = require("support.engines")
local exhaustion = require("support.exhaustion")
local files = require("support.files")
local health = require("support.health")
local samples = require("support.samples")
local scripted = require("support.scripted")
local stores = require("support.store")
local tls = require("support.tls")
local traffic = require("support.traffic")

local CAUSE = "too many open files"
local LIMIT = 128

local function assert_none_ejected(router)
  assert.is_nil(samples.scrape(router):sum("perigee_backend_ejections_total"))
  assert.same({}, router:log_lines(" is down"))
end

local function wait_until_served(router, fields)
  e2e.eventually(function()
    assert.equal(200, router:chat(fields).status)
  end)
end

-- Connections that have had an answer and are kept alive, until one is not.
local function fill(router, connect)
  local kept = {}
  for i = 1, LIMIT do
    local connection = connect and connect(router) or router:connect()
    if connection:get("/health").headers.connection == "close" then
      connection:close()
      return kept
    end
    kept[i] = connection
  end
  error("every client was let in")
end

describe("when clients have taken their share of the descriptors", function()
  local function start(options)
    options.nofile = LIMIT
    return exhaustion.router(options)
  end

  for _, workers in ipairs({ 1, 2 }) do
    it(("a newcomer gets 503, and all else goes on, with %d workers"):format(workers), function()
      local engine, scripts = e2e.mock(), e2e.directory()
      local router = start({ backends = { engine }, scripts = scripts, workers = workers })
      local stream = exhaustion.open_stream(router, engine)
      local kept = fill(router)
      assert.is_true(#kept > LIMIT / 2)

      e2e.eventually(function() -- a look at the scripts holds a descriptor for a moment
        kept[#kept + 1] = router:begin_chat()
        exhaustion.assert_overloaded(kept[#kept]:response(), CAUSE)
      end)
      kept[#kept]:close()
      assert.equal(200, kept[1]:chat().status)
      stream:assert_flows()
      e2e.eventually(function()
        local labels = { code = "overloaded" }
        assert.is_true(samples.scrape(router):sum("perigee_http_refusals_total", labels) >= 1)
      end)
      scripts:save("p.lua", "return { on_finish = function() end }")
      assert.equal(200, router.admin:post("/admin/reload", "").status)
      exhaustion.assert_calm(router)
      router:wait_for_log("cannot accept connections: " .. CAUSE)

      exhaustion.disperse(kept)
      wait_until_served(router)
      stream:assert_ends_whole()
      assert_none_ejected(router)
    end)
  end

  it("a TLS client gets its 503 inside TLS", function()
    local certificate = tls.certificate("IP:127.0.0.1")
    local args = { "--tls-cert-file", certificate.file, "--tls-key-file", certificate.key }
    local router = start({ backends = { e2e.mock() }, args = args })
    local kept = fill(router, tls.connect)
    e2e.eventually(function()
      exhaustion.assert_overloaded(tls.connect(router):chat(), CAUSE)
    end)
    assert.equal(200, kept[1]:chat().status)
  end)

  it("each of a burst that is three times the limit gets an answer", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = start({ backends = { engine }, workers = 2 })
    local refused, count = 0, 3 * LIMIT
    e2e.spawn(function()
      e2e.wait("the others to be refused", function()
        return refused + #engine.calls == count
      end)
      for _, call in ipairs(engine.calls) do
        call:answer()
      end
    end)
    e2e.parallel(count, function()
      local response = router:chat()
      if response.status ~= 200 then
        exhaustion.assert_overloaded(response, CAUSE)
        refused = refused + 1
      end
    end)
    assert.is_true(refused >= count - LIMIT and #engine.calls > 0)
    traffic.wait_idle(router)
    assert_none_ejected(router)
  end)

  it("silent newcomers are sent away, and cannot lock the admin port", function()
    local router = start({ backends = { e2e.mock() } })
    local kept, silent = fill(router), exhaustion.crowd(router, 40)
    exhaustion.assert_calm(router)
    assert.equal(200, router.admin:get("/admin/backends").status)
    assert.equal(200, kept[1]:chat().status)
    exhaustion.assert_overloaded(silent[3]:response(), CAUSE)
  end)

  it("idle connections to one engine make room for those to another", function()
    local a, b = e2e.mock({ models = { "a" } }), e2e.mock({ models = { "b" } })
    local router = start({ backends = { a, b } })
    local clients = exhaustion.crowd(router, 40)
    for _, engine in ipairs({ a, b }) do
      engine.handler = e2e.stall
      for _, client in ipairs(clients) do
        client:begin_chat({ model = engine.models[1] })
        engine:next_call()
      end
      for i, client in ipairs(clients) do
        engine.calls[i]:answer()
        assert.equal(200, client:response():finish().status)
      end
    end
    assert.is_true(a:open_connections() < 40)
    assert.is_true(#fill(router) >= 30)
  end)

  it("a stream whose engine dies is resumed, while new legs get 503", function()
    local a, b = unpack(e2e.mocks(2, { owned_by = "vllm" }))
    local policy = "return { route = function(_, backends) return backends[1] end }"
    local scripts = e2e.directory({ ["first.lua"] = policy })
    local router = start({ backends = { a, b }, scripts = scripts, policy = "first" })
    local stream = exhaustion.open_stream(router, a)
    a.handler = e2e.stall
    local refusal
    for _, client in ipairs(fill(router)) do
      local calls = #a.calls
      client:begin_chat()
      e2e.wait("a leg or a refusal", function()
        return #a.calls > calls or #client.input > 0
      end)
      refusal = #a.calls == calls and client:response() or refusal
    end
    exhaustion.assert_overloaded(refusal, CAUSE)

    stream.call:reset()
    assert.matches("Hello from b$", stream.response:text())
    assert_none_ejected(router)
  end)
end)

describe("when no descriptor can be had at all", function()
  it("a newcomer waits, a request gets 503, and a stream goes on", function()
    local engine = e2e.mock()
    local router = exhaustion.router({ backends = { engine } })
    local stream, kept = exhaustion.open_stream(router, engine), router:connect()
    kept:get("/health")

    local shortage = exhaustion.take_all_descriptors(router)
    local newcomer = router:begin_chat()
    router:wait_for_log("cannot accept connections: " .. CAUSE)
    exhaustion.assert_overloaded(kept:chat(), CAUSE)
    assert.equal(200, kept:get("/metrics").status)
    stream:assert_flows()
    exhaustion.assert_calm(router)

    shortage:close()
    assert.equal(200, newcomer:response().status)
    stream:assert_ends_whole()
    assert_none_ejected(router)
  end)

  for _, host in ipairs({ "127.0.0.1", "localhost" }) do
    it("checks and scrapes blame no engine, at " .. host, function()
      local engine = e2e.mock({ metrics = engines.vllm({ num_requests_running = 7 }) })
      local url = ("http://%s:%d"):format(host, engine.port)
      local router = exhaustion.router({
        backends = { url },
        args = {
          "--static-models=m",
          "--static-model-types=chat",
          "--static-backend-health-checks",
          "--static-backend-health-check-interval=0.05",
          "--health-check-interval=0.05",
          "--health-check-failures=1",
          "--engine-stats-interval=0.05",
        },
      })
      local kept, admin = router:connect(), router.admin:connect()
      kept:get("/health")
      admin:get("/admin/backends")
      engines.wait_for(router, url, "running", 7)
      -- From each answer on, the router needs a new connection.
      local shortage = exhaustion.take_all_descriptors(router)
      local mark = router:log_mark()
      local function answer_and_close(call)
        call:reply(200, call.method == "POST" and "{}" or "", { Connection = "close" })
      end
      engine.on_probe, engine.handler = answer_and_close, answer_and_close
      router:wait_for_log("no engine figures: the router has " .. CAUSE, mark)
      exhaustion.assert_calm(router)
      exhaustion.assert_overloaded(kept:chat(), CAUSE)
      assert.is_true(admin:get("/admin/backends").json.backends[1].healthy)
      assert.equal("m", kept:get("/v1/models").json.data[1].id)

      engine.on_probe = nil
      shortage:close()
      assert.equal(200, kept:chat().status)
      engines.wait_for(router, url, "running", 7)
      assert.same({}, router:log_lines("failed its check"))
      assert_none_ejected(router)

      engine:stop()
      health.wait_for(router, url, "down")
    end)
  end

  it("the scripts stay as they are, and a change counts once it can be read", function()
    local counter = "local n = 0 " .. scripted.answering("n = n + 1 return n")
    local scripts = e2e.directory({ ["p.lua"] = counter })
    local router = exhaustion.router({ backends = { e2e.mock() }, scripts = scripts })
    local kept, admin = router:connect(), router.admin:connect()
    assert.equal(1, scripted.value(kept))
    admin:get("/admin/scripts")

    local shortage = exhaustion.take_all_descriptors(router)
    e2e.sleep(0.8) -- longer than a directory that is gone has to come back
    assert.equal(2, scripted.value(kept))
    shortage:close()
    e2e.sleep(0.4)
    assert.equal(3, scripted.value(kept))
    assert.same({}, router:log_lines("reload failed"))

    shortage = exhaustion.take_all_descriptors(router)
    scripts:save("p.lua", scripted.answering("return 'new'"))
    local refusal = admin:post("/admin/reload", "")
    assert.equal(422, refusal.status)
    traffic.assert_contains(refusal.body, CAUSE)
    assert.equal(4, scripted.value(kept))
    shortage:close()
    e2e.eventually(function()
      assert.equal("new", scripted.value(kept))
    end)
  end)

  it("the keys and the dynamic file stay too, and their changes are not lost", function()
    local a, b = unpack(e2e.mocks(2))
    local template = '{"static_backends": "%s", "static_models": "m"}'
    local home = e2e.directory({ keys = "old-key\n", ["c.json"] = template:format(a.url) })
    local router = exhaustion.router({
      args = { "--api-key-file", home:file("keys"), "--dynamic-config-json", home:file("c.json") },
    })
    local kept = router:connect()
    local function ask(key)
      return kept:chat({}, { Authorization = "Bearer " .. key })
    end
    assert.equal("Hello from a", ask("old-key"):text())

    local shortage = exhaustion.take_all_descriptors(router)
    home:save("keys", "old-key\nnew-key\n")
    home:save("c.json", template:format(b.url))
    e2e.sleep(0.8)
    assert.equal(200, kept:get("/v1/models", { Authorization = "Bearer old-key" }).status)
    shortage:close()
    router:wait_for_log("keys: 2 loaded")
    e2e.eventually(function()
      assert.equal("Hello from b", ask("new-key"):text())
    end)
    assert.same({}, router:log_lines("nothing"))
  end)

  it("a store keeps its entries, and takes more", function()
    local directory = e2e.directory()
    local store = stores.start(exhaustion.capped({ dir = directory.path }))
    local router = store.router
    store.router = router:connect()
    assert.is_true((store:set("before", "1")))
    local shortage = exhaustion.take_all_descriptors(router)
    assert.is_true((store:set("during", "2")))
    assert.equal("1", (store:get("before")))
    shortage:close()
    router:close()
    assert.equal("2", (stores.start({ dir = directory.path }):get("during")))
  end)

  it("the cache still answers what it has", function()
    local router = cache.start()
    local kept = router:connect()
    cache.fill(kept, "Hello")
    exhaustion.take_all_descriptors(router)
    assert.equal("exact", cache.ask(kept, "Hello"))
  end)

  it("files can be neither stored nor read, and none is lost", function()
    local directory = e2e.directory()
    local router = files.router(directory, exhaustion.capped({}))
    local kept = exhaustion.crowd(router, 3)
    local file = files.upload(kept[3], "kept")
    local path = ("/v1/files/%s/content"):format(file.id)

    local shortage = exhaustion.take_all_descriptors(router)
    for i, size in ipairs({ 1, traffic.MIB }) do
      local response = kept[i]:post("/v1/files", files.form(("x"):rep(size)), files.FORM)
      exhaustion.assert_overloaded(response, "oo many open files")
    end
    exhaustion.assert_overloaded(kept[3]:get(path), "oo many open files")
    shortage:close()
    assert.equal("kept", router:get(path).body)
    files.upload(router, "more")
    assert.equal(2, #files.on_disk(directory))
  end)
end)
