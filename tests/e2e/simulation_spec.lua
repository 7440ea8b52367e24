-- The simulation's model, against answers that are worked out here.
local simulation = require("support.simulation")

local TRANSIT = simulation.TRANSIT
local FIRST = "return { route = function(_, backends) return backends[1] end }"

local function near(expected, actual)
  assert.near(expected, actual, 1e-6)
end

-- With the policy `p`, whose source is the first of the scripts unless they are named.
local function simulate(source, setup)
  setup.scripts = setup.scripts or {}
  setup.scripts["p.lua"] = source
  table.insert(setup, "--policy=p")
  return simulation.results(setup)
end

local function logged(result)
  local lines = {}
  for i, line in ipairs(simulation.texts(result.logs)) do
    lines[i] = line:match("^%S+ (.*)")
  end
  return lines
end

describe("a simulated engine", function()
  it("takes the time of its prefill, and then of each token", function()
    local result = simulate(FIRST, { requests = { { 0, 500, 11 } } })
    near(TRANSIT + 0.5, result.ttft.mean)
    near(0.01, result.itl.mean)
    near(TRANSIT + 0.5 + 10 * 0.01, result.latency.mean)
    assert.same({ 0, 0, 0 }, { result.failed, result.hit_rate, result.queued.max })
  end)

  it("reads only what it has not cached", function()
    local requests = { { 0, 300, 1, { 1, 2, 3 } }, { 5, 450, 1, { 1, 2, 4, 5, 6 } } }
    local result = simulate(FIRST, { requests = requests })
    near(TRANSIT + 0.25, result.ttft.p50)
    near(200 / 750, result.hit_rate)
  end)

  it("has blocks of any size, whatever the trace's are", function()
    local requests = { { 0, 300, 1, { 1, 2, 3 } }, { 5, 450, 1, { 1, 2, 4, 5, 6 } } }
    for size, cached in pairs({ [25] = 200, [30] = 180, [200] = 200, [256] = 0 }) do
      local result = simulate(FIRST, { requests = requests, "--block-size", size })
      assert.equal(cached, result.engines[1].cached_tokens)
    end
  end)

  it("forgets what no longer fits its cache", function()
    local a, b = { 1, 2, 3, 4 }, { 5, 6, 7, 8 }
    local requests = { { 0, 350, 1, a }, { 5, 350, 1, b }, { 10, 350, 1, a } }
    local function cached(blocks)
      local result = simulate(FIRST, { requests = requests, "--num-gpu-blocks", blocks })
      return result.engines[1].cached_tokens
    end
    assert.same({ 0, 100, 300 }, { cached(4), cached(5), cached(8) })
  end)

  it("makes a prompt wait for the one before it", function()
    local requests = { { 0, 1000, 1 }, { 0, 100, 1 } }
    local result = simulate(FIRST, { requests = requests, "--max-num-batched-tokens", 100 })
    near(TRANSIT + 1, result.ttft.p50)
    near(TRANSIT + 1.1, result.ttft.max)
  end)

  it("preempts when its cache runs out, and still answers", function()
    local requests = { { 0, 100, 300 }, { 0, 100, 300 } }
    local result = simulate(FIRST, { requests = requests, "--num-gpu-blocks", 5 })
    assert.same({ 1, 0 }, { result.engines[1].preemptions, result.failed })
  end)

  it("refuses a request that can never fit, and the result says so", function()
    local requests = { { 0, 100, 1 }, { 1, 5000, 1 } }
    local result = simulate(FIRST, { requests = requests, "--num-gpu-blocks", 10 })
    local text = "status 400: it does not fit the KV cache of 1000 tokens"
    assert.same({ { text = text, count = 1 } }, result.failures)
    near(TRANSIT + 0.1, result.ttft.max)
  end)

  it("has the speed, weight and labels of its group", function()
    local source = [[return { route = function(_, all)
      return all[3].labels.gpu == "old" and all[3].weight == 0.5 and #all == 3 and all[3] end }]]
    local engines = "2,1:prefill-rate=250,weight=0.5,label.gpu=old"
    local result = simulate(source, { requests = { { 0, 500, 1 } }, "--engines", engines })
    near(TRANSIT + 2, result.ttft.mean)
    assert.same({ 0, 0, 1 }, simulation.requests_of(result))
    near(3, result.imbalance)
  end)
end)

describe("a failure in a simulation", function()
  local ONE_ANSWER = { { 0, 100, 201 }, { 4, 100, 1 } }

  it("moves an open stream, which goes on from where it was", function()
    local scripts = {
      ["usage.lua"] = [[return { on_finish = function(_, result)
        require("perigee").log(result.outcome, result.backend.url) end }]],
    }
    local result = simulate(
      FIRST,
      { requests = ONE_ANSWER, scripts = scripts, "--engines=2", "--fail=1:at=1.105" }
    )
    -- 101 tokens were out. The second engine reads those and the prompt, and makes the other 100.
    assert.same({ 0, 201 + 100 }, { result.failed, result.engines[2].prompt_tokens })
    assert.near(1.105 + 0.201 + 99 * 0.01, result.latency.max, 5 * TRANSIT) -- with some questions
    near(TRANSIT + 0.1, result.ttft.max)
    assert.same({ "reset (request 1)", "ok http://engine-0002" }, logged(result))
  end)

  it("costs that stream under --no-recompute", function()
    local result =
      simulate(FIRST, { requests = ONE_ANSWER, "--engines=2", "--fail=1:at=1", "--no-recompute" })
    assert.equal(1, result.failed)
    assert.matches("^broke off: ", result.failures[1].text)
  end)

  it("starts a whole answer again", function()
    local result =
      simulate(FIRST, { requests = ONE_ANSWER, "--engines=2", "--fail=1:at=1", "--non-streamed=1" })
    assert.same({ 0, 200 }, { result.failed, result.engines[2].prompt_tokens })
    assert.near(1 + 0.1 + 2, result.latency.max, 0.03) -- with the pause before a retry
  end)

  it("ends with an engine that is back, and has lost its cache", function()
    local ids = { 1, 2, 3 }
    local requests = { { 0, 250, 1, ids }, { 2, 250, 1, ids }, { 20, 250, 1, ids } }
    local scripts = {
      ["watch.lua"] = [[return { on_backend = function(event)
        if event.kind ~= "came" then require("perigee").log(event.kind) end end }]],
    }
    local result = simulate(
      FIRST,
      { requests = requests, scripts = scripts, "--engines=2", "--fail=1:at=1,for=3" }
    )
    assert.same({ 2, 1 }, simulation.requests_of(result))
    assert.same({ 0, 0 }, { result.failed, result.hit_rate })
    assert.same({ "unreachable (request 2)", "down", "up" }, logged(result))
  end)

  it("of every engine fails the requests, and the run still ends", function()
    local result = simulate(FIRST, { requests = ONE_ANSWER, "--engines=1", "--fail=1:at=0" })
    assert.equal(2, result.failed)
    assert.is_nil(result.ttft)
  end)
end)

describe("a script in a simulation", function()
  it("sees load at once, and an engine's figures as of the last scrape", function()
    local source = [[return { route = function(_, all)
      local b = all[1]
      require("perigee").log(("%d %d %.1f"):format(b.inflight, b.engine.running, b.engine.age))
      return b
    end }]]
    local requests = { { 0, 100, 2000 }, { 4, 100, 2000 }, { 6, 100, 1 } }
    local result =
      simulate(source, { requests = requests, "--engines=1", "--engine-stats-interval=5" })
    assert.same({ "0 0 0.0", "1 0 4.0", "2 2 1.0" }, logged(result))
  end)

  it("sees the router's prefix index and pending tokens", function()
    local source = [[return { route = function(req, all)
      local function hundreds(tokens) return math.floor(tokens / 100 + 0.5) end
      require("perigee").log(hundreds(req:prompt_tokens()), hundreds(req:cached_tokens(all[1])),
        hundreds(req:cached_tokens(all[2])), hundreds(all[1].pending_tokens))
      return all[1]
    end }]]
    local requests = { { 0, 400, 1, { 1, 2, 3, 4 } }, { 0, 500, 1, { 1, 2, 3, 5, 6 } } }
    assert.same({ "4 0 0 0", "5 3 0 4" }, logged(simulate(source, { requests = requests })))
  end)

  it("gets the session, the system prompt and the kind of answer, but not its length", function()
    local source = [[return { route = function(req, all)
      require("perigee").log(req:header("x-user"), req:get({ "messages", 1, "role" }), req.stream,
        req:get("max_tokens"))
      return all[1]
    end }]]
    local requests = {
      { 0, 150, 1, { 1, 2 }, session = "ann" },
      { 1, 150, 1, { 1, 3 }, session = 7, stream = false },
    }
    local result = simulate(source, { requests = requests, "--session-key", "X-User" })
    assert.same({ "ann system true nil", "7 system false nil" }, logged(result))
  end)

  it("waits in the router's queue for a backend's capacity", function()
    local requests = { { 0, 1000, 1 }, { 0, 1000, 1 }, { 0, 1000, 1 } }
    local function with(flag)
      return simulate(FIRST, { requests = requests, "--engines=1:capacity=1", flag })
    end
    near(2 * (TRANSIT + 1), with("--max-queue=2").queued.max)
    near(3 * (TRANSIT + 1), with("--max-queue=2").ttft.max)
    for _, flag in ipairs({ "--max-queue=1", "--queue-timeout=1.5" }) do
      local result = with(flag)
      assert.equal(1, result.failed)
      assert.matches("^status %d+: .*queue", result.failures[1].text)
    end
  end)

  it("holds requests, and has them released by rank", function()
    local source = [[return { route = function(req, all)
      if all[1].inflight > 0 then return req:hold({ rank = req:prompt_tokens() }) end
      require("perigee").log(req:header("x-request-id"))
      return all[1]
    end }]]
    local requests = { { 0, 100, 1 }, { 0.01, 900, 1 }, { 0.02, 200, 1 } }
    local result = simulate(source, { requests = requests })
    assert.same({ "1", "3", "2" }, logged(result))
    near(3 * TRANSIT + 1.2 - 0.01, result.ttft.max)
  end)

  it("ticks and sleeps in virtual time", function()
    local scripts = {
      ["clock.lua"] = [[local perigee = require("perigee")
        return { tick_interval = 10,
          on_tick = function() perigee.shared.incr("ticks", 1) end,
          on_request = function()
            perigee.sleep(3)
            perigee.log(perigee.shared.get("ticks"))
          end }]],
    }
    local requests = { { 0, 100, 1 }, { 200, 100, 1 } }
    local result = simulate(FIRST, { requests = requests, scripts = scripts })
    assert.same({ "1", "21" }, logged(result))
    near(3 + TRANSIT + 0.1, result.ttft.mean)
  end)

  it("that raises or loops is reported, while its requests are served", function()
    local causes = { ["error('boom')"] = "p.lua:1: boom", ["while true do end"] = "stopped after" }
    for code, cause in pairs(causes) do
      local source = ("return { route = function() %s end }"):format(code)
      local result = simulate(source, { requests = { { 0, 100, 1 }, { 1, 100, 1 } }, status = 1 })
      assert.same({ 2, 0 }, { result.script_errors, result.failed })
      assert.matches(cause, result.errors[1].text, 1, true)
    end
  end)

  it("that sleeps for ever is stopped", function()
    local source = "return { route = function() while true do require('perigee').sleep(1) end end }"
    local result = simulate(source, { requests = { { 0, 100, 1 } }, status = 1 })
    assert.matches("--script-wait-timeout", result.errors[1].text, 1, true)
  end)

  it("may refuse a request, or shorten its answer", function()
    local scripts = {
      ["guard.lua"] = [[return { on_request = function(req)
        if req:prompt_tokens() > 500 then return req:respond(413) end
        req:set("max_tokens", 6)
      end }]],
    }
    local result =
      simulate(FIRST, { requests = { { 0, 900, 1 }, { 1, 100, 99 } }, scripts = scripts })
    assert.matches("^status 413", result.failures[1].text)
    near(TRANSIT + 0.1 + 5 * 0.01, result.latency.max)
  end)

  it("may read every event of a stream", function()
    local scripts = {
      ["reader.lua"] = [[return { on_chunk = function(req) req.ctx.seen = true end,
        on_finish = function(req, result)
          require("perigee").log(req.ctx.seen, result.usage.completion_tokens) end }]],
    }
    local result = simulate(FIRST, { requests = { { 0, 100, 11 } }, scripts = scripts })
    assert.same({ "true 11" }, logged(result))
    near(TRANSIT + 0.1, result.ttft.max)
  end)

  it("hedges as the docs show, and the client sees the quicker leg", function()
    local hedge = require("support.docs.pages").block("docs/api.md", "-- hedge.lua").text
    local source = "return { route = function(_, b) return b[b[1].inflight + 1] end }"
    local result = simulate(source, {
      requests = { { 0, 1000, 11 } },
      scripts = { ["hedge.lua"] = hedge },
      "--engines=1:prefill-rate=10,1",
    })
    assert.same({ 1, 1 }, simulation.requests_of(result))
    assert.is_true(result.ttft.max > 1 and result.ttft.max < 5)
    near(0.01, result.itl.mean)
  end)
end)
