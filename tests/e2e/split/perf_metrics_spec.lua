local e2e = require("support")
local samples = require("support.samples")
local scripted = require("support.scripted")

-- Ids from here on differ by less than a double can tell.
local ID_STEM = "92233720368547"
local ENTRY = '{"request_id": 1,"ctx_request_id":%s,"side":"%s",'
  .. '"perf_metrics":{"timing_metrics":{"arrival_time":%.6f}}}'
local CONTEXT = '{"id":"c","object":"chat.completion","model":"m","prompt_token_ids":[1,2],'
  .. '"usage":{"prompt_tokens":2,"completion_tokens":1,"total_tokens":3},'
  .. '"choices":[{"index":0,"message":{"role":"assistant","content":"a"},"finish_reason":"length",'
  .. '"disaggregated_params":{"request_type":"context_only","ctx_request_id":%s,'
  .. '"first_gen_tokens":[7]}}]}'

-- TensorRT-LLM, on a clock that is `skew` ahead. `routes` replace its own, by path.
local function engine(side, skew, owned_by)
  local mock = e2e.mock({ name = side, owned_by = owned_by or "tensorrt_llm" })
  mock.skew, mock.offset, mock.finished, mock.routes, mock.reads = skew, 0, {}, {}, 0
  local last_id = 10000

  function mock.give_entries(call)
    local entries = {}
    for i, request in ipairs(mock.finished) do
      entries[i] = ENTRY:format(request.id, side, request.arrived + mock.offset)
    end
    mock.finished, mock.reads = {}, mock.reads + 1
    call:reply(200, "[" .. table.concat(entries, ", ") .. "]")
  end

  function mock.handler(call)
    local now = e2e.now() + mock.skew
    if mock.routes[call.path] then
      return mock.routes[call.path](call)
    elseif call.path == "/perf_metrics" then
      return mock.give_entries(call)
    elseif call.path == "/steady_clock_offset" and call.method == "GET" then
      return call:reply(200, ('{"receive_ts":%.6f,"transmit_ts":%.6f}'):format(now, now))
    elseif call.path == "/steady_clock_offset" then
      mock.offset = call.json.offset
      return call:reply(200)
    end
    last_id = last_id + 1
    local id = call.body:match('"ctx_request_id":%s*(%d+)') or ID_STEM .. last_id
    table.insert(mock.finished, { id = id, arrived = now })
    return side == "ctx" and call:reply(200, CONTEXT:format(id)) or call:answer()
  end
  return mock
end

local function start(limit, owned_by)
  local context, generation = engine("ctx", 5000, owned_by), engine("gen", -70, owned_by)
  local args = { "--disaggregation=trtllm", "--static-roles=prefill,decode" }
  args[3] = limit and "--perf-metrics-max-requests=" .. limit
  return e2e.router({ backends = { context, generation }, args = args }), context, generation
end

-- On one connection, whose worker has handed a request over before it takes the next.
local function serve(router, count)
  local connection = router:connect()
  for _ = 1, count do
    assert.equal(200, connection:chat().status)
  end
  connection:get("/health")
end

local function read(router)
  local response = router:get("/perf_metrics")
  assert.equal(200, response.status)
  return response.json, response.body
end

local function ids_in(body)
  local ids = {}
  for id in body:gmatch('"ctx_request_id":' .. ID_STEM .. '(%d+),"side":"gen"') do
    ids[#ids + 1] = tonumber(id) - 10000
  end
  return ids
end

local function times_of(entry)
  return entry.perf_metrics.timing_metrics
end

local function assert_aligned(record)
  for _, entry in ipairs({ record.ctx_perf_metrics, record.gen_perf_metrics }) do
    assert.near(record.disagg_server_arrival_time, times_of(entry).arrival_time, 5)
  end
end

describe("/perf_metrics", function()
  it("joins the engines' own entries by their exact ids, once, and only when it is read", function()
    local router, context, generation = start(10)
    serve(router, 2)
    assert.equal(200, router:connect():request("HEAD", "/perf_metrics").status)
    assert.same({ 2, 2 }, { #context.calls, #generation.calls })
    table.insert(context.finished, table.remove(context.finished, 1))

    local records, body = read(router)
    assert.same({ 1, 2 }, ids_in(body))
    for record in body:gmatch('"ctx_perf_metrics":.-"gen_server"') do
      local context_id, generation_id = record:match('{"request_id": 1,%D+(%d+).*_id":(%d+),"side')
      assert.equal(assert(context_id), generation_id)
    end
    local record = records[2]
    assert.equal("127.0.0.1:" .. context.port, record.ctx_server)
    assert.equal("127.0.0.1:" .. generation.port, record.gen_server)
    assert.same({ "ctx", "gen" }, { record.ctx_perf_metrics.side, record.gen_perf_metrics.side })
    assert.is_true(record.disagg_server_first_token_time > record.disagg_server_arrival_time)
    assert.equal("[]", select(2, read(router)))
  end)

  it("aligns the clocks, also of an engine that has restarted", function()
    local router, _, generation = start(10)
    serve(router, 1)
    assert_aligned(read(router)[1])
    generation:drop_connections()
    generation.skew, generation.offset = 123456, 0
    serve(router, 1)
    assert_aligned(read(router)[1])
  end)

  it("keeps an unfinished record, and its context entry, for the next read", function()
    local router, _, generation = start(10)
    serve(router, 2)
    local late = table.remove(generation.finished, 1)
    assert.same({ 2 }, ids_in(select(2, read(router))))
    generation.finished = { late }
    local records, body = read(router)
    assert.same({ 1 }, ids_in(body))
    assert.equal("ctx", records[1].ctx_perf_metrics.side)
  end)

  it("keeps only the newest requests, and says so", function()
    local router = start(3)
    serve(router, 5)
    assert.same({ 3, 4, 5 }, ids_in(select(2, read(router))))
    router:wait_for_log("raise --perf-metrics-max-requests")
  end)

  it("gives each record to one of many readers, whichever worker served it", function()
    local router = start(1000)
    e2e.parallel(8, function()
      serve(router, 50)
    end)
    local seen, expected = {}, {}
    e2e.parallel(8, function()
      local records, body = read(router)
      assert.equal(#records, #ids_in(body))
      for _, id in ipairs(ids_in(body)) do
        seen[id] = (seen[id] or 0) + 1
      end
    end)
    for id = 1, 400 do
      expected[id] = 1
    end
    assert.same(expected, seen)
  end)

  it(
    "asks the engines at once, serves meanwhile, and loses nothing to a reader that leaves",
    function()
      local router, context, generation = start(10)
      serve(router, 1)
      local held = {}
      local function hold(call)
        held[#held + 1] = call
      end
      context.routes["/perf_metrics"], generation.routes["/perf_metrics"] = hold, hold
      local reader = router:begin("GET", "/perf_metrics")
      e2e.wait("both engines to be asked", function()
        return #held == 2
      end)
      reader:close()
      serve(router, 1)
      e2e.wait("the router to see the reader leave", function()
        return samples.scrape(router):sum("perigee_client_connections") == 3
      end)
      for _, call in ipairs(held) do
        call.mock.routes = {}
        call.mock.give_entries(call)
      end
      assert.same({ 1, 2 }, ids_in(select(2, read(router))))
    end
  )

  for cause, answer in pairs({
    ["status 500"] = { 500, "[]" },
    ["not a JSON array"] = { 200, "{}" },
    ["invalid JSON"] = { 200, "[{" },
  }) do
    it("names an engine's fault, and keeps the request: " .. cause, function()
      local router, _, generation = start(10)
      serve(router, 1)
      generation.routes["/perf_metrics"] = function(call)
        call:reply(unpack(answer))
      end
      assert.same({}, (read(router)))
      router:wait_for_log(generation.url .. ": cannot read /perf_metrics: " .. cause)
      generation.routes = {}
      assert.equal("ctx", read(router)[1].ctx_perf_metrics.side)
    end)
  end

  it("passes over entries that have no id, and a clock that makes no sense", function()
    local router, context = start(10)
    serve(router, 1)
    context.routes["/steady_clock_offset"] = function(call)
      call:reply(200, '{"receive_ts":1e999,"transmit_ts":"now"}')
    end
    context.routes["/perf_metrics"] = function(call)
      local bare = ('{"ctx_request_id":%s,"perf_metrics":7}'):format(context.finished[1].id)
      call:reply(200, '[1,null,"x",[],{},{"ctx_request_id":null},' .. bare .. "]")
    end
    assert.equal(7, read(router)[1].ctx_perf_metrics.perf_metrics)
    router:wait_for_log("its times are on its own clock")
  end)

  for _, owned_by in ipairs({ "vllm", "tensorrt_llm" }) do
    it("gives the router's own timings for an engine without the route: " .. owned_by, function()
      local router, context, generation = start(10, owned_by)
      local asked = 0
      local function refuse(call)
        asked = asked + 1
        call:reply(404)
      end
      context.routes = { ["/perf_metrics"] = refuse, ["/steady_clock_offset"] = refuse }
      generation.routes = context.routes
      local connection = router:connect()
      connection:stream(nil, { ["x-request-id"] = 'a"b' }):finish()

      local record = connection:get("/perf_metrics").json[1]
      local prefill, decode = record.ctx_perf_metrics, record.gen_perf_metrics
      assert.same({ "router", 'a"b' }, { prefill.measured_by, decode.request_id })
      local times = {
        record.disagg_server_arrival_time,
        times_of(prefill).arrival_time,
        times_of(prefill).last_token_time,
        times_of(decode).arrival_time,
        times_of(decode).first_token_time,
      }
      for i = 2, #times do
        assert.is_true(times[i] > times[i - 1])
      end
      assert.equal(record.disagg_server_first_token_time, times_of(decode).first_token_time)
      assert.is_true(times_of(decode).last_token_time >= times_of(decode).first_token_time)
      assert.equal(owned_by == "vllm" and 0 or 4, asked)
    end)
  end

  it("is off by default, and says so", function()
    local router, context = start()
    serve(router, 1)
    local response = router:get("/perf_metrics")
    assert.same({ 200, "[]", 1 }, { response.status, response.body, #context.calls })
    scripted.contains(response.headers["x-perigee-warning"], "--perf-metrics-max-requests is 0")
    router:wait_for_log("/perf_metrics is always empty")
  end)
end)
