-- What is recorded of a split request, under every protocol.
local collectors = require("support.collector")
local e2e = require("support")
local samples = require("support.samples")
local split = require("support.split")
local timelines = require("support.timelines")

local STATES = "Arrive, D_Allocated, D_Scheduling, Decode End, E_Allocated, E_Scheduling, "
  .. "First Token Finish, P_Allocated, P_Scheduling, Prefill End"

local function sorted(list, read)
  local texts = {}
  for i, item in ipairs(list) do
    texts[i] = read(item)
  end
  table.sort(texts)
  return table.concat(texts, ", ")
end

for _, protocol in ipairs(split.PROTOCOLS) do
  it(protocol .. " shows its stages in the timeline, the spans and the metrics", function()
    local collector = collectors.new()
    local encodes = protocol ~= "sglang" and protocol ~= "trtllm" -- the hand-off is vLLM's
    local stages = { "decode", encodes and "encode" or "prefill", encodes and "prefill" or nil }
    local expected = encodes and STATES or STATES:gsub("E_%a+, ", "")
    local fleet = split.start(protocol, {
      roles = stages,
      args = collectors.flags(collector, "--perf-metrics-max-requests=5"),
    })
    local content = { { type = "text", text = "Hello" }, split.image("AAAA") }
    -- A prefill that runs beside its decode is cancelled if the answer ends first.
    local plan = { decode_output = { "hold" } }
    local trip = fleet:begin(split.chat(content), plan, { ["x-request-id"] = "r" })
    trip:at("decode_output")
    fleet:wait_load(fleet.prefill[1], { inflight = 0 })
    trip:release("decode_output")
    assert.equal(200, trip:response():finish().status)
    fleet:settle()

    local states = sorted(timelines.of(fleet.router, "r").states, function(entry)
      return entry.state
    end)
    assert.equal(expected, states)
    local spans = { collector.request("r") }
    local events = sorted(table.remove(spans, 1).events, function(event)
      return event.name
    end)
    local roles = sorted(spans, function(span)
      return span.attributes["perigee.leg.role"]
    end)
    assert.same({ expected, table.concat(stages, ", ") }, { events, roles })

    local page = samples.scrape(fleet.router, "/prometheus/metrics")
    for _, prefix in ipairs({ "ctx_", "gen_", encodes and "mme_" or nil }) do
      for name, count in pairs({ total = 1, completed = 1, error = 0, retry = 0 }) do
        name = prefix .. name .. "_requests_total"
        assert.equal(count, page:sum(name), name)
      end
    end

    fleet.prefill[1].handler = function(call)
      call:reply(404)
    end
    fleet.decode[1].handler = fleet.prefill[1].handler
    local record = e2e.wait("a record", function()
      return fleet.router:get("/perf_metrics").json[1]
    end)
    assert.equal(fleet.prefill[1].url, "http://" .. record.ctx_server)
    assert.equal(fleet.decode[1].url, "http://" .. record.gen_server)
    for _, entry in ipairs({ record.ctx_perf_metrics, record.gen_perf_metrics }) do
      local times = entry.perf_metrics.timing_metrics
      assert.equal("r", entry.request_id)
      assert.is_true(record.disagg_server_arrival_time < times.arrival_time)
      assert.is_true(times.arrival_time < times.last_token_time)
    end
  end)
end

it("a resumed stream has an error and new legs, and the record of its last pair", function()
  local fleet =
    split.start("nixl", { roles = split.TWO_PAIRS, args = { "--perf-metrics-max-requests=5" } })
  local trip = fleet:serves(split.completion("Hello long"), { decode_output = { "reset" } })
  fleet:settle()

  local page, counts = samples.scrape(fleet.router, "/prometheus/metrics"), {}
  for i, name in ipairs({ "ctx_total", "gen_total", "gen_completed", "gen_error", "gen_retry" }) do
    counts[i] = page:sum(name .. "_requests_total")
  end
  assert.same({ 2, 2, 2, 1, 0 }, counts)
  local last_decode
  for _, call in ipairs(trip.calls) do
    last_decode = call.role == "decode" and call or last_decode
  end
  local records = fleet.router:get("/perf_metrics").json
  assert.same({ 1, last_decode.mock.url }, { #records, "http://" .. records[1].gen_server })
  local times = records[1].gen_perf_metrics.perf_metrics.timing_metrics
  assert.is_true(records[1].disagg_server_first_token_time < times.arrival_time)
end)
