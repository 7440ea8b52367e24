-- Before its first output, any request may go to another backend.
local e2e = require("support")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local function answering(status)
  return function(call)
    local body = ('{"error": "%d from %s"}'):format(status, call.mock.name)
    call:reply(status, body, { ["Retry-After"] = "7" })
  end
end

local function resetting(call)
  call:reset()
end

local function streaming(...)
  local events = { ... }
  return function(call)
    call:begin_stream()
    for _, event in ipairs(events) do
      call:event(event)
    end
    call:end_stream()
  end
end

-- Mocks that are tried in order, with these handlers; `false` is the usual one.
local function start(handlers, args, files)
  files = files or {}
  files["policy.lua"] = scripted.pick(1)
  local started = { scripted.start(files, { mocks = #handlers, admin = true, args = args }) }
  local router = table.remove(started, 1)
  for i, mock in ipairs(started) do
    mock.handler = handlers[i] or mock.handler
  end
  return router, started
end

local function counted(router, name, reason)
  return samples.scrape(router):sum(name, { reason = reason })
end

describe("a request is sent again, unchanged,", function()
  local ERROR = '{"error":{"message":"dead","code":500}}'
  local ABORTED = '{"choices":[{"message":{"content":"Hel"},"finish_reason":"abort"}]}'
  for name, case in pairs({
    ["429"] = { answering(429), "busy" },
    ["502"] = { answering(502), "busy" },
    ["503"] = { answering(503), "busy" },
    ["a reset"] = { resetting, "reset" },
    ["what is not HTTP"] = {
      function(call)
        call:send("what\r\n\r\n")
      end,
      "garbled",
    },
    ["half of a whole answer"] = {
      function(call)
        call:send("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
        call:close()
      end,
      "eof",
      only = false,
    },
    ["an aborted whole answer"] = {
      function(call)
        call:reply(200, ABORTED)
      end,
      "abort",
      only = false,
    },
    ["a stream with no event"] = { streaming(), "eof", only = true },
    ["a stream with only an error"] = { streaming(ERROR, "[DONE]"), "error", only = true },
  }) do
    for _, stream in ipairs(case.only == nil and { false, true } or { case.only }) do
      it(("after %s, with stream %s"):format(name, stream), function()
        local router, mocks = start({ case[1], false })
        local response = router:chat({ stream = stream, n = 2, tool_choice = "required" })
        assert.equal("Hello from b", response:text())
        assert.is_nil(response.headers["retry-after"])
        assert.equal(mocks[1].calls[1].body, mocks[2].calls[1].body)
        assert.equal(1, counted(router, "perigee_retries_total", case[2]))
        traffic.wait_idle(router)
      end)
    end
  end

  it("after the stream's head has gone out", function()
    local router, mocks = start({ e2e.stall, false })
    local client = router:begin_chat({ stream = true })
    local call = mocks[1]:next_call()
    call:begin_stream()
    local response = client:response()
    call:reset()
    assert.equal("Hello from b", response:text())
  end)

  it("after its role has gone out, which then comes once, under one id", function()
    local router, mocks = start({ e2e.stall, false })
    local client = router:begin_chat({ stream = true, response_format = { type = "json_object" } })
    local call = mocks[1]:next_call()
    call:begin_stream()
    call:token("")
    local response = client:response()
    response:next_event()
    call:reset()
    assert.equal("Hello from b", response:text())
    assert.equal(1, select(2, response.body:gsub('"role"', "")))
    assert.is_nil(response.body:find("cmpl-b", 1, true))
    assert.equal(call.body, mocks[2].calls[1].body)
    assert.equal(1, counted(router, "perigee_retries_total", "reset"))
  end)

  it("and scripts see only the answer that counts", function()
    local router = start({ answering(503), false }, nil, {
      ["seen.lua"] = [[return { on_response = function(req, res)
        res:set_header("x-seen", (req.ctx.seen or "") .. res.status .. " on " .. req.attempt)
        req.ctx.seen = "more, "
      end }]],
    })
    assert.equal("200 on 2", router:chat().headers["x-seen"])
  end)
end)

describe("an engine's own answer passes through untouched", function()
  for _, status in ipairs({ 400, 401, 404, 413, 422, 500 }) do
    it("at once when it is " .. status, function()
      local router, mocks = start({ answering(status), false })
      local response = router:chat()
      assert.same({ status, "7" }, { response.status, response.headers["retry-after"] })
      assert.equal(('{"error": "%d from a"}'):format(status), response.body)
      assert.same({ 1, 0 }, e2e.call_counts(mocks))
    end)
  end

  it("when a stream's error blames the request", function()
    local event = '{"error":{"message":"too long","type":"BadRequestError","code":400}}'
    local router, mocks = start({ streaming(event, "[DONE]"), false })
    assert.equal(("data: %s\n\ndata: [DONE]\n\n"):format(event), router:stream():finish().body)
    assert.same({ 1, 0 }, e2e.call_counts(mocks))
  end)

  it("when it is the last busy one of --max-attempts", function()
    local router, mocks = start({ answering(503), answering(429), false }, { "--max-attempts", 2 })
    local response = router:chat()
    assert.same({ 429, "7" }, { response.status, response.headers["retry-after"] })
    assert.equal('{"error": "429 from b"}', response.body)
    assert.same({ 1, 1, 0 }, e2e.call_counts(mocks))
    assert.equal(1, counted(router, "perigee_retries_refused_total", "attempts"))
    traffic.wait_idle(router)
  end)

  it("when it was busy and the others then broke", function()
    local router = start({ answering(503), resetting })
    assert.equal('{"error": "503 from a"}', router:chat().body)
  end)
end)

describe("a request that may be killing engines", function()
  for _, stream in ipairs({ false, true }) do
    it(("is not offered to a third, with stream %s"):format(stream), function()
      local router, mocks = start({ resetting, resetting, false }, { "--max-attempts", 9 })
      traffic.assert_error(router:chat({ stream = stream }), 502, "backend_reset")
      assert.same({ 1, 1, 0 }, e2e.call_counts(mocks))
      assert.equal(1, counted(router, "perigee_retries_refused_total", "two_deaths"))
    end)
  end

  it("is known as one on pooled connections too", function()
    local router, mocks = start({ answering(503), answering(503), false })
    router:chat()
    for i = 1, 2 do
      mocks[i].handler = function(call)
        e2e.spawn(function()
          call.mock:stop()
        end)
      end
    end
    assert.equal(502, router:chat().status)
    assert.same({ 2, 2, 1 }, e2e.call_counts(mocks))
  end)

  it("is not taken for one because engines are busy or down", function()
    local router, mocks = start(
      { resetting, answering(503), false, false },
      { "--max-attempts", 4 }
    )
    mocks[3]:stop()
    assert.equal("d", scripted.served_by(router))
  end)
end)

describe("the retry budget", function()
  local function retries_of(requests, ratio, floor)
    local args = { "--retry-budget", ratio, "--retry-floor", floor, "--retry-backoff", 0 }
    local router, mocks = start({ answering(503), answering(503), answering(503) }, args)
    local began = e2e.now()
    e2e.parallel(10, function()
      local client = router:connect()
      for _ = 1, requests / 10 do
        assert.equal(503, client:chat().status)
      end
    end)
    assert(e2e.now() - began < 9, "the requests did not fit in the budget's ten seconds")
    assert.is_number(counted(router, "perigee_retries_refused_total", "budget"))
    return #mocks[2].calls + #mocks[3].calls
  end

  it("keeps an outage from being multiplied", function()
    assert.near(100, retries_of(500, 0.2, 0), 2)
  end)

  it("has a floor, for a router with little traffic", function()
    assert.equal(15, retries_of(50, 0, 1.5))
  end)

  it("does not bind a resume", function()
    local args = { "--retry-budget", 0, "--retry-floor", 0, "--engine-kind", "llamacpp" }
    local router = start({
      function(call)
        call:begin_stream()
        call:token("So: ")
        call:close()
      end,
      false,
    }, args)
    assert.equal("So: Hello from b", router:stream():text())
  end)
end)

describe("the pause before a retry", function()
  it("is random, up to --retry-backoff", function()
    local router = start({ answering(503), false }, { "--retry-backoff", 0.4 })
    e2e.parallel(40, function()
      assert.equal("b", scripted.served_by(router))
    end)
    local pauses = {}
    e2e.eventually(function()
      for i, request in ipairs(router.admin:get("/admin/requests").json.requests) do
        pauses[i] = request.legs[2].started - request.legs[1].ended
      end
      assert.equal(40, #pauses)
    end)
    table.sort(pauses)
    assert.is_true(pauses[40] > 0.2 and pauses[40] - pauses[1] > 0.1)
  end)

  it("ends when the client leaves", function()
    local router, mocks = start({ answering(503), false }, { "--retry-backoff", 60 })
    for _ = 1, 3 do
      local client = router:begin_chat()
      mocks[1]:next_call()
      client:close()
    end
    e2e.eventually(function()
      assert.equal(3, samples.scrape(router):sum("perigee_requests_total"))
    end)
    traffic.wait_idle(router)
  end)
end)
