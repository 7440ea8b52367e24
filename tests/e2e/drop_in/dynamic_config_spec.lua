local e2e = require("support")
local kubernetes = require("support.kubernetes")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local function start(name, content, args)
  local directory = e2e.directory({ [name] = content })
  local flag = "--dynamic-config-" .. name:match("%w+$")
  local router = e2e.router({
    admin = true,
    args = { flag, directory:file(name), "--debug-headers", unpack(args or {}) },
  })
  -- Returns the line that says what came of it.
  local function change(new)
    local mark = router:log_mark()
    if new then
      directory:save(name, new)
    else
      directory:remove(name)
    end
    return router:wait_for_log("dynamic config: ", mark)
  end
  return router, change
end

describe("the dynamic configuration", function()
  it("wins over the flags, leaves the rest of them, and does not disturb a stream", function()
    local a, b = unpack(e2e.mocks(2))
    a.handler = e2e.stall
    local template = [[{"service_discovery": "static", "routing_logic": "%s", "k8s_port": null,
      "static_backends": "%s", "static_models": "m", "set": "session.key=hunter2"}]]
    local router, change = start(
      "c.json",
      template:format("roundrobin", a.url),
      { "--static-backends", b.url, "--static-aliases", "alias:m", "--engine-api-key", "hunter2" }
    )
    local client = router:begin_chat({ stream = true })
    local call = a:next_call()
    call:begin_stream()
    call:token("One")
    local stream = client:response()

    assert.matches("applied", change(template:format("least_loaded", b.url)))
    local response = router:chat({ model = "alias" })
    assert.equal("Hello from b", response:text())
    assert.equal("least_loaded", response.headers["x-perigee-policy"])
    assert.same({
      service_discovery = "static",
      routing_logic = "least_loaded",
      static_backends = b.url,
      static_models = "m",
      static_aliases = "alias:m",
    }, router:get("/health").json.dynamic_config)

    call:token(" two")
    call:finish()
    assert.equal("One two", stream:text())

    router:reload(function()
      router:signal("sighup")
    end)
    assert.equal("least_loaded", router:chat().headers["x-perigee-policy"])
  end)

  it("shows no request half of a change", function()
    local a, b = unpack(e2e.mocks(2))
    a.models, b.models = { "old" }, { "new" }
    local template = "static_backends: %s\nstatic_aliases: {m: %s}\nrouting_logic: %s\n"
    local router, change = start("c.yaml", template:format(a.url, "old", "roundrobin"))
    local seen, is_done = {}, false
    local function ask()
      local response = router:chat()
      seen[response:text() .. " by " .. response.headers["x-perigee-policy"]] = true
    end
    ask()
    local load = e2e.spawn(function()
      e2e.parallel(4, function()
        while not is_done do
          ask()
        end
      end)
    end)
    assert.matches("applied", change(template:format(b.url, "new", "least_loaded")))
    is_done = true
    load:join()
    ask()
    local expected =
      { ["Hello from a by roundrobin"] = true, ["Hello from b by least_loaded"] = true }
    assert.same(expected, seen)
  end)

  it("reads a mapping of models with a BOM, CRLF and comments", function()
    local a, b = unpack(e2e.mocks(2))
    local template = "\239\187\191# the fleet\r\nstatic_models:\r\n  m:\r\n    static_backends:\r\n"
      .. "      - %s # a GPU\r\n    static_model_type: chat\r\n"
    local router, change = start("c.yaml", template:format(a.url))
    assert.equal("a", scripted.served_by(router))
    assert.matches("applied", change(template:format(b.url)))
    assert.equal("bbbb", scripted.sequence(router, 4))
    assert.equal(1, #router:log_lines("is live"))
  end)

  it("keeps the fleet if Kubernetes does not give the one that is to replace it", function()
    local cluster, a = kubernetes.cluster(), e2e.mock({ name = "a" })
    cluster:engine("p")
    local args = { "--kubeconfig", cluster.files:file("config"), "--k8s-port", cluster.port }
    local router, change = start("c.yaml", "static_backends: " .. a.url, args)
    for _, status in ipairs({ 403, 503 }) do
      cluster.refusals.list = status
      assert.matches(
        "nothing was changed.*status " .. status,
        change("service_discovery: k8s #" .. status)
      )
      assert.equal("a", scripted.served_by(router))
    end
    cluster.refusals.list = nil
    assert.matches("applied", change("service_discovery: k8s"))

    cluster:watch()
    cluster.refusals.list = 400
    local line = change("service_discovery: k8s\nk8s_label_selector: a in (")
    assert.matches("nothing was changed.*status 400", line)
    cluster:emit("ADDED", cluster:engine("q").pod)
    e2e.wait("the old selection to be followed still", function()
      return scripted.served_by(router) == "q"
    end)
  end)

  it("gives new role labels to later backends, also after a change of policy", function()
    local a, b = unpack(e2e.mocks(2))
    local first = "static_backends: " .. a.url .. "\nrouting_logic: "
    local router, change = start("c.yaml", first .. "roundrobin")
    assert.matches("applied", change(first .. "least_loaded"))
    assert.matches("applied", change(first .. "least_loaded\nprefill_model_labels: early"))
    router.admin:post("/admin/backends", { url = b.url, labels = { model = "early" } })
    assert.equal("prefill", router.admin:get("/admin/backends").json.backends[2].role)
  end)

  for setting, expected in pairs({
    ["routing_logic: nonesuch"] = 'c.yaml:2: routing_logic: there is no policy "nonesuch"',
    ["set: adaptive.reuse=lots"] = "c.yaml:2: set: adaptive.reuse: ",
    ["script_dir: nowhere"] = "c.yaml:2: script_dir: ",
    ["record_trace: nowhere/trace"] = "c.yaml:2: record_trace ",
  }) do
    it("is named at the start, as --config is, if it has " .. setting, function()
      local home = e2e.directory({ ["c.yaml"] = "service_discovery: none\n" .. setting })
      for _, flag in ipairs({ "--dynamic-config-yaml", "--config" }) do
        local done = e2e.run(
          { "--host=127.0.0.1", "--port=0", flag, "c.yaml" },
          { cwd = home.path }
        )
        assert.equal(1, done.status)
        traffic.assert_contains(done.stderr, expected)
      end
    end)
  end

  it("is named by perigee check too", function()
    local home = e2e.directory({ ["c.yaml"] = "routing_logic: nonesuch" })
    local done = e2e.run({ "check", ".", "--dynamic-config-yaml", "c.yaml" }, { cwd = home.path })
    traffic.assert_contains(done.stderr, "c.yaml:1: routing_logic: there is no policy")
  end)

  it("changes nothing if any part cannot be applied, and says which", function()
    local a, b = unpack(e2e.mocks(2))
    local router, change = start("c.yaml", "static_backends: " .. a.url)
    local moved = "static_backends: " .. b.url .. "\n"
    for _, case in ipairs({
      { moved .. "routing_logic: nonesuch", "c.yaml:2: routing_logic: there is no policy" },
      { moved .. "max_queue: 5", "c.yaml:2: max_queue: cannot change while the router runs" },
      { moved .. "routing_logic: kvaware", "c.yaml:2: routing_logic: precise: cannot change" },
      { moved .. "callbacks: a.b", "c.yaml:2: callbacks: Python callbacks cannot run" },
      { moved .. "static_models: [m", "c.yaml:" },
      { nil, "cannot read" },
    }) do
      local line = change(case[1])
      traffic.assert_contains(line, "nothing was changed")
      traffic.assert_contains(line, case[2])
      assert.equal("aaaa", scripted.sequence(router, 4))
      assert.equal(a.url, router:get("/health").json.dynamic_config.static_backends)
    end
    assert.matches("applied", change(moved))
    assert.equal("bbbb", scripted.sequence(router, 4))
    local page = samples.scrape(router)
    assert.equal(1, page:sum("perigee_config_reloads_total", { result = "ok" }))
    assert.equal(6, page:sum("perigee_config_reloads_total", { result = "failed" }))
  end)
end)
