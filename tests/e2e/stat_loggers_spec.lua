local e2e = require("support")
local engines = require("support.engines")
local http = require("support.http")
local logs = require("support.logs")
local scripted = require("support.scripted")

local vllm = engines.vllm

local OFTEN = "--log-stats-interval=0.1"

-- An engine whose counters grow with every scrape: a hit for every `step` tokens, on two ranks.
local function working(running, step)
  local count = 0
  return function(call)
    count = count + 1
    call:reply(
      200,
      vllm({
        ['num_requests_running{engine="0"}'] = running,
        ['num_requests_running{engine="1"}'] = 1,
        ['kv_cache_usage_perc{engine="0"}'] = 0.25,
        ['kv_cache_usage_perc{engine="1"}'] = 0.75,
        ['generation_tokens_total{engine="1"}'] = count,
        ['prefix_cache_queries_total{engine="0"}'] = count * step,
        ['prefix_cache_hits_total{engine="0"}'] = count,
      })
    )
  end
end

local function entries_of(router, message)
  local found = {}
  for _, entry in ipairs(logs.entries(router)) do
    found[#found + 1] = entry.message == message and entry or nil
  end
  return found
end

describe("--log-stats", function()
  it("has a line for each backend, and a total in which hit rates are weighed", function()
    local a, b = e2e.mock({ metrics = working(2, 2) }), e2e.mock({ metrics = working(4, 1000) })
    local router = engines.start({ a, b }, {}, { "--log-stats", OFTEN, "--log-format=json" })
    router:stream():finish()
    e2e.eventually(function()
      local lines, totals = entries_of(router, "backend stats"), entries_of(router, "fleet stats")
      local first, second, total = lines[2 * #totals - 1], lines[2 * #totals], totals[#totals]
      local function main(line)
        return { line.server or line.backends, line.running, line.kv_usage }
      end
      assert.same({ a.url, 3, 0.5 }, main(assert(first)))
      assert.same({ b.url, 5, 0.5 }, main(second))
      assert.same({ 2, 8, 0.5 }, main(total))
      assert.same({ 0.5, 0.001 }, { first.prefix_hit_rate, second.prefix_hit_rate })
      assert.is_true(total.prefix_hit_rate > 0.001 and total.prefix_hit_rate < 0.01)
      local sum = first.generation_tokens_per_second + second.generation_tokens_per_second
      assert.near(sum, total.generation_tokens_per_second, sum / 100)
      assert.same({ 1, "number" }, { total.router_finished, type(total.router_ttft) })
      assert.is_nil(total.waiting)
    end)
  end)

  it("is a line of text, and only the total with --log-stats-aggregate", function()
    local mock =
      e2e.mock({ metrics = vllm({ num_requests_running = 2, kv_cache_usage_perc = 1 / 3 }) })
    local router = engines.start({ mock }, {}, { "--log-stats-aggregate", OFTEN })
    router:wait_for_log(
      " info fleet stats backends=1 running=2 kv_usage=0.3333 router_qps=0 router_in_prefill=0"
    )
    assert.equal(0, engines.logged(router, "backend stats"))
  end)

  it("drops to debug level after one idle line, until there is work again", function()
    local mock = e2e.mock({ metrics = vllm({ num_requests_running = 0 }) })
    local args = { "--log-stats", OFTEN, "--log-format=json", "--log-level=debug" }
    local router = engines.start({ mock }, {}, args)
    local function wait_for_levels(pattern)
      for _, message in ipairs({ "backend stats", "fleet stats" }) do
        e2e.eventually(function()
          local initials = {}
          for i, entry in ipairs(entries_of(router, message)) do
            initials[i] = entry.level:sub(1, 1):lower()
          end
          assert.matches(pattern, table.concat(initials))
        end)
      end
    end
    wait_for_levels("^dd+$")
    router:chat()
    wait_for_levels("^dd+ii+dd+$")
    mock.metrics = vllm({ num_requests_running = 1 })
    wait_for_levels("^dd+ii+dd+ii+$")
  end)
end)

describe("on_stats", function()
  it("gets each rank's figures, the router's and a total, without --log-stats", function()
    local busy = e2e.mock({ metrics = working(2, 4), handler = e2e.stall })
    local broken = e2e.mock({ metrics = "<html>", models = { "other" } })
    local router = engines.start({ busy, broken }, {
      ["logger.lua"] = [[return {
        options = { word = { default = "seen" } },
        on_stats = function(snapshot, opts)
          if snapshot.total.router.inflight == 1 and snapshot.total.engine.prefix_hit_rate then
            perigee.log(opts.word, snapshot)
          end
        end,
      }]],
    }, { OFTEN })
    router:begin_chat()
    local snapshot = scripted.logged(router, "seen")
    local first, second = unpack(snapshot.backends)
    assert.same(
      { busy.url, { "m" }, "vllm", false },
      { first.url, first.models, first.engine_kind, first.idle }
    )
    assert.same(
      { 3, 0.25, 1 },
      { first.engine.running, first.engine.prefix_hit_rate, first.router.in_prefill }
    )
    local zero, one = unpack(first.ranks)
    assert.same(
      { "0", 2, 0.25, 0.25 },
      { zero.rank, zero.running, zero.kv_usage, zero.prefix_hit_rate }
    )
    assert.same({ "1", 1, 0.75 }, { one.rank, one.running, one.kv_usage, one.prefix_hit_rate })
    assert.is_true(one.generation_tokens_per_second > 0)
    assert.same({ {}, {}, true }, { second.engine, second.ranks, second.idle })
    scripted.contains(second.scrape_error, "malformed")
    assert.same({ 3, false }, { snapshot.total.engine.running, snapshot.total.idle })
    assert.is_true(snapshot.interval >= 0.09)
    assert.equal(0, engines.logged(router, "fleet stats"))
  end)
end)

describe("on_backend", function()
  local LISTENER = [[return { on_backend = function(event)
    local backend = perigee.backends()[1]
    event.sleeping = backend and backend.engine.sleeping
    perigee.log("heard", event)
  end }]]

  local function awake(value)
    return vllm({ ['engine_sleep_state{sleep_state="awake"}'] = value })
  end

  local function wait_to_hear(router, expected)
    local events
    e2e.eventually(function()
      local kinds = {}
      events = {}
      for text in router.stderr:gmatch("%.lua: heard ([^\n]*)\n") do
        local event = http.decode(text)
        events[#events + 1], kinds[#kinds + 1] = event, event.kind .. (event.initial and "*" or "")
      end
      assert.equal(expected, table.concat(kinds, " "))
    end)
    return events[#events]
  end

  it("hears each change once, and after a reload how things stand", function()
    local mock = e2e.mock({ metrics = awake(1), owned_by = "vllm" })
    local router = engines.start({ mock }, { ["listener.lua"] = LISTENER })
    local came = wait_to_hear(router, "came*")
    assert.same(
      { mock.url, { "m" }, "vllm", "both" },
      { came.url, came.models, came.engine_kind, came.role }
    )
    mock.metrics = awake(0)
    assert.is_true(wait_to_hear(router, "came* slept").sleeping)

    -- Not knowing is no news.
    mock.metrics = "<html>"
    router:wait_for_log("cannot read /metrics")
    mock.metrics = awake(0)
    router:wait_for_log("can be read again")
    assert.is_true((scripted.save(router, "listener.lua", LISTENER .. " ")))
    wait_to_hear(router, "came* slept came* slept*")
    mock.metrics = awake(1)
    assert.is_false(wait_to_hear(router, "came* slept came* slept* woke").sleeping)
  end)

  it("hears of a backend that comes late, and of one that stops serving", function()
    local mock = e2e.mock({ listening = false })
    local router = engines.start({ mock }, { ["listener.lua"] = LISTENER })
    mock:start()
    wait_to_hear(router, "came")
    mock.models = {}
    e2e.wait("the list of models to be read again", function()
      return router.stderr:find("serves no model")
    end, 30)
    assert.same({ "m" }, wait_to_hear(router, "came went").models)
  end)

  it("and on_stats cost nothing else when they fail, loop or wait", function()
    local mock = e2e.mock({ metrics = awake(1) })
    local function both(code)
      return ("local function f() %s end return { on_backend = f, on_stats = f }"):format(code)
    end
    local router = engines.start({ mock }, {
      ["a_raises.lua"] = both('error("no")'),
      ["b_loops.lua"] = both("while true do end"),
      ["c_waits.lua"] = both("perigee.sleep(3600)"),
      ["listener.lua"] = LISTENER,
      ["logger.lua"] = 'return { on_stats = function() perigee.log("stats", {}) end }',
    }, { "--log-stats-interval=0.3" })
    for _, handler in ipairs({ "on_backend", "on_stats" }) do
      router:wait_for_log(("a_raises.lua: %s failed: a_raises.lua:1: no"):format(handler))
      router:wait_for_log(("b_loops.lua: %s failed: b_loops.lua:1: stopped after"):format(handler))
    end
    scripted.logged(router, "stats", router:log_mark())
    mock.metrics = awake(0)
    wait_to_hear(router, "came* slept")
    mock.metrics = awake(1)
    wait_to_hear(router, "came* slept woke")
    assert.equal(200, router:chat().status)
  end)
end)
