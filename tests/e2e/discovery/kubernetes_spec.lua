-- Discovery against a stand-in API server. tests/real/test_kubernetes.py has a real one.
local e2e = require("support")
local kubernetes = require("support.kubernetes")
local tls = require("support.tls")

local expect = kubernetes.expect

local function answer_of(router, body)
  return router:chat(body).json.choices[1].message.content
end

describe("Kubernetes discovery", function()
  local cluster
  before_each(function()
    cluster = kubernetes.cluster()
  end)

  it("serves every page's ready pods from the first request on, with models and labels", function()
    cluster:engine("a", { models = { "m", "lora" }, labels = { ["app.io/zone"] = "east" } })
    cluster:engine("b", { host = "::1", labels = { ["app.io/zone"] = "west" } })
    cluster:engine("c").pod.status.containerStatuses[2] = { ready = false }
    cluster:engine("d").pod.status.conditions = { { type = "Ready", status = "False" } }
    cluster:engine("e").pod.status.phase = "Failed"
    cluster:engine("f").pod.status = e2e.null
    cluster:engine("g", { models = { "last" } })
    local selector = "app in (a, b),tier!=x&y"
    local router = cluster:router({
      args = { "--k8s-namespace", "prod", "--k8s-label-selector", selector },
      policy = "zone",
      scripts = e2e.directory({
        ["zone.lua"] = [[return { route = function(req, backends)
          for _, backend in ipairs(backends) do
            if backend.labels["app.io/zone"] == "west" then return backend end
          end
          return backends[1]
        end }]],
      }),
    })
    assert.equal("Hello from b", answer_of(router))
    assert.equal("Hello from a", answer_of(router, { model = "lora" }))
    assert.equal("Hello from g", answer_of(router, { model = "last" }))
    expect(router, "a b g")
    assert.equal(4, #cluster.asked.list)
    for _, call in ipairs({ cluster.asked.list[4], cluster:watch() }) do
      assert.equal("/api/v1/namespaces/prod/pods", call.path)
      assert.equal(selector, call.parameters.labelSelector)
    end
  end)

  it("gives a terminating pod no new request, and lets its stream end", function()
    local old = cluster:engine("old", { handler = e2e.stall })
    local router = cluster:router()
    local client = router:begin_chat({ stream = true })
    local call = old:next_call()
    call:begin_stream()
    call:token("one")
    cluster:emit("ADDED", cluster:engine("new").pod)
    old.pod.metadata.deletionTimestamp = "2026-01-01T00:00:00Z"
    cluster:emit("MODIFIED", old.pod)
    expect(router, "new")
    assert.equal("Hello from new", answer_of(router))
    cluster:emit("DELETED", old.pod)
    call:token(" two")
    call:finish()
    assert.equal("one two", client:response():text())
  end)

  it("moves the requests of a pod that is gone and answers nothing", function()
    local lost = cluster:engine("lost", { handler = e2e.stall })
    local router =
      cluster:router({ args = { "--health-check-interval=0.05", "--health-check-timeout=0.2" } })
    local client = router:begin_chat()
    lost:next_call()
    cluster:emit("ADDED", cluster:engine("spare").pod)
    expect(router, "lost spare")
    cluster:emit("DELETED", lost.pod)
    expect(router, "spare")
    lost.on_probe = e2e.stall
    assert.equal("Hello from spare", client:response():text())
  end)

  it("serves a queued request on a pod that comes", function()
    local busy = cluster:engine("busy", { handler = e2e.stall })
    local router = cluster:router({ args = { "--backend-capacity=1" } })
    router:begin_chat()
    busy:next_call()
    local client = router:begin_chat()
    require("support.traffic").wait_counts(router, { queued = 1 })
    cluster:emit("ADDED", cluster:engine("spare").pod)
    assert.equal("Hello from spare", client:response():text())
  end)

  it("does not lend a pod's models to the next at its address", function()
    local engine = cluster:engine("a")
    local router = cluster:router()
    engine.on_probe, engine.pod.metadata.uid = e2e.stall, "another"
    cluster:emit("MODIFIED", engine.pod)
    expect(router, "")
  end)

  it("goes on from a bookmark without a list, and reads an event that comes in pieces", function()
    local router = cluster:router({ args = { "--k8s-watcher-timeout-seconds", "7" } })
    cluster:emit("BOOKMARK", { metadata = {} })
    cluster:take_watch():end_stream()
    local watch = cluster:watch()
    assert.same({ "2", "7" }, { watch.parameters.resourceVersion, watch.parameters.timeoutSeconds })
    local event =
      require("support.http").encode({ type = "ADDED", object = cluster:engine("a").pod })
    watch:chunk(event:sub(1, 30))
    expect(router, "")
    watch:chunk(event:sub(31) .. "\n")
    expect(router, "a")
    assert.equal(1, #cluster.asked.list)
  end)

  for name, spoil in pairs({
    ["a 410 event"] = function(watch)
      watch:chunk('{"type":"ERROR","object":{"kind":"Status","code":410}}\n')
    end,
    ["a 410 answer"] = function(watch)
      cluster.refusals.watch = 410
      watch:end_stream()
    end,
    ["a cut connection"] = function(watch)
      watch:reset()
    end,
    ["an event that is not JSON"] = function(watch)
      watch:chunk("<html>\n")
    end,
    ["half an event"] = function(watch)
      watch:chunk('{"type":"DELE')
      watch:end_stream()
    end,
  }) do
    it("lists again after " .. name, function()
      cluster:engine("gone")
      local router = cluster:router()
      local watch = cluster:take_watch()
      cluster.objects.pods.gone = nil
      cluster:engine("came")
      spoil(watch)
      expect(router, "came")
    end)
  end

  it("keeps its fleet through an outage, and comes back with a rotated token", function()
    cluster:engine("a")
    local router = cluster:router()
    cluster:take_watch()
    cluster.server:stop()
    router:wait_for_log("cannot list pods in namespace default, so the backends stay")
    assert.equal("Hello from a", answer_of(router))
    assert.equal(200, router:get("/health").status)

    cluster.token = "second-secret"
    cluster.server:start()
    router:wait_for_log("does not accept the router's token")
    expect(router, "a")
    cluster:engine("b")
    cluster.files:save("token", cluster.token)
    expect(router, "a b")
    router:wait_for_log("can list pods in namespace default again")
    assert.not_matches("secret", router.stderr)
  end)

  it("says once what the Role lacks, and stays healthy", function()
    cluster.refusals.list = 403
    local router = cluster:router()
    e2e.wait("another try", function()
      return cluster.asked.list[3]
    end)
    assert.equal(
      1,
      select(2, router.stderr:gsub("Role in namespace default that allows list on pods", ""))
    )
    assert.equal(200, router:get("/health").status)
    assert.equal(503, router:chat().status)
  end)

  it(
    "takes roles from labels, leaves out a pod with a wrong one, and then counts stages",
    function()
      cluster:engine("a")
      local router = cluster:router({ args = { "--role-label", "role" } })
      assert.equal(404, router:get("/prometheus/metrics").status)
      cluster:emit("ADDED", cluster:engine("b", { labels = { role = "decoder" } }).pod)
      cluster:emit("ADDED", cluster:engine("c", { labels = { role = "encode" } }).pod)
      expect(router, "a c")
      router:wait_for_log("b is left out: label role must be one of")
      assert.equal("encode", router.admin:get("/admin/backends").json.backends[2].role)
      assert.equal("Hello from a", answer_of(router))
      assert.matches("\ntotal_requests_total 1", router:get("/prometheus/metrics").body)
    end
  )

  it("leaves a pod alone while its engine, or else its label, says that it sleeps", function()
    local is_sleeping = true
    local function handler(call)
      if call.path == "/is_sleeping" then
        return call:reply(200, { is_sleeping = is_sleeping })
      end
      is_sleeping = call.path == "/sleep"
      return call.path:find("^/v1/") and call:answer() or call:reply(200)
    end
    local asked = cluster:engine("asked", { flag = "--enable-sleep-mode", handler = handler })
    local marked = cluster:engine("marked", { labels = { sleeping = "true" } })
    local router = cluster:router()
    local function expect_health(...)
      local expected = { ... }
      e2e.eventually(function()
        local backends = router.admin:get("/admin/backends").json.backends
        assert.same(expected, { backends[1].health, backends[2].health })
      end)
    end
    assert.equal(503, router:chat().status)
    expect_health("asleep", "asleep")
    marked.pod.metadata.labels = nil
    cluster:emit("MODIFIED", marked.pod)
    expect_health("asleep", "up")
    assert.equal("Hello from marked", answer_of(router))

    local id = router:get("/engines").json[1].engine_id
    for i, step in ipairs({ { "/wake_up", e2e.null, "up" }, { "/sleep", "true", "asleep" } }) do
      assert.equal(200, router:post(step[1] .. "?id=" .. id, "").status)
      local patch = e2e.wait("a patch", function()
        return cluster.asked.patch[i]
      end)
      assert.equal("/api/v1/namespaces/default/pods/asked", patch.path)
      assert.same({ metadata = { labels = { sleeping = step[2] } } }, patch.json)
      expect_health(step[3], "up")
    end
    is_sleeping = false -- by another router
    asked.pod.metadata.labels = { sleeping = "true" }
    cluster:emit("MODIFIED", asked.pod)
    expect_health("up", "up")
  end)

  it("reads models and adapters with VLLM_API_KEY", function()
    local engine = cluster:engine("a")
    local env = {
      KUBECONFIG = cluster.files:file("config"),
      KUBERNETES_SERVICE_HOST = "",
      VLLM_API_KEY = "k",
    }
    expect(cluster:router({ env = env }), "a")
    assert.same(
      { "/v1/models", "Bearer k" },
      { engine.probes[1].path, engine.probes[1].headers.authorization }
    )
  end)

  it("fails /health once it has crashed, and still serves", function()
    cluster:engine("a")
    cluster.files:write(
      "faulty.lua",
      ([[
      local objects = require("perigee.kubernetes.objects")
      local digest = objects.pods
      function objects.pods(pod)
        return assert(pod.metadata.name ~= "b", "a planted fault") and digest(pod)
      end
      require("perigee.commands.serve").main({ "--host=127.0.0.1", "--port=0", "--workers=1",
        "--service-discovery=k8s", "--kubeconfig=config", "--k8s-port=%d" })
    ]]):format(cluster.port)
    )
    local router = e2e.process({ e2e.binary, "lua", "faulty.lua" }, { cwd = cluster.files.path })
    router:set_address(
      "127.0.0.1",
      tonumber(router:wait_for_log("listening on"):match("1:(%d+) with"))
    )
    assert.equal(200, router:get("/health").status)
    cluster:emit("ADDED", cluster:engine("b").pod)
    e2e.eventually(function()
      local health = router:get("/health")
      assert.same(
        { 503, "Service discovery module is down." },
        { health.status, health.json.status }
      )
    end)
    assert.equal("Hello from a", answer_of(router))
    router:wait_for_log("a planted fault")
    router:kill()
    local faults
    router.stderr, faults = router.stderr:gsub("internal error: [^\n]*a planted fault", "")
    assert.equal(1, faults) -- any other still fails the test
  end)

  it("follows Services that have a ready address", function()
    cluster:engine("behind", { host = "127.0.0.1" })
    local metadata = { name = "localhost" }
    cluster.objects.services.localhost =
      { metadata = metadata, spec = { selector = { model = "big" } } }
    cluster.objects.endpoints.localhost =
      { metadata = metadata, subsets = { { notReadyAddresses = { {} } } } }
    local router = cluster:router({ args = { "--k8s-service-discovery-type", "service-name" } })
    expect(router, "")
    cluster:emit(
      "MODIFIED",
      { metadata = metadata, subsets = { { addresses = { {} } } } },
      "endpoints"
    )
    expect(router, "localhost")
    local backend = router.admin:get("/admin/backends").json.backends[1]
    assert.same(
      { "http://localhost:" .. cluster.port, "big" },
      { backend.url, backend.labels.model }
    )
    assert.equal("Hello from behind", answer_of(router))
    cluster:emit("DELETED", { metadata = metadata }, "services")
    expect(router, "")
  end)

  it("trusts only its account's authority, in a pod", function()
    local authority = tls.certificate()
    local front = tls.front(cluster.server, tls.certificate("IP:127.0.0.1", authority))
    cluster:engine("a")
    cluster.files:write("namespace", "default")
    cluster.files:link("ca.crt", tls.certificate().file)
    local router = cluster:router({
      args = { "--k8s-service-account-dir", cluster.files.path },
      env = {
        KUBERNETES_SERVICE_HOST = "127.0.0.1",
        KUBERNETES_SERVICE_PORT = tostring(front.port),
        SSL_CERT_FILE = authority.file,
      },
    })
    assert.matches("cannot list pods.*certificate", router.stderr)
    assert.same({}, cluster.asked.list)
    cluster.files:link("ca.crt", authority.file)
    expect(router, "a")
  end)

  it("does not start without credentials", function()
    local env = { HOME = cluster.files.path, KUBECONFIG = "", KUBERNETES_SERVICE_HOST = "" }
    local run = e2e.run(
      { "--service-discovery", "k8s", "--host", "127.0.0.1", "--port", 0 },
      { env = env }
    )
    assert.equal(1, run.status)
    assert.matches("no credentials for Kubernetes.*%-%-kubeconfig", run.stderr)
  end)
end)
