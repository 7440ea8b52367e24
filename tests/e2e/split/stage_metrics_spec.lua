local e2e = require("support")
local samples = require("support.samples")
local scripted = require("support.scripted")

local PATH = "/prometheus/metrics"

-- The stages as a script makes them, with one retry of the prefill.
local STAGES = [[return { on_request = function(req)
  if req:header("x-encode") then
    req:leg({ role = "encode", edits = { stream = false } }):wait():body()
  end
  for attempt = 1, 2 do
    local answer = req:leg({ role = "prefill", edits = { stream = false } }):wait()
    answer:body()
    if answer.status == 200 then
      return req:leg({ role = "decode" }):relay() and nil
    elseif attempt == 2 then
      return req:respond(answer.status, {})
    end
  end
end }]]

local function start(files)
  local backends = { { role = "encode" }, { role = "prefill" }, { role = "decode" } }
  return scripted.start(files or { ["stages.lua"] = STAGES }, { backends = backends, workers = 2 })
end

-- Waits until these are all the counters, and the histograms' counts, that are not 0.
local function expect(router, expected)
  e2e.eventually(function()
    local moved = {}
    for name, found in pairs(samples.scrape(router, PATH).by_name) do
      local short = name:match("^(.*)_total$") or name:match("^(.*)_latency_seconds_count$")
      if short and found[1].value > 0 then
        moved[short] = found[1].value
      end
    end
    assert.same(expected, moved)
  end)
end

describe(PATH, function()
  it("has TensorRT-LLM's names and buckets from the start, and /metrics has none", function()
    local before = os.time()
    local router = start()
    local page, main = samples.scrape(router, PATH), samples.scrape(router)
    local short = "0.001 0.005 0.01 0.02 0.04 0.06 0.08 0.1 0.25 0.5 0.75 1.0 2.5 5.0 7.5 10.0 "
      .. "20.0 40.0 80.0 160.0 640.0 2560.0 +Inf"
    local long = "0.1 0.3 0.5 0.8 1.0 1.5 2.0 2.5 5.0 10.0 15.0 20.0 30.0 40.0 50.0 60.0 120.0 "
      .. "240.0 480.0 960.0 1920.0 +Inf"
    local counters = "total_requests stream_requests nonstream_requests validation_exceptions "
      .. "http_exceptions internal_errors total_responses"
    local histograms = { queue_latency_seconds = short }
    for _, leg in ipairs({ "ctx", "gen", "mme" }) do
      counters = counters .. (" total error retry completed"):gsub("%a+", leg .. "_%0_requests")
      histograms[leg .. "_first_token_latency_seconds"] = short
      histograms[leg .. "_per_token_latency_seconds"] = short
      histograms[leg .. "_complete_latency_seconds"] = long
    end

    local expected, types = {}, {}
    for name in counters:gmatch("%S+") do
      expected[name .. "_total"], expected[name .. "_created"] = "counter", "gauge"
    end
    for name, bounds in pairs(histograms) do
      expected[name], expected[name .. "_created"] = "histogram", "gauge"
      local found = {}
      for i, bucket in ipairs(page:find(name .. "_bucket")) do
        found[i] = bucket.labels.le
      end
      assert.equal(bounds, table.concat(found, " "))
    end
    for name, kind in page.text:gmatch("# TYPE (%S+) (%a+)") do
      types[name] = kind
      assert.is_nil(main.text:find("# TYPE " .. name, 1, true))
    end
    assert.same(expected, types)
    assert.near(before, page:sum("gen_total_requests_created"), 30)
    expect(router, {})
  end)

  it("counts each stage as it goes, and times a stream's reads", function()
    local router, _, _, decoder = start()
    decoder.handler = e2e.stall
    local client = router:begin_chat({ stream = true }, { ["x-encode"] = "1" })
    local call = decoder:next_call()
    local expected = { total_requests = 1, stream_requests = 1, queue = 1, gen_total_requests = 1 }
    for _, name in ipairs({ "total_requests", "completed_requests", "complete" }) do
      expected["ctx_" .. name], expected["mme_" .. name] = 1, 1
    end
    expect(router, expected)

    e2e.sleep(0.11)
    call:begin_stream()
    call:token("a")
    local response = client:response()
    response:next_event()
    call:token("b")
    response:next_event()
    expected.total_responses, expected.gen_first_token, expected.gen_per_token = 1, 1, 1
    expect(router, expected)

    call:finish()
    response:finish()
    local page = samples.scrape(router, PATH)
    assert.equal(1, page:sum("gen_completed_requests_total"))
    assert.equal(0, page:sum("gen_first_token_latency_seconds_bucket", { le = "0.1" }))
    assert.equal(0, page:sum("gen_complete_latency_seconds_bucket", { le = "0.1" }))
    assert.equal(1, page:sum("gen_complete_latency_seconds_bucket", { le = "60.0" }))
  end)

  it("counts a retried leg once, and as an error only if the retry fails too", function()
    local router, _, prefiller = start()
    local statuses = { 500, 200, 500, 500, 400, 400 }
    prefiller.handler = function(call)
      call:reply(table.remove(statuses, 1), {})
    end
    assert.same(
      { 200, 500, 400 },
      { router:chat().status, router:chat().status, router:chat().status }
    )
    assert.equal(400, router:post("/v1/chat/completions", "{").status)
    expect(router, {
      total_requests = 3,
      nonstream_requests = 3,
      validation_exceptions = 1,
      total_responses = 1,
      internal_errors = 1,
      http_exceptions = 1,
      queue = 3,
      ctx_total_requests = 3,
      ctx_retry_requests = 3,
      ctx_error_requests = 2,
      ctx_completed_requests = 3,
      ctx_complete = 1,
      gen_total_requests = 1,
      gen_completed_requests = 1,
      gen_complete = 1,
    })
  end)

  it("counts a bad hand-off as a failure, with its retry, under a protocol", function()
    local context = {
      choices = { { finish_reason = "length", disaggregated_params = { ctx_request_id = 1 } } },
    }
    local replies = { {}, context, {}, {} }
    local mocks = e2e.mocks(3, {
      handler = function(call)
        local is_context = call.json.disaggregated_params.request_type == "context_only"
        return is_context and call:reply(200, table.remove(replies, 1)) or call:answer()
      end,
    })
    local args = { "--disaggregation=trtllm", "--static-roles=prefill,prefill,decode" }
    local router = e2e.router({ backends = mocks, args = args })
    assert.equal(200, router:chat().status)
    assert.equal(502, router:chat().status)
    expect(router, {
      total_requests = 2,
      nonstream_requests = 2,
      total_responses = 1,
      internal_errors = 1,
      queue = 2,
      ctx_total_requests = 2,
      ctx_retry_requests = 2,
      ctx_error_requests = 1,
      ctx_completed_requests = 2,
      ctx_complete = 4,
      gen_total_requests = 1,
      gen_completed_requests = 1,
      gen_complete = 1,
    })
  end)

  it("counts the leg of a client that leaves as completed, and not as an error", function()
    local router, _, prefiller = start()
    prefiller.handler = e2e.stall
    local client = router:begin_chat()
    prefiller:next_call()
    client:close()
    expect(router, {
      total_requests = 1,
      nonstream_requests = 1,
      queue = 1,
      ctx_total_requests = 1,
      ctx_completed_requests = 1,
    })
  end)

  it("leaves a script's metric of the same name alone", function()
    local router = start({
      ["own.lua"] = [[local own = perigee.metrics.counter("total_requests_total", { help = "x" })
        return { on_request = function(req) own:add(5) return req:respond(200, {}) end }]],
    })
    router:chat()
    assert.equal(5, samples.scrape(router):sum("total_requests_total"))
    expect(router, { total_requests = 1, nonstream_requests = 1, total_responses = 1 })
  end)

  it("says what it needs, on a router without roles", function()
    local response = e2e.router({ backends = { e2e.mock() } }):get(PATH)
    assert.equal(404, response.status)
    scripted.contains(response.body, "needs --disaggregation")
  end)
end)
