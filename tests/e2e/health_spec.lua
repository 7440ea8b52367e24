local e2e = require("support")
local engines = require("support.engines")
local health = require("support.health")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local OFTEN = "--health-check-interval=0.05"
local SELDOM = "--health-check-interval=1h"
local NO_SLOW_START = "--slow-start=0"

-- A router on two workers that prefers `a` to `b`.
local function start(args, files, options)
  files, options = files or {}, options or {}
  files["policy.lua"] = not options.policy and (files["policy.lua"] or scripted.pick(1)) or nil
  options.admin, options.workers, options.args = true, 2, args
  return scripted.start(files, options)
end

local function ejections(router, labels)
  return samples.scrape(router):sum("perigee_backend_ejections_total", labels) or 0
end

local function count(text, name)
  return select(2, text:gsub(name, ""))
end

local function reset(call)
  call:reset()
end

describe("health checks", function()
  it("eject a backend that no request has tried, and bring it back", function()
    local router, a, b = start({ OFTEN, NO_SLOW_START })
    health.set_status(a, 503)
    health.wait_for(router, a, "down")
    assert.equal("bbbb", scripted.sequence(router, 4))
    assert.equal(0, #a.calls)
    router:wait_for_log(a.url .. " is down: /health answered 503")
    local row = engines.row(router, a)
    assert.same({ false, "/health answered 503" }, { row.healthy, row.health_error })
    local page = samples.scrape(router)
    for backend, down in pairs({ [a] = 1, [b] = 0 }) do
      assert.equal(down, page:sum("perigee_backend_down", { server = backend.url }))
      assert.equal(1 - down, page:sum("vllm:healthy_pods_total", { server = backend.url }))
    end
    assert.equal(1, ejections(router, { server = a.url, reason = "check" }))

    health.set_status(a, 200)
    row = health.wait_for(router, a, "up")
    assert.same({ true, e2e.null }, { row.healthy, row.health_error })
    assert.equal("aaaa", scripted.sequence(router, 4))
  end)

  it("must fail and pass as often in a row as the flags say", function()
    local router, a =
      start({ OFTEN, NO_SLOW_START, "--health-check-failures=3", "--health-check-passes=2" })
    local statuses, seen = { 500, 500, 200, 500, 500, 500, 200, 500, 200, 200, 200 }, {}
    a.health = function(call)
      table.insert(seen, statuses[#seen + 1] and engines.row(router, a).health or nil)
      call:reply(statuses[#seen])
    end
    e2e.wait("every check", function()
      return #seen == #statuses
    end)
    assert.equal("up up up up up up down down down down up", table.concat(seen, " "))
  end)

  for _, status in ipairs({ 401, 404, 429, 501 }) do
    it(("take %d for a sign of life"):format(status), function()
      local router, a = start({ OFTEN })
      health.set_status(a, status)
      health.wait_for_checks(a, 4)
      assert.equal(0, ejections(router))
    end)
  end

  it("eject a backend that hangs, and wait for it on behalf of no other", function()
    local router, a, b = start({ OFTEN, "--health-check-timeout=1" })
    health.set_status(a, nil)
    health.wait_for(router, a, "down")
    assert.equal("up", engines.row(router, b).health)
    assert.is_true(health.checks(b) > health.checks(a))
  end)

  it("forgive a slow /health while tokens flow", function()
    local router, a = start({ OFTEN, "--health-check-timeout=1" }, nil, { handler = e2e.stall })
    router:begin_chat({ stream = true })
    local call = a:next_call()
    call:begin_stream()
    a.health = function()
      call:token("x")
    end
    health.wait_for_checks(a, 4)
    assert.equal(0, ejections(router))
  end)

  it("come early after an engine's 500", function()
    local router, a = start({ SELDOM })
    e2e.wait("the first check", function()
      return health.checks(a) == 1
    end)
    health.set_status(a, 503)
    a.handler = function(call)
      call:reply(500, { error = { message = "the engine's core has died" } })
    end
    assert.equal(500, router:chat().status)
    health.wait_for(router, a, "down")
  end)

  it("can be turned off, and an ejected backend still returns", function()
    local router, a = start({ "--health-check-interval=0", NO_SLOW_START })
    a:stop()
    assert.equal("b", scripted.served_by(router))
    health.wait_for(router, a, "down")
    a:start()
    health.wait_for(router, a, "up")
    assert.equal(0, health.checks(a))
  end)
end)

describe("requests", function()
  it(
    "eject a backend that refuses a connection, which returns long before a check is due",
    function()
      local router, a = start({ SELDOM, NO_SLOW_START })
      a:stop()
      assert.equal("bbbbbb", scripted.sequence(router, 6))
      assert.equal(1, samples.scrape(router):sum("perigee_retries_total"))
      router:wait_for_log(a.url .. " is down: cannot connect")
      a:start()
      health.wait_for(router, a, "up")
      assert.equal("a", scripted.served_by(router))
      assert.equal(1, ejections(router, { reason = "unreachable" }))
    end
  )

  it("eject after --eject-after broken answers in a row, and a good one ends the run", function()
    local router, a, b = start({ SELDOM, "--health-check-passes=1000" })
    -- A reset of a pooled connection would be taken for the engine's keep-alive timeout.
    local function cut(call)
      call:send("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
      call:close()
    end
    for _, handler in ipairs({ cut, cut, b.handler, cut, cut }) do
      a.handler = handler
      scripted.served_by(router)
      assert.equal("up", engines.row(router, a).health)
    end
    assert.equal("bbb", scripted.sequence(router, 3))
    assert.equal(6, #a.calls)
    router:wait_for_log(a.url .. " is down: 3 in a row failed")
  end)

  it("do not eject a backend that is still giving others their answers", function()
    local router, a = start({ SELDOM }, nil, { handler = e2e.stall })
    for _ = 1, 2 do
      router:begin_chat({ stream = true })
      local call = a:next_call()
      call:begin_stream()
      call:token("x")
    end
    traffic.wait_counts(router, { in_decode = 2 })
    a.handler = reset
    for i = 1, 5 do
      assert.equal("up", engines.row(router, a).health)
      router:begin_chat()
      traffic.wait_counts(router, { in_prefill = i })
      e2e.wait("the retry", function()
        return samples.scrape(router):sum("perigee_retries_total") == i
      end)
    end
    router:wait_for_log(a.url .. " is down: 5 in a row failed")
  end)

  it("eject nothing with --eject-after 0", function()
    local router, a = start({ SELDOM, "--eject-after=0", "--health-check-failures=1000" })
    a:stop()
    assert.equal("bbbbb", scripted.sequence(router, 5))
    assert.equal(5, samples.scrape(router):sum("perigee_retries_total"))
  end)

  for _, status in ipairs({ 400, 401, 404, 413, 422, 429, 500, 503 }) do
    it(("never eject by getting %d"):format(status), function()
      local router, a = start({ SELDOM, "--eject-after=1" })
      a.handler = function(call)
        call:reply(status, { error = { message = "no" } })
      end
      for _ = 1, 8 do
        router:chat()
      end
      assert.same({ 8, "up" }, { #a.calls, engines.row(router, a).health })
    end)
  end

  it("never eject by an error within a stream, or because their clients leave", function()
    local router, a = start({ SELDOM, "--eject-after=1" }, nil, { mocks = 1, handler = e2e.stall })
    for _, code in ipairs({ 400, 500, 503 }) do
      local client = router:begin_chat({ stream = true })
      local call = a:next_call()
      call:begin_stream()
      call:token("x")
      call:event({ error = { message = "no", code = code } })
      call:event("[DONE]")
      call:end_stream()
      client:response():finish()

      client = router:begin_chat({ stream = true })
      call = a:next_call()
      client:reset()
      call:wait_closed()
    end
    assert.equal("up", engines.row(router, a).health)
  end)

  it("eject a backend for longer each time, if only its /health works", function()
    local router, a = start({ SELDOM, NO_SLOW_START, "--eject-after=1" })
    a.handler = reset
    for _, note in ipairs({ ":", " again, for at least 1 s", " again, for at least 2 s" }) do
      health.wait_for(router, a, "up")
      assert.equal("b", scripted.served_by(router))
      router:wait_for_log(a.url .. " is down" .. note)
    end
  end)
end)

describe("an ejected backend", function()
  it("is still tried when all are, or when the others have failed the request", function()
    local router, a, b = start({ OFTEN, NO_SLOW_START })
    health.set_status(a, 500)
    health.set_status(b, 500)
    health.wait_for(router, a, "down")
    health.wait_for(router, b, "down")
    assert.equal("a", scripted.served_by(router))

    health.set_status(b, 200)
    health.wait_for(router, b, "up")
    assert.equal("b", scripted.served_by(router))
    b.handler = reset
    assert.equal("a", scripted.served_by(router))
  end)

  it("comes after a fallback_only one", function()
    local router, a = start({ OFTEN }, nil, { backends = { {}, { fallback_only = true } } })
    health.set_status(a, 500)
    health.wait_for(router, a, "down")
    assert.equal("b", scripted.served_by(router))
  end)

  it("gets no waiter from a backend that is only full, until it is back", function()
    local router, a, b = start({ OFTEN, "--backend-capacity=1" })
    b.handler = e2e.stall
    health.set_status(a, 500)
    health.wait_for(router, a, "down")
    router:begin_chat()
    b:next_call()
    local waiter = router:begin_chat()
    traffic.wait_counts(router, { queued = 1 })
    assert.equal(0, #a.calls)
    health.set_status(a, 200)
    assert.equal("Hello from a", waiter:response():text())
  end)

  it("keeps its streams and its counts, through a reload and its return", function()
    local router, a = start({ OFTEN }, nil, { handler = e2e.stall })
    local client = router:begin_chat({ stream = true })
    local stream = a:next_call()
    stream:begin_stream()
    stream:token("One")
    router:begin_chat()
    local whole = a:next_call()
    local load = { in_prefill = 1, in_decode = 1 }

    health.set_status(a, 500)
    health.wait_for(router, a, "down")
    traffic.wait_counts(router, load)
    assert.is_true((router:reload()))
    assert.equal("down", engines.row(router, a).health)
    traffic.wait_counts(router, load)
    health.set_status(a, 200)
    health.wait_for(router, a, "warming")
    traffic.wait_counts(router, load)

    stream:token(" two")
    stream:finish()
    whole:answer()
    assert.equal("One two", client:response():text())
    traffic.wait_idle(router)
  end)

  it("is known to scripts, by its fields and by on_backend", function()
    local router, a = start({ OFTEN, "--slow-start=1h" }, {
      ["show.lua"] = scripted.answering([[
        local first = perigee.backends("m")[1]
        return { first.healthy, first.health }]]),
      ["hear.lua"] = [[return { on_backend = function(event)
        perigee.log("heard", event.kind, event.url, event.initial)
      end }]],
    })
    assert.same({ true, "up" }, scripted.value(router))
    health.set_status(a, 500)
    router:wait_for_log("heard down " .. a.url .. " false")
    assert.same({ false, "down" }, scripted.value(router))
    router:reload()
    router:wait_for_log("heard down " .. a.url .. " true")
    health.set_status(a, 200)
    router:wait_for_log("heard up " .. a.url .. " false")
    assert.same({ true, "warming" }, scripted.value(router))
    assert.equal(3, #router:log_lines("heard down") + #router:log_lines("heard up"))
  end)
end)

describe("a slow start", function()
  local function return_of(router, mock)
    mock:stop()
    health.wait_for(router, mock, "down")
    mock:start()
    health.wait_for(router, mock, "warming")
  end

  it("gives a backend a tenth of what its policy would at first", function()
    local router, a = start({ OFTEN, "--slow-start=1h" })
    return_of(router, a)
    -- 30 are expected, and either bound is passed less than once in a million runs.
    local share = count(scripted.sequence(router, 300), "a")
    assert.is_true(share >= 7 and share <= 60, share .. " of 300")
  end)

  it("ends with the full share", function()
    local router, a = start({ OFTEN, "--slow-start=3" })
    return_of(router, a)
    health.wait_for(router, a, "up")
    assert.equal(("a"):rep(20), scripted.sequence(router, 20))
  end)

  it("keeps least_loaded from piling requests on the idle backend", function()
    local router, a, b = start(
      { OFTEN, "--slow-start=1h" },
      nil,
      { policy = "least_loaded", handler = e2e.stall }
    )
    return_of(router, a)
    for i = 1, 60 do
      router:begin_chat()
      e2e.wait("the request", function()
        return #a.calls + #b.calls == i
      end)
    end
    assert.is_true(#a.calls <= 6, #a.calls .. " of 60")
  end)

  it("does not send a ring's key to and fro", function()
    local router, a = start({ OFTEN, "--slow-start=720h" }, {
      ["policy.lua"] = [[return { route = function(req, backends)
        return perigee.ring(backends):get(req:get("user"))
      end }]],
    })
    return_of(router, a)
    for user = 1, 40 do
      local names = scripted.sequence(router, 5, { user = user })
      assert.equal(names:sub(1, 1):rep(5), names)
    end
  end)

  it("makes no request wait or fail", function()
    local router, a, b = start({ OFTEN, "--slow-start=1h", "--backend-capacity=1" }, {
      ["policy.lua"] = [[return { route = function(req, backends)
        if req:get("user") == "choosy" and backends[1] ~= perigee.backends("m")[1] then
          return nil, "only the first will do"
        end
        return req:get("user") == "last" and backends[#backends] or backends[1]
      end }]],
    })
    return_of(router, a)
    assert.equal(("a"):rep(10), scripted.sequence(router, 10, { user = "choosy" }))
    b.handler = e2e.stall
    router:begin_chat({ user = "last" })
    b:next_call()
    assert.equal(("a"):rep(10), scripted.sequence(router, 10))
  end)
end)

describe("a sleeping engine", function()
  local function set_awake(mock, value)
    mock.metrics = engines.vllm({ ['engine_sleep_state{sleep_state="awake"}'] = value })
  end

  it("gets no requests until it wakes, even if it is the last", function()
    local a, b = unpack(e2e.mocks(2, { owned_by = "vllm" }))
    local router = engines.start({ a, b }, { ["policy.lua"] = scripted.pick(1) })
    set_awake(a, 0)
    assert.is_false(health.wait_for(router, a, "asleep").healthy)
    assert.equal("bbbb", scripted.sequence(router, 4))
    set_awake(b, 0)
    health.wait_for(router, b, "asleep")
    assert.equal(503, router:chat().status)
    assert.same({ 0, 4 }, { #a.calls, #b.calls })

    set_awake(a, 1)
    health.wait_for(router, a, "up")
    assert.equal("a", scripted.served_by(router))
  end)
end)
