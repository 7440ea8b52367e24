local e2e = require("support")
local samples = require("support.samples")
local scripted = require("support.scripted")

local await = samples.await

local function read_file(path)
  local file = assert(io.open(path))
  local text = file:read("*a")
  file:close()
  return text
end

-- Spins for that long by the wall clock, which is what the metrics go by.
local SPIN = [[local function spin(seconds)
    local stop = perigee.now() + seconds
    while perigee.now() < stop do end
  end
]]
local PATIENT = { "--script-timeout-ms", 5000 }

describe("the metrics of reloads", function()
  it("count each result, and show the live version", function()
    local router = scripted.start({ ["policy.lua"] = scripted.pick(1) })
    local function assert_reloads(version, ok, failed, rolled_back)
      local page, name = samples.scrape(router), "perigee_reloads_total"
      assert.same({ version, ok, failed, rolled_back }, {
        page:sum("perigee_script_version"),
        page:sum(name, { result = "ok" }),
        page:sum(name, { result = "failed" }),
        page:sum(name, { result = "rolled_back" }),
      })
    end
    assert_reloads(1, 0, 0, 0)
    scripted.save(router, "policy.lua", scripted.pick(2))
    assert_reloads(2, 1, 0, 0)
    scripted.save(router, "policy.lua", "return {")
    assert_reloads(2, 1, 1, 0)
    scripted.save(router, "policy.lua", 'return { route = function() error("no") end }')
    scripted.sequence(router, 10)
    router:wait_for_log("rolled back")
    assert_reloads(4, 2, 1, 1)
  end)
end)

describe("the metrics of scripts", function()
  it("count errors by handler, from 0, and every one although the log shows few", function()
    local router = scripted.start({
      ["policy.lua"] = [[return {
        init = function() end,
        route = function(req, backends)
          local fault = req:header("x-do")
          while fault == "loop" do end
          return fault == "stray" and 7 or fault and error("no") or backends[1]
        end,
        on_finish = function() end,
      }]],
    }, { workers = 2 })
    local name, route = "perigee_script_errors_total", { script = "policy", handler = "route" }
    assert.same({ "on_finish", "route" }, samples.scrape(router):values(name, "handler"))
    assert.equal(0, samples.scrape(router):sum(name))
    scripted.sequence(router, 2)
    scripted.sequence(router, 5, nil, { ["x-do"] = "raise" })
    scripted.sequence(router, 1, nil, { ["x-do"] = "loop" })
    scripted.sequence(router, 1, nil, { ["x-do"] = "stray" })
    router:reload()
    local page = samples.scrape(router)
    assert.same({ 7, 7 }, { page:sum(name, route), page:sum(name) })
    assert.equal(9, page:sum("perigee_script_seconds_count", route))
  end)

  for mode, args in pairs({ contained = PATIENT, trusted = { "--script-trusted" } }) do
    it(("time what a %s call ran, and not what it waited"):format(mode), function()
      local router = scripted.start({
        ["inner.lua"] = SPIN .. [[return { route = function(_, backends)
          spin(0.02) perigee.sleep(0.3) spin(0.02)
          return backends[1]
        end }]],
        ["policy.lua"] = SPIN .. [[return { route = function(req, backends)
          spin(0.03) perigee.sleep(0.3)
          return perigee.policy("inner"):route(req, backends)
        end }]],
      }, { args = args })
      local began = e2e.now()
      router:chat()
      local unslept, page = e2e.now() - began - 0.59, samples.scrape(router)
      local inner = page:sum("perigee_script_seconds_sum", { script = "inner" })
      local outer = page:sum("perigee_script_seconds_sum", { script = "policy" })
      local figures = ("%g, %g and %g"):format(inner, outer, unslept)
      assert(inner > 0.039 and outer > inner + 0.029 and outer < unslept, figures)
      assert.equal(2, page:sum("perigee_script_seconds_count"))
    end)
  end

  it("time bundled policies and on_tick, and go with a script's file", function()
    local router, engine = scripted.start({
      ["extra.lua"] = [[return { on_tick = function() end,
        on_finish = function() error("late") end }]],
    }, { mocks = 1, handler = e2e.stall })
    router:begin_chat()
    local call, count = engine:next_call(), "perigee_script_seconds_count"
    e2e.eventually(function()
      assert.same({ "on_tick", "route" }, samples.scrape(router):values(count, "handler"))
    end)
    router:reload(function()
      router.scripts:remove("extra.lua")
    end)
    call:answer()
    router:wait_for_log("on_finish failed")
    local page = samples.scrape(router)
    assert.is_nil(page.text:find('script="extra"', 1, true))
    assert.equal(1, page:sum(count, { script = "adaptive", handler = "route" }))
  end)
end)

describe("the metrics of connections", function()
  it("follow clients and backends, but not the admin port", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = e2e.router({ backends = { engine }, admin = true })
    local scraper, admin = router:connect(), router.admin:connect()
    admin:get("/admin/backends")
    local clients = e2e.parallel(3, function()
      return router:begin_chat()
    end)
    await(scraper, "perigee_client_connections", nil, 4)
    await(scraper, "perigee_backend_connections", nil, 3)

    engine:next_call():answer()
    await(scraper, "perigee_requests_total", nil, 1)
    for _, client in ipairs({ admin, unpack(clients) }) do
      client:close()
    end
    await(scraper, "perigee_client_connections", nil, 1)
    await(scraper, "perigee_backend_connections", nil, 1) -- the one in the pool
    engine:drop_connections()
    await(scraper, "perigee_backend_connections", nil, 0)
    await(scraper, "perigee_client_connections_total", nil, 4)
  end)

  it("count each refusal under its error's code", function()
    local args = { "--max-body-size=8KiB", "--max-buffered-size=8KiB", "--max-head-size=1KiB" }
    local router = e2e.router({
      backends = { e2e.mock() },
      args = { "--head-timeout=0.5", "--body-timeout=0.5", unpack(args) },
    })
    local post = "POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\n"
    local expected = { other = 0, plain_http = 0, tls_handshake = 0, overloaded = 0 }
    expected.file_too_large, expected.invalid_form, expected.disk_full = 0, 0, 0
    local function provoke(bytes)
      local code = router:raw(bytes).json.error.code
      expected[code] = (expected[code] or 0) + 1
    end
    local requests = {
      "nonsense\r\n\r\n",
      "more nonsense\r\n\r\n",
      post .. "X: " .. ("x"):rep(2000) .. "\r\n\r\n",
      post .. "Content-Length: 9000\r\n\r\n",
      post .. "Expect: more\r\n\r\n",
      post,
      post .. "Content-Length: 9\r\n\r\n{",
    }
    e2e.parallel(#requests, function(i)
      provoke(requests[i])
    end)
    assert.equal(404, router:get("/nowhere").status)

    await(router, "perigee_http_refusals_total", nil, #requests)
    local counted = {}
    for _, sample in ipairs(samples.scrape(router):find("perigee_http_refusals_total")) do
      counted[sample.labels.code] = sample.value
    end
    assert.same(expected, counted)
    assert.equal(2, counted.malformed_http)
  end)

  it("show what is queued, detached and buffered, and return to 0", function()
    local router, engine = scripted.start({
      ["policy.lua"] = [[return {
        on_request = function(req) req:leg({ backend = perigee.backends()[1], detach = true }) end,
        route = function(req) return req:hold({}) end,
      }]],
    }, { mocks = 1, handler = e2e.stall, workers = 2 })
    local clients = e2e.parallel(2, function()
      return router:begin_chat({ user = ("x"):rep(50000) })
    end)
    await(router, "perigee_queued_requests", nil, 2)
    await(router, "perigee_detached_legs", nil, 2)
    local buffered = samples.scrape(router):sum("perigee_buffered_bytes")
    assert(buffered > 100000 and buffered < 400000, buffered)

    for _, client in ipairs(clients) do
      client:close()
      engine:next_call():answer()
    end
    for _, name in ipairs({ "queued_requests", "detached_legs", "buffered_bytes" }) do
      await(router, "perigee_" .. name, nil, 0)
    end
  end)
end)

describe("the metrics of threads", function()
  it("show the one whose loop was held up, and whose state has grown", function()
    local router = scripted.start({
      ["hog.lua"] = SPIN .. [[local kept
        return { on_request = function() kept = ("x"):rep(30e6) spin(0.7) end }]],
    }, { args = PATIENT })
    router:chat()
    e2e.eventually(function()
      local page, lag = samples.scrape(router), "perigee_event_loop_lag_seconds"
      assert.same({ "1", "control" }, page:values(lag .. "_count", "thread"))
      local timely = page:sum(lag .. "_bucket", { thread = "1", le = "0.5" })
      assert.is_true(page:sum(lag .. "_count", { thread = "1" }) > timely)
      assert.is_true(page:sum(lag .. "_bucket", { thread = "control", le = "0.05" }) > 0)
      assert.is_true(page:sum("perigee_lua_memory_bytes", { thread = "1" }) > 30e6)
      local control = page:sum("perigee_lua_memory_bytes", { thread = "control" })
      assert(control > 1e5 and control < 30e6, control)
    end)
  end)
end)

describe("the metrics of the process", function()
  it("agree with the kernel", function()
    local began = os.time()
    local router = e2e.router({
      backends = { e2e.mock() },
      through = { "prlimit", "--nofile=500" },
    })
    local scraper = router:connect()
    for _ = 1, 40 do
      router:connect()
    end
    local df = e2e.process({ "df", "--output=pcent", "/" })
    df:wait_exit()
    e2e.eventually(function()
      e2e.sleep(0.05)
      local page = samples.scrape(scraper)
      assert.equal(router:descriptors(), page:sum("process_open_fds"))
      assert.near(router:rss(), page:sum("process_resident_memory_bytes"), router:rss() / 10)
      local stat = read_file(("/proc/%d/stat"):format(router.pid))
      local user, system = stat:match("%)" .. (" %S+"):rep(11) .. " (%d+) (%d+)")
      assert.near((user + system) / 100, page:sum("process_cpu_seconds_total"), 0.03)
      local total, available =
        read_file("/proc/meminfo"):match("MemTotal:%s*(%d+).*MemAvailable:%s*(%d+)")
      assert.near(100 - 100 * available / total, page:sum("router_memory_usage_percent"), 2)
      local cpu = page:sum("router_cpu_usage_percent")
      assert(cpu > 0 and cpu <= 100, cpu)
    end)
    local page = samples.scrape(scraper)
    assert.is_true(page:sum("process_cpu_seconds_total") > 0)
    assert.equal(500, page:sum("process_max_fds"))
    assert.near(tonumber(df.stdout:match("%d+")), page:sum("router_disk_usage_percent"), 2)
    local started = page:sum("process_start_time_seconds")
    assert(started >= began and started <= os.time() + 1, started)
    assert.same(
      { { labels = { version = router:get("/version").json.version }, value = 1 } },
      page:find("perigee_build_info")
    )
  end)
end)
