-- The router's timings against an engine whose timing is scripted.
-- The router stands between the mock and the client, so each of its figures lies between what those
-- two measured. That holds however loaded the machine is.
local e2e = require("support")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local PREFILL, GAP, TAIL, TOKENS, STREAMS = 0.2, 0.04, 0.1, 6, 12
local FIGURES = scripted.answering([[
  local backend, shown = perigee.backends()[1], {}
  for name in req:get("names"):gmatch("%S+") do shown[name] = backend[name] end
  return shown
]])

-- Each stream's record gets the times at which the engine did things.
local function timed_engine(records)
  return function(call)
    local record = records[call.json.user]
    record.received = e2e.now()
    call:begin_stream()
    call:token("") -- only a role
    call.tokens_sent = 0
    for i = 1, TOKENS do
      e2e.sleep(i == 1 and PREFILL or GAP)
      record[i == 1 and "first_sent" or "last_sent"] = e2e.now()
      call:token("x")
    end
    e2e.sleep(TAIL)
    record.end_sent = e2e.now()
    call:finish()
  end
end

local function timed_stream(router, records, user)
  local record = { began = e2e.now() }
  records[user] = record
  local response = router:stream({ user = user })
  for i = 0, TOKENS do
    response:next_event()
    record[i == 1 and "first_seen" or "last_seen"] = e2e.now()
  end
  response:finish()
  record.ended = e2e.now()
end

-- The mean of each record's `to` less its `from`.
local function mean(records, from, to)
  local total = 0
  for _, record in ipairs(records) do
    total = total + record[to] - record[from]
  end
  return total / #records
end

local function assert_between(lowest, value, highest, what)
  local message = ("%s: expected %s between %g and %g"):format(what, value, lowest, highest)
  assert(value and value >= lowest - 1e-6 and value <= highest + 1e-6, message)
end

local function start(options)
  local plugin = FIGURES:gsub("return req:respond", 'return req:get("names") and req:respond', 1)
  options.mocks, options.admin = 1, true
  options.args = { "--engine-kind", "vllm", unpack(options.args or {}) }
  return scripted.start({ ["figures.lua"] = plugin }, options)
end

-- As a script reads them.
local function figures(router, names)
  return scripted.value(router, { names = names })
end

for _, workers in ipairs({ 1, 4 }) do
  describe(("with %d workers,"):format(workers), function()
    local router, engine, records, page, truth

    setup(function()
      records = {}
      router, engine = start({ workers = workers, handler = timed_engine(records) })
      e2e.parallel(STREAMS, function(i)
        timed_stream(router, records, i)
      end)
      samples.await(router, "perigee_requests_total", { outcome = "ok" }, STREAMS)
      page = samples.scrape(router)
      local function range(inner_from, inner_to, outer_from, outer_to, parts)
        return {
          mean(records, inner_from, inner_to) / (parts or 1),
          mean(records, outer_from, outer_to) / (parts or 1),
        }
      end
      truth = {
        first_token = range("received", "first_sent", "began", "first_seen"),
        gap = range("first_seen", "last_sent", "first_sent", "last_seen", TOKENS - 1),
        decode = range("first_seen", "end_sent", "first_sent", "ended"),
        per_token = range("first_seen", "end_sent", "first_sent", "ended", TOKENS - 1),
        whole = range("received", "end_sent", "began", "ended"),
        queue = range("began", "began", "began", "received"),
      }
    end)

    local function assert_true_figure(name, value, what)
      assert_between(truth[name][1], value, truth[name][2], what)
    end

    it("a script reads the windows' means", function()
      local seen = figures(router, "ttft itl latency decoding_length qps finished uptime")
      assert_true_figure("first_token", seen.ttft, "ttft")
      assert_true_figure("gap", seen.itl, "itl")
      assert_true_figure("whole", seen.latency, "latency")
      assert_true_figure("decode", seen.decoding_length, "decoding_length")
      assert.near(STREAMS / 60, seen.qps, 1e-9)
      assert.equal(STREAMS, seen.finished)
      assert_between(truth.whole[1], seen.uptime, 60, "uptime")
    end)

    it("production-stack's gauges have the same figures", function()
      local server = { server = engine.url }
      assert_true_figure("whole", page:sum("vllm:avg_latency", server), "avg_latency")
      assert_true_figure("gap", page:sum("vllm:avg_itl", server), "avg_itl")
      assert_true_figure("decode", page:sum("vllm:avg_decoding_length", server), "decoding")
      assert.near(STREAMS / 60, page:sum("vllm:current_qps", server), 1e-9)
      assert.equal(1, page:sum("vllm:healthy_pods_total", server))
      assert.equal(0, page:sum("vllm:num_requests_swapped", server))
      assert.is_nil(page.text:find("vllm:num_requests_waiting", 1, true))
    end)

    for name, figure in pairs({
      perigee_time_to_first_token_seconds = "first_token",
      perigee_inter_token_latency_seconds = "gap",
      perigee_request_time_per_output_token_seconds = "per_token",
      perigee_e2e_request_latency_seconds = "whole",
      perigee_request_queue_time_seconds = "queue",
      perigee_request_prefill_time_seconds = "first_token",
      perigee_request_decode_time_seconds = "decode",
      perigee_request_inference_time_seconds = "whole",
      ["vllm:request_latency_seconds"] = "whole",
    }) do
      it(name .. " has every observation", function()
        local labels = { model = "m", server = engine.url }
        local count = figure == "gap" and STREAMS * (TOKENS - 1) or STREAMS
        assert.equal(count, page:sum(name .. "_count", labels))
        assert.equal(count, page:sum(name .. "_bucket", { le = "+Inf" }))
        assert_true_figure(figure, page:sum(name .. "_sum", labels) / count, name)
      end)
    end

    it("no first token is counted before its time", function()
      assert.equal(0, page:sum("perigee_time_to_first_token_seconds_bucket", { le = "0.1" }))
      assert.equal(STREAMS, page:sum("perigee_time_to_first_token_seconds_bucket", { le = "20.0" }))
    end)
  end)

  it(
    ("after 500 aborts at mixed stages with %d workers, nothing is in flight"):format(workers),
    function()
      local router = start({
        workers = workers,
        backends = { { capacity = 16 } },
        handler = function(call)
          local stage = call.json.user % 5
          if stage >= 2 then
            call:begin_stream()
          end
          if stage >= 3 then
            call:token("x")
          end
          if stage == 4 then
            call:chunk("data: {")
          end
        end,
      })
      e2e.parallel(25, function(client)
        for round = 1, 20 do
          local user = client + round
          local connection = router:begin_chat({ stream = true, user = user })
          if user % 5 >= 3 then
            connection:response():next_event()
          elseif user % 5 > 0 then
            e2e.sleep(0.002 * (round % 4))
          end
          connection[round % 2 == 0 and "close" or "reset"](connection)
        end
      end)
      traffic.wait_idle(router)
      local page = samples.scrape(router)
      for _, gauge in ipairs({ "prefill_requests", "decoding_requests", "requests_running" }) do
        assert.equal(0, page:sum("vllm:num_" .. gauge), gauge)
      end
      assert.equal(200, page:sum("perigee_time_to_first_token_seconds_count"))
      assert.same({ "client_left" }, page:values("perigee_requests_total", "outcome"))
      e2e.eventually(function()
        page = samples.scrape(router)
        assert.equal(
          page:sum("vllm:num_incoming_requests_total"),
          page:sum("perigee_requests_total")
        )
      end)
      assert.is_nil(page:sum("perigee_request_success_total"))
    end
  )
end

describe("a backend's windows", function()
  it("have quantiles that tell the slow few from the rest", function()
    local router = start({
      handler = function(call)
        e2e.sleep(call.json.user <= 3 and 1 or call.json.user <= 12 and 0.5 or 0.1)
        call:answer()
      end,
    })
    local took = e2e.parallel(100, function(i)
      local began = e2e.now()
      router:stream({ user = i }):finish()
      return e2e.now() - began
    end)
    table.sort(took)
    local seen = figures(router, "ttft_p50 ttft_p95 ttft_p99 latency_p50 latency_p95 latency_p99")
    for rank, delay in pairs({ [50] = 0.1, [95] = 0.5, [99] = 1 }) do
      for _, name in ipairs({ "ttft_p" .. rank, "latency_p" .. rank }) do
        assert_between(delay * 0.92, seen[name], took[rank] * 1.07, name)
      end
    end
  end)

  it("are nil at first, and drain when idle", function()
    local names = "ttft itl latency decoding_length ttft_p99 qps finished"
    local router = start({ args = { "--request-stats-window", 1.5 } })
    assert.same({ qps = 0, finished = 0 }, figures(router, names))
    e2e.eventually(function()
      router:stream():finish()
      assert.is_number(figures(router, names).ttft_p99)
    end)
    e2e.eventually(function()
      local seen = figures(router, names)
      assert.same({ qps = 0, finished = math.max(seen.finished, 1) }, seen)
    end)
    assert.is_nil(samples.scrape(router):sum("vllm:avg_latency"))
  end)

  it("count requests in prefill until their first output", function()
    local router, engine = start({ handler = e2e.stall })
    local function gauges()
      local page = samples.scrape(router)
      return { page:sum("vllm:num_prefill_requests"), page:sum("vllm:num_decoding_requests") }
    end
    local client = router:begin_chat({ stream = true })
    local call = engine:next_call()
    call:begin_stream()
    call:event('{"choices":[],"prompt_filter_results":[]}')
    call:token("")
    local response = client:response()
    response:next_event()
    response:next_event()
    assert.same({ 1, 0 }, gauges())
    call:token("x")
    response:next_event()
    assert.same({ 0, 1 }, gauges())
    assert.equal(1, samples.scrape(router):sum("vllm:num_requests_running"))
  end)

  it("take no first token from a whole answer, and no latency from an error", function()
    local router, engine = start({})
    local usual = engine.handler
    engine.handler = function(call)
      call:reply(500, { error = "no" })
    end
    router:chat()
    engine.handler = function(call)
      call:begin_stream()
      call:event({ error = { message = "no" } })
      call:event("[DONE]")
      call:end_stream()
    end
    router:stream():finish()
    assert.same({}, figures(router, "ttft latency"))
    engine.handler = usual
    router:chat()
    local seen = figures(router, "ttft latency decoding_length")
    assert.same({ latency = seen.latency or 0 }, seen)
  end)

  it("do not blame the engine for a slow client", function()
    local router = start({
      args = { "--max-unsent-size", "1KiB" },
      handler = function(call)
        call:begin_stream()
        for _ = 1, 24 do
          call:token(traffic.filler(traffic.MIB))
        end
        call:finish()
      end,
    })
    local client = router:begin_chat({ stream = true })
    client:pause()
    traffic.wait_counts(router, { in_decode = 1 })
    e2e.sleep(0.3) -- the client's slowness
    client:resume()
    client:response():finish()
    assert.same({ finished = 1 }, figures(router, "latency decoding_length finished"))
  end)
end)
