-- The router's metrics and examples/grafana/, with the real promtool and Prometheus.
local e2e = require("support")
local http = require("support.http")
local prometheus = require("support.prometheus")
local samples = require("support.samples")
local scripted = require("support.scripted")

local EXAMPLES = "examples/grafana/"

local function example(name)
  local file = assert(io.open(EXAMPLES .. name))
  local text = file:read("*a")
  file:close()
  return text
end

local function finished(command)
  local process = e2e.process(command)
  process:wait_exit(60)
  return process.status, process.stdout .. process.stderr
end

-- What promtool has against a page, a line each.
local function complaints(page)
  local file = e2e.directory():write("page", page)
  local status, output = finished({ "sh", "-c", 'exec promtool check metrics <"$0"', file })
  local lines = {}
  for line in output:gmatch("[^\n]+") do
    lines[#lines + 1] = line
  end
  assert.equal(lines[1] and 3 or 0, status, output) -- 1 is for a page that does not parse
  table.sort(lines)
  return lines
end

local function inherited_notes()
  local notes = {}
  local gauges = "gpu_prefix_cache_hits_total gpu_prefix_cache_queries_total healthy_pods_total"
  local others = [[avg_decoding_length avg_itl avg_latency current_qps gpu_prefix_cache_hit_rate
    input_tokens_total num_decoding_requests num_incoming_requests_total num_prefill_requests
    num_requests_running num_requests_swapped output_tokens_total request_errors_total
    request_latency_seconds]]
  for name in (gauges .. " " .. others):gmatch("%S+") do
    notes[#notes + 1] = ("vllm:%s metric names should not contain ':'"):format(name)
  end
  for name in gauges:gmatch("%S+") do
    notes[#notes + 1] = ('vllm:%s non-counter metrics should not have "_total" suffix'):format(name)
  end
  table.sort(notes)
  return notes
end

local PLUGIN = [[
  local seen = perigee.metrics.counter("seen_total", { labels = { "text", "server" } })
  local size = perigee.metrics.histogram("size_bytes", { help = "A \\ and a\nbreak." })
  return { on_finish = function(req, result)
    seen:inc(req:get("user"), result.backend and result.backend.url)
    size:observe(#req:body())
  end }
]]
local ODD_TEXT = 'a"b\\c\nd\té} 1'

-- Two simulated engines, and for the model "broken" one that resets every request.
local function start_fleet()
  local flags = { "--model", "m", "--decode-time", "2ms" }
  local broken = e2e.mock({
    models = { "broken" },
    handler = function(call)
      call:reset()
    end,
  })
  local engines = { e2e.engine(flags), e2e.engine(flags) }
  local router = e2e.router({
    backends = { engines[1], engines[2], broken },
    scripts = e2e.directory({ ["count.lua"] = scripted.source(PLUGIN) }),
    policy = "roundrobin", -- so that both engines get hits, however the timing falls
    args = { "--engine-stats-interval", 0.2 },
  })
  return router, engines, broken
end

local function send_round(router)
  local messages = { { role = "user", content = ("A prefix to cache. "):rep(20) } }
  e2e.parallel(4, function(i)
    local fields = { messages = messages, max_tokens = 5, stream = i > 1, user = ODD_TEXT }
    assert.equal(200, router:chat(fields).status)
  end)
  assert.equal(502, router:chat({ model = "broken" }).status)
end

describe("promtool", function()
  it("parses both pages, and has notes only on inherited names", function()
    local router, engines = start_fleet()
    e2e.eventually(function()
      send_round(router)
      assert.equal(2, #samples.scrape(router):find("vllm:gpu_prefix_cache_hit_rate"))
    end)
    assert.same(inherited_notes(), complaints(router:get("/metrics").body))

    local from_engine = complaints(engines[1]:get("/metrics").body)
    assert.is_true(#from_engine > 10)
    assert.same(from_engine, complaints(router:get("/metrics/engines").body))
  end)

  it("accepts the configuration and the rules", function()
    local status, output = finished({ "promtool", "check", "config", EXAMPLES .. "prometheus.yml" })
    assert.equal(0, status, output)
    status, output =
      finished({ "promtool", "check", "rules", "--lint-fatal", EXAMPLES .. "alerts.yml" })
    assert.equal(0, status, output)
  end)

  it("sees each alert fire and clear", function()
    local status, output = finished({ "promtool", "test", "rules", EXAMPLES .. "alerts_test.yml" })
    assert.equal(0, status, output)
    local alerts, tested = {}, {}
    for name in example("alerts.yml"):gmatch("%- alert: (%w+)") do
      alerts[#alerts + 1] = name
    end
    for name in example("alerts_test.yml"):gmatch('alertname="(%w+)"[^\n]*\n[^\n]*quiet_after') do
      tested[#tested + 1] = name
    end
    assert.is_true(#alerts > 0)
    assert.same(alerts, tested)
  end)
end)

describe("Prometheus, scraping a router under traffic,", function()
  local router, engines, broken, server, exported

  local function replace(text, old, new)
    local replaced, count = text:gsub(old, new)
    assert.is_true(count > 0, old)
    return replaced
  end

  setup(function()
    router, engines, broken = start_fleet()
    local config = replace(example("prometheus.yml"), "localhost:8001", "127.0.0.1:" .. router.port)
    config = replace(config, "15s", "1s")
    -- As on Kubernetes, where the operator's query needs it.
    config = replace(config, "( +)%- targets: [^\n]*", "%0\n%1  labels: { namespace: llm }")
    server = prometheus.start(
      e2e.directory({ ["prometheus.yml"] = config, ["alerts.yml"] = example("alerts.yml") })
    )
    -- The tests ask about one past moment, so a scrape that times out later cannot fail them.
    local function await(...)
      local expressions = { ... }
      e2e.eventually(function()
        send_round(router)
        e2e.sleep(0.2)
        server.time = os.time() - 1
        for _, expression in ipairs(expressions) do
          assert.is_table(server:query(expression)[1], expression)
        end
      end, 60)
    end
    await("perigee_script_version == 1")
    assert.is_true(router:reload())
    await(
      "sum(up) == 2",
      "changes(perigee_script_version[1m]) > 0",
      "rate(perigee_request_decode_time_seconds_count[5m]) > 0",
      "rate(vllm:request_errors_total[5m]) > 0",
      "count(perigee_engine_prefix_hit_ratio > 0) == 2",
      "count(vllm:num_requests_waiting) == 2"
    )
    exported = samples.scrape(router).by_name
  end)

  local function value_of(expression)
    local found = server:query(expression)
    assert.equal(1, #found, expression)
    return found[1].value
  end

  local function labels_in(template, pattern)
    local labels = {}
    for label in template:gmatch(pattern) do
      labels[#labels + 1] = label
    end
    return labels
  end

  -- As Grafana fills them in: ".*" for All, or else the chosen values, escaped.
  local function interpolate(expression, variables)
    return (
      expression:gsub("%$([%w_]+)", function(name)
        return assert(variables[name], "the dashboard has no variable " .. name)
      end)
    )
  end

  it("takes every sample of both pages", function()
    assert.equal(2, value_of("sum(up)"))
    for name in pairs(exported) do
      assert.is_true(value_of(('count(last_over_time(%s{job="perigee"}[5m]))'):format(name)) > 0)
    end
    local texts = server:api("label/text/values")
    assert.same({ (ODD_TEXT:gsub("\t", "\u{FFFD}")) }, texts)
  end)

  it("has data for every query of the dashboard, with all chosen and with each named", function()
    local dashboard = http.decode(example("dashboard.json"))
    local all, named, offered = { __rate_interval = "5m" }, { __rate_interval = "5m" }, {}
    for _, variable in ipairs(dashboard.templating.list) do
      if variable.type == "query" then
        local selector, label =
          interpolate(variable.query, all):match("^label_values%((.*), (%w+)%)$")
        server:check_names(selector, exported, { label })
        local values = server:api("label/" .. label .. "/values", "match[]", selector)
        local choice = table.concat(values, "|"):gsub("%.", "\\\\.")
        offered[variable.name] = values
        all[variable.name], named[variable.name] = variable.allValue or choice, choice
      end
    end
    local urls = { engines[1].url, engines[2].url, broken.url }
    table.sort(urls)
    assert.same({ job = { "perigee" }, model = { "broken", "m" }, server = urls }, offered)

    local targets = { unpack(dashboard.annotations.list) }
    for _, panel in ipairs(dashboard.panels) do
      assert(panel.type == "row" and #panel.panels == 0 or panel.targets[1], panel.title)
      for _, target in ipairs(panel.targets or {}) do
        targets[#targets + 1] = target
      end
    end
    for _, target in ipairs(targets) do
      for _, variables in ipairs({ all, named }) do
        local expression = interpolate(target.expr, variables)
        server:check_names(expression, exported)
        local first = assert(server:query(expression)[1], "no data for " .. expression)
        for _, label in ipairs(labels_in(target.legendFormat or target.textFormat, "{{(.-)}}")) do
          assert(first.labels[label], ("no %s for the legend of %s"):format(label, expression))
        end
      end
    end
  end)

  it("evaluates every rule, on series that exist", function()
    local rules
    e2e.eventually(function()
      send_round(router)
      e2e.sleep(0.1)
      rules = {}
      for _, group in ipairs(server:api("rules").groups) do
        for _, rule in ipairs(group.rules) do
          assert.equal("ok", rule.health, rule.name)
          rules[rule.name] = rule
        end
      end
      -- The model "broken" is enough to raise these two.
      assert.matches(
        "^100%% of the requests for broken fail",
        assert.is_table(rules.PerigeeRequestsFailing.alerts[1]).annotations.summary
      )
      assert.equal(broken.url, assert.is_table(rules.PerigeeBackendFailing.alerts[1]).labels.server)
    end, 30)
    for _, rule in pairs(rules) do
      local labels = labels_in(rule.annotations.summary, "%$labels%.([%w_]+)")
      server:check_names(rule.query, exported, labels)
    end
  end)

  it("is not taken in by a query with a wrong name", function()
    for expression, cause in pairs({
      ["sum(rate(perigee_request_total[5m])) or vector(0)"] = "not export perigee_request_total",
      ["process_open_fds / process_fds_max > 1"] = "does not export process_fds_max",
      ["sum(vllm:num_requests_waiting)"] = "does not export vllm:num_requests_waiting",
      ['perigee_requests_total{outcome="okay"}'] = "nothing matches",
      ["sum by (backend) (vllm:current_qps)"] = "no series has the label backend",
    }) do
      assert.error_matches(function()
        server:check_names(expression, exported)
      end, cause, 1, true)
    end
  end)

  it("answers production-stack's autoscaling queries", function()
    assert.equal(2, value_of("sum(rate(vllm:num_incoming_requests_total[5m]) > bool 0)"))
    local of_model = 'vllm:num_incoming_requests_total{namespace="llm", model="m"}'
    assert.equal(1, value_of(("sum(rate(%s[2m]) > bool 0)"):format(of_model)))
    -- Once for each engine, and never from the router.
    assert.equal(2, value_of("count by (namespace) (vllm:num_requests_waiting)"))
    assert.same({}, server:query('vllm:num_requests_waiting{job="perigee"}'))
  end)

  it("has the router's series that production-stack's dashboards read", function()
    local function assert_positive(template, names)
      for name in names:gmatch("%S+") do
        local expression = template:gsub("NAME", name)
        server:check_names(expression, exported)
        assert.is_true(value_of(expression) > 0, expression)
      end
    end
    assert_positive(
      'count(NAME{job="perigee", server=~".+"})',
      [[vllm:num_requests_running vllm:num_requests_swapped vllm:num_prefill_requests
        vllm:num_decoding_requests]]
    )
    assert_positive(
      'sum(NAME{job="perigee", server=~".+"})',
      [[vllm:current_qps vllm:healthy_pods_total vllm:gpu_prefix_cache_hit_rate
        vllm:gpu_prefix_cache_hits_total vllm:gpu_prefix_cache_queries_total]]
    )
    assert_positive(
      'sum(rate(NAME{server=~".+", model=~".+"}[5m]))',
      [[vllm:input_tokens_total vllm:output_tokens_total vllm:request_errors_total
        vllm:request_latency_seconds_sum vllm:request_latency_seconds_count]]
    )
    assert_positive(
      "histogram_quantile(0.95, sum by (le) (rate(NAME[5m])))",
      "vllm:request_latency_seconds_bucket"
    )
    assert_positive(
      "max(max_over_time(NAME[5m]))",
      "router_cpu_usage_percent router_memory_usage_percent router_disk_usage_percent"
    )
  end)
end)
