-- Runs the commands that the docs show. excused.lua lists those that it does not.
local Checklist = require("support.docs.checklist")
local Terminal = require("support.docs.terminal")
local collector = require("support.collector")
local e2e = require("support")
local cache = require("support.cache")
local excused = require("docs.excused")
local http = require("support.http")
local logs = require("support.logs")
local pages = require("support.docs.pages")
local precise = require("support.precise")
local redis = require("support.redis")
local shell = require("support.docs.shell")
local split = require("support.split")
local timelines = require("support.timelines")
local tls = require("support.tls")
local traffic = require("support.traffic")

-- A whole sweep takes minutes.
local SHORT, ONE_SPEED = "--duration 10", "--duration 10 --speed 1"
local ONE_RUN = ONE_SPEED .. " --policy adaptive"

local function excuse_of(command)
  for _, excuse in ipairs(excused) do
    for _, call in ipairs(excuse.calls) do
      if command.call:find("^" .. call) then
        return excuse, call
      end
    end
  end
end

local runnable, commands_of, used = {}, {}, {}

describe("the docs' command", function()
  for _, block in ipairs(pages.blocks("sh")) do
    commands_of[block] = {}
    for _, command in ipairs(shell.commands(block.text)) do
      local excuse, call = excuse_of(command)
      if excuse then
        used[call] = true
        it(("%s, %s, %s"):format(block.place, command.call:match("%S+"), excuse.reason), function()
          excuse.check(shell.words(command))
        end)
      else
        table.insert(commands_of[block], command)
      end
    end
    runnable[#runnable + 1] = commands_of[block][1] and block or nil
  end
end)

local checklist = Checklist.new(runnable)

-- `test` gets a terminal with the commands of these blocks, and has to run them all.
local function typing(page, parts, promise, test)
  it(checklist:test(page, parts, promise, function(...)
    local commands = {}
    for _, block in ipairs({ ... }) do
      for _, command in ipairs(commands_of[block]) do
        commands[#commands + 1] = command
      end
    end
    test(Terminal.new(commands))
    assert.same({}, commands, "commands were not run")
  end))
end

-- Mocks, for gpu1 and gpu2.
local function gpus(terminal, options)
  local engines = e2e.mocks(2, options)
  terminal:point({ ["http://gpu1:8000"] = engines[1].url, ["http://gpu2:8000"] = engines[2].url })
  return engines
end

local function address(server)
  return "127.0.0.1:" .. server.port
end

local function save_script(terminal, page, name)
  terminal.home:write("my-scripts/" .. name .. ".lua", pages.block(page, "route = ").text)
end

describe("the commands of", function()
  typing("README.md", "gpu2:8000\n", "start a router", function(terminal)
    gpus(terminal)
    assert.matches("Hello from", terminal:start():chat():text())
  end)

  typing("README.md", "--routing-logic", "start a router on the first policy", function(terminal)
    gpus(terminal)
    save_script(terminal, "README.md", "short_first")
    local router = terminal:start()
    assert.equal("Hello from a", router:chat():text())
    assert.equal("Hello from b", router:chat(cache.asking(("long "):rep(2000))):text())
  end)

  typing("README.md", "simulate", "compare that policy with the bundled ones", function(terminal)
    save_script(terminal, "README.md", "short_first")
    assert.matches("short_first", terminal:run(ONE_SPEED))
    assert.matches("short_first.*adaptive", terminal.home:read("report.html"))
  end)

  typing("docs/access.md", "--tls-cert-file", "turn on TLS, keys and CORS", function(terminal)
    local certificate, origin = tls.certificate("IP:127.0.0.1"), "https://127.0.0.1:1"
    gpus(terminal)
    terminal.home:write("tls/tls.crt", certificate.pem)
    terminal.home:write("tls/tls.key", certificate.key_pem)
    terminal.home:write("keys.yaml", pages.block("docs/access.md", "keys:").text)
    terminal:point({ ["/etc/perigee"] = terminal.home.path, ["https://app.example.com"] = origin })
    local router = terminal:start()
    assert.equal(401, tls.connect(router):chat().status)
    local answer =
      tls.connect(router):chat(nil, { ["x-api-key"] = "sk-acme-4f1c9b27", origin = origin })
    assert.same({ 200, origin }, { answer.status, answer.headers["access-control-allow-origin"] })
  end)

  typing("docs/dashboard.md", "--admin-port", "serve the dashboard", function(terminal)
    gpus(terminal)
    assert.matches("<title>Perigee", terminal:start().admin:get("/").body)
  end)

  typing("docs/discovery.md", "curl", "add a backend and remove it", function(terminal)
    local router = e2e.router({ admin = true, args = { "--service-discovery=none" } })
    local engine = e2e.mock()
    terminal:point({ ["localhost:8002"] = address(router.admin) })
    terminal:point({ ["http://gpu3:8000"] = engine.url })
    assert.same({ "m" }, http.decode(terminal:run()).models)
    assert.same({ zone = "east" }, router.admin:get("/admin/backends").json.backends[1].labels)
    e2e.eventually(function()
      assert.equal(200, router:chat().status)
    end)
    terminal:run()
    assert.same({}, router.admin:get("/admin/backends").json.backends)
  end)

  typing("docs/flags.md", "--routing-logic", "select a policy", function(terminal)
    gpus(terminal)
    terminal.env.PERIGEE_DEBUG_HEADERS = "true"
    assert.equal("least_loaded", terminal:start():chat().headers["x-perigee-policy"])
  end)

  typing("docs/health.md", "--backend-capacity", "queue what does not fit", function(terminal)
    local engines = gpus(terminal, { handler = e2e.stall })
    terminal.env.PERIGEE_ADMIN_PORT = "0"
    local router = terminal:start()
    for _ = 1, 2 * 64 + 1 do
      router:begin_chat()
    end
    traffic.wait_counts(router, { queued = 1 })
    e2e.eventually(function()
      assert.same({ 64, 64 }, { #engines[1].calls, #engines[2].calls })
    end)
  end)

  typing("docs/health.md", "evacuate", "take a backend out and put it back", function(terminal)
    local engines = gpus(terminal)
    local router = e2e.router({ backends = engines, admin = true, policy = "roundrobin" })
    terminal:point({ ["localhost:8002"] = address(router.admin) })
    local drained = { url = engines[1].url, health = "draining", inflight = 0 }
    assert.same(drained, http.decode(terminal:run()))
    assert.same({ "Hello from b", "Hello from b" }, { router:chat():text(), router:chat():text() })
    assert.equal("warming", http.decode(terminal:run()).health)
  end)

  typing("docs/precise-mode.md", "vllm serve", "follow the engines' events", function(terminal)
    local engine = precise.engine()
    terminal.env.PERIGEE_KV_EVENTS_PORT = tostring(engine.publisher.port)
    terminal.env.PERIGEE_ADMIN_PORT = "0"
    -- Engines on one host cannot share these ports, so one plays both.
    terminal:point({
      ["http://gpu1:8000,http://gpu2:8000"] = engine.url,
      ["--kv-replay-port 5600"] = "--kv-replay-port " .. engine.publisher.replay_port,
    })
    local router = terminal:start()
    assert.equal(200, router:chat(cache.asking(("orbit "):rep(100))).status)
    precise.wait_for(router, engine, { state = "exact" })
  end)

  typing("docs/precise-mode.md", "perigee engine", "do so without a GPU", function(terminal)
    local any_ports = {}
    for _, flag in ipairs({ "--port 8000", "--kv-events-port 5557", "--kv-replay-port 5600" }) do
      any_ports[flag] = flag:gsub("%d+", "0")
    end
    local engine = terminal:point(any_ports):start()
    local function port_for(what)
      return engine:wait_for_log(what .. " KV events"):match(":(%d+)%s*$")
    end
    terminal.env.PERIGEE_KV_EVENTS_PORT = port_for("publishing")
    terminal:point({
      ["http://127.0.0.1:8000"] = engine.url,
      ["--kv-replay-port 5600"] = "--kv-replay-port " .. port_for("replaying"),
    })
    local router = terminal:start()
    local chat = cache.asking(("orbit "):rep(100), { model = "simulated", max_tokens = 1 })
    assert.equal(200, router:chat(chat).status)
    precise.wait_for(router, engine, { state = "exact" })
  end)

  typing("docs/replicas.md", "PERIGEE_REDIS_URL", "join routers through Redis", function(terminal)
    local server = redis.new({ args = { "--requirepass", "PASSWORD" } }):start()
    local url = ("redis://:PASSWORD@%s/0"):format(address(server))
    local engines = gpus(terminal)
    terminal.env.PERIGEE_ADMIN_PORT = "0"
    redis.wait_together(
      terminal:point({ ["redis://:PASSWORD@redis:6379/0"] = url }):start(),
      e2e.router({ backends = engines, admin = true, args = { "--redis-url", url } })
    )
  end)

  typing("docs/scripts.md", "perigee new", "write a policy that passes", function(terminal)
    terminal:run()
    assert.matches("ok +mine.lua %(policy%)", terminal:run())
    assert.matches("[1-9]%d* success%a* / 0 failures / 0 errors", terminal:run())
  end)

  for _, page in ipairs({ "docs/semantic-cache.md", "docs/semantic-cache-accuracy.md" }) do
    typing(page, "SemanticCache", "turn on the cache, with an embedder", function(terminal)
      gpus(terminal)
      terminal:point({ ["http://127.0.0.1:8090"] = e2e.mock({ handler = cache.embed }).url })
      terminal.env.PERIGEE_SET = "semantic_cache.embed_timeout=30"
      local router = terminal:start()
      cache.fill(router, "What is the capital of France?")
      assert.equal("semantic", cache.ask(router, "what is the capital of France"))
    end)
  end

  typing("docs/serving.md", "--static-models", "give each backend its model", function(terminal)
    gpus(terminal)
    local router = terminal:start()
    assert.equal("Hello from a", router:chat({ model = "llama" }):text())
    assert.equal("Hello from b", router:chat({ model = "qwen" }):text())
  end)

  typing("docs/simulate.md", "--html", "simulate workloads and a trace", function(terminal)
    save_script(terminal, "docs/simulate.md", "least_work")
    terminal:run(ONE_SPEED)
    assert.matches("least_work", terminal.home:read("report.html"))
    assert.equal(2, select(2, terminal:run(SHORT):gsub("%* least_work:penalty=4 ", "")))
    assert.equal(0, http.decode(terminal:run(ONE_RUN)).sweep[1].results[1].failed)
  end)

  typing("bench/traces/README.md", "xz", "replay the trace", function(terminal)
    assert.matches("\n%s*adaptive ", terminal:run(ONE_RUN))
  end)

  typing("docs/simulated-engine.md", { "--port", "curl" }, "get an answer", function(terminal)
    local engine = terminal:point({ ["--port 8000"] = "--port 0" }):start()
    local answer = http.decode(terminal:point({ ["localhost:8000"] = address(engine) }):run())
    assert.equal("stop", answer.choices[1].finish_reason)
  end)

  typing("docs/timelines.md", { "--access-log", "curl" }, "show one record", function(terminal)
    local spans = collector.new()
    gpus(terminal, { models = { "llama" } })
    local router = terminal:point({ ["otel-collector:4318"] = address(spans) }):start()
    terminal:point({
      ["localhost:8001"] = address(router),
      ["localhost:8002"] = address(router.admin),
    })
    assert.matches("Hello from", terminal:run())
    local timeline = timelines.of(router, "r1")
    assert.same(timeline, http.decode(terminal:run()))
    assert.equal("POST /v1/completions", spans.request("r1").name)
    assert.equal("ok", logs.decode(router:wait_for_log('"id":"r1"')).outcome)
  end)

  -- `hosts` are those of the prefill or the encoder, and then of the others.
  local function serves_split(terminal, protocol, roles, hosts, content)
    local fleet = split.engines(protocol, roles)
    for i, host in ipairs(hosts) do
      terminal:point({ ["http://" .. host] = fleet.engines[i].url })
    end
    terminal.env.PERIGEE_METASERVER_PORT = protocol == "layerwise" and "0"
    fleet.router = terminal:point({ ["10.0.0.5"] = "127.0.0.1" }):start()
    fleet:serves(split.chat(content or "Hello"))
    assert.equal(1, #fleet.engines[1].calls)
  end

  typing("docs/disaggregation.md", "nixl", "split a request", function(terminal)
    local roles = { "prefill", "decode", "decode" }
    serves_split(terminal, "nixl", roles, { "p1:8000", "d1:8000", "d2:8000" })
  end)

  local ENGINES, PAIR = "docs/disaggregation-engines.md", { "prefill", "decode" }
  for protocol, port in pairs({ nixl = 8000, layerwise = 8000, sglang = 30000 }) do
    typing(ENGINES, "--disaggregation " .. protocol, "split by " .. protocol, function(terminal)
      serves_split(terminal, protocol, PAIR, { "p1:" .. port, "d1:" .. port })
    end)
  end

  typing(ENGINES, "trtllm-serve", "split by trtllm", function(terminal)
    terminal:run()
    terminal:run()
    assert.equal(
      terminal.home:read("generation.yaml") .. "disable_overlap_scheduler: true\n",
      terminal.home:read("context.yaml")
    )
    serves_split(terminal, "trtllm", PAIR, { "p1:8000", "d1:8000" })
  end)

  typing(ENGINES, "lmcache_server", "split with no hand-off", function(terminal)
    terminal:point({ ["lm://cache1:65432"] = "lm://127.0.0.1:1" }):run()
    assert.matches("^chunk_size: .*remote_url: ", terminal.home:read("lmcache.yaml"))
    serves_split(terminal, "disaggregated_prefill", PAIR, { "p1:8000", "d1:8000" })
  end)

  typing(ENGINES, "ec_producer", "send a picture to the encoder", function(terminal)
    local content = { split.image("AAAA"), { type = "text", text = "What is it?" } }
    serves_split(terminal, nil, { "encode", "both" }, { "e1:8000", "p1:8000" }, content)
  end)
end)

it("every block of commands in the docs has a test", function()
  assert.same({}, checklist:untested())
end)

it("every excuse is for a command that the docs have", function()
  for _, excuse in ipairs(excused) do
    for _, call in ipairs(excuse.calls) do
      assert.is_true(used[call], call)
    end
  end
end)
