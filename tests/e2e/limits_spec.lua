local e2e = require("support")
local samples = require("support.samples")
local traffic = require("support.traffic")

local CHUNKED = { ["Transfer-Encoding"] = "chunked" }

local function head_of_size(size)
  local frame = "GET /health HTTP/1.1\r\nHost: h\r\nX-Pad: %s\r\n\r\n"
  return frame:format(("x"):rep(size - #frame + 2))
end

local function nested(depth)
  return '{"model":"m","a":' .. ("["):rep(depth - 1) .. ("]"):rep(depth - 1) .. "}"
end

local function announce(router, length, headers)
  headers = headers or {}
  headers["Content-Length"] = length
  return router:begin("POST", traffic.CHAT, nil, headers)
end

describe("the default limit", function()
  it("is 64 KiB of head, 64 MiB of body and a depth of 256", function()
    local router = traffic.pair()
    assert.equal(200, router:raw(head_of_size(65536)).status)
    assert.equal(431, router:raw(head_of_size(65537)).status)
    assert.equal(100, announce(router, 2 ^ 26, { Expect = "100-continue" }):response().status)
    assert.equal(413, announce(router, 2 ^ 26 + 1, { Expect = "100-continue" }):response().status)
    assert.equal(200, router:post(traffic.CHAT, nested(256)).status)
    assert.equal(400, router:post(traffic.CHAT, nested(257)).status)
  end)
end)

describe("the limit", function()
  it("--max-head-size counts each head alone, and no body", function()
    local router = traffic.pair(nil, { "--max-head-size", 1000 })
    local client = router:connect()
    assert.equal(200, client:post(traffic.CHAT, traffic.body_of_size(5000)).status)
    client:send(head_of_size(1000) .. head_of_size(1000) .. head_of_size(1001))
    assert.equal(200, client:response():finish().status)
    assert.equal(200, client:response():finish().status)
    traffic.assert_error(client:response(), 431, "head_too_large", "--max-head-size")
    traffic.assert_error(router:get("/" .. ("a"):rep(1000)), 431, "head_too_large")
  end)

  it("--max-head-size holds for trailers too", function()
    local router = traffic.pair(nil, { "--max-head-size", 1000 })
    local function with_trailer(size)
      local head = e2e.request_bytes("POST", traffic.CHAT, nil, CHUNKED)
      return router:raw(
        head .. e2e.chunk('{"model":"m"}') .. "0\r\nX: " .. ("x"):rep(size) .. "\r\n\r\n"
      )
    end
    assert.equal(200, with_trailer(500).status)
    traffic.assert_error(with_trailer(100000), 431, "head_too_large", "--max-head-size")
  end)

  it("--max-body-size holds for a length and for chunks", function()
    local router, engine = traffic.pair(nil, { "--max-body-size", 5000 })
    local function in_chunks(body)
      local chunks = e2e.chunk(body:sub(1, 3000)) .. e2e.chunk(body:sub(3001)) .. e2e.chunk("")
      return router:raw(e2e.request_bytes("POST", traffic.CHAT, nil, CHUNKED) .. chunks)
    end
    assert.equal(200, router:post(traffic.CHAT, traffic.body_of_size(5000)).status)
    assert.equal(200, in_chunks(traffic.body_of_size(5000)).status)
    traffic.assert_error(
      announce(router, 5001):response(),
      413,
      "body_too_large",
      "--max-body-size"
    )
    traffic.assert_error(in_chunks(traffic.body_of_size(5001)), 413, "body_too_large")
    assert.equal(2, #engine.calls)
    traffic.wait_idle(router)
  end)

  it("--max-body-size is heard by a client that writes all before it reads", function()
    local router = traffic.pair(nil, { "--max-body-size", 5000 })
    local client = router:connect()
    client:pause()
    client:begin("POST", traffic.CHAT, traffic.body_of_size(16 * traffic.MIB))
    assert.is_true(client:flush())
    client:resume()
    traffic.assert_error(client:response(), 413, "body_too_large")
  end)

  it("--max-json-depth", function()
    local router, engine = traffic.pair(nil, { "--max-json-depth", 8 })
    assert.equal(200, router:post(traffic.CHAT, nested(8)).status)
    for _, depth in ipairs({ 9, 100000 }) do
      local response = router:post(traffic.CHAT, nested(depth))
      traffic.assert_error(response, 400, "json_too_deep", "--max-json-depth")
    end
    assert.equal(1, #engine.calls)
  end)

  it("--max-buffered-size counts all bodies, until they are answered", function()
    local router, engine = traffic.pair({ handler = e2e.stall }, { "--max-buffered-size", 10000 })
    local first = router:begin("POST", traffic.CHAT, traffic.body_of_size(6000))
    local call = engine:next_call()
    engine.handler = call.answer

    local too_much = traffic.body_of_size(4001)
    local response = router:post(traffic.CHAT, too_much)
    traffic.assert_error(response, 503, "overloaded", "--max-buffered-size")
    assert.equal("1", response.headers["retry-after"])
    local head = e2e.request_bytes("POST", traffic.CHAT, nil, CHUNKED)
    traffic.assert_error(router:raw(head .. e2e.chunk(too_much)), 503, "overloaded")
    assert.equal(200, router:post(traffic.CHAT, traffic.body_of_size(4000)).status)
    assert.equal(200, router:get("/health").status)

    call:answer()
    first:response():finish()
    traffic.wait_idle(router)
    assert.equal(200, router:post(traffic.CHAT, traffic.body_of_size(10000)).status)
  end)

  it("--max-buffered-size is the router's trouble, also when an answer meets it", function()
    local router = traffic.pair({
      handler = function(call)
        call:reply(200, traffic.body_of_size(500000))
      end,
    }, { "--max-buffered-size", 100000 })
    local response = router:chat()
    traffic.assert_error(response, 503, "overloaded", "--max-buffered-size")
    assert.equal("1", response.headers["retry-after"])
    traffic.wait_idle(router)
  end)

  it("--max-event-size fails the leg, after the events before it", function()
    local router, engine = traffic.pair(nil, { "--max-event-size", 100000 })
    local function stream_with(size, ending)
      function engine.handler(call)
        call:begin_stream()
        call:token("Hi")
        call:chunk("data: " .. traffic.body_of_size(size - 6 - #ending) .. ending)
        return ending ~= "" and call:finish()
      end
      return router:stream():finish()
    end
    assert.equal(100000, #stream_with(100000, "\n\n").events[2].raw)
    for _, ending in ipairs({ "\n\n", "" }) do
      local response = stream_with(100001, ending)
      traffic.assert_error_event(response, "backend_too_large", "--max-event-size")
      assert.equal(2, #response.events)
    end
    traffic.wait_idle(router)
  end)
end)

describe("the time limit", function()
  -- Long enough that no stall of the test looks like silence.
  local LIMIT = 2

  -- Calls `step` until the limit has passed well.
  local function keep_busy(step)
    local start = e2e.now()
    for _ = 1, 14 do
      step()
      e2e.sleep(LIMIT / 10)
    end
    assert.is_true(e2e.now() - start > LIMIT)
  end

  it("--head-timeout runs from a head's first byte, however it trickles", function()
    local router = traffic.pair(nil, { "--head-timeout", LIMIT })
    local idle, slow = router:connect(), router:connect()
    slow:send("GET /health HTTP/1.1\r\nX: ")
    keep_busy(function()
      slow:send("x")
    end)
    slow:send("\r\n\r\n")
    traffic.assert_error(slow:response(), 408, "head_timeout", "--head-timeout")
    idle:trickle(head_of_size(100), 50)
    assert.equal(200, idle:response().status)
  end)

  it("--body-timeout runs from the last byte", function()
    local router, engine = traffic.pair(nil, { "--body-timeout", LIMIT, "--head-timeout", LIMIT })
    local stopped, slow = announce(router, 100), announce(router, 14 + 13)
    stopped:send("{")
    keep_busy(function()
      slow:send(" ")
    end)
    slow:send('{"model":"m"}')
    assert.equal(200, slow:response():finish().status)
    traffic.assert_error(stopped:response(), 408, "body_timeout", "--body-timeout")
    assert.equal(1, #engine.calls)
    traffic.wait_idle(router)
  end)

  it("--stream-timeout runs from the last byte, and not before the first", function()
    local router, engine = traffic.pair({ handler = e2e.stall }, { "--stream-timeout", LIMIT })
    local function begin(fields)
      return router:begin_chat(fields), engine:next_call()
    end
    local stalled, stalled_call = begin({ stream = true })
    local slow, slow_call = begin({ stream = true })
    local queued, queued_call = begin({ stream = true })
    local whole, whole_call = begin()
    stalled_call:begin_stream()
    stalled_call:token("Hi")
    queued_call:begin_stream()
    slow_call:begin_stream()
    keep_busy(function()
      slow_call:token("x")
    end)
    slow_call:finish()
    queued_call:finish()
    whole_call:answer()

    traffic.assert_error_event(stalled:response(), "backend_stall", "--stream-timeout")
    stalled_call:wait_closed()
    assert.equal(("x"):rep(14), slow:response():text())
    assert.equal("[DONE]", queued:response():finish().events[2].data)
    assert.equal("Hello from mock", whole:response():text())
    traffic.wait_idle(router)
  end)

  it("--first-token-timeout gives 504, with or without a head, and ends at a token", function()
    local router, engine = traffic.pair({ handler = e2e.stall }, { "--first-token-timeout", LIMIT })
    local clients, calls = {}, {}
    for i = 1, 3 do
      clients[i], calls[i] = router:begin_chat({ stream = true }), engine:next_call()
      if i == 1 then
        calls[i]:begin_stream()
        calls[i]:token("Hi")
      end
    end
    calls[2]:begin_stream()
    for i = 2, 3 do
      traffic.assert_error(clients[i]:response(), 504, "backend_timeout", "--first-token-timeout")
      calls[i]:wait_closed()
    end
    calls[1]:finish()
    assert.equal("[DONE]", clients[1]:response():finish().events[3].data)
    traffic.wait_idle(router)
  end)

  it("--request-timeout gives 504 even if it is over before a busy worker has begun", function()
    local router = traffic.pair({ handler = e2e.stall }, { "--request-timeout", "1ms" })
    -- Stopped, it finds all the requests in one turn, and reading them takes longer than that.
    local clients, body = {}, traffic.body_of_size(30000)
    for i = 1, 300 do
      clients[i] = router:connect()
    end
    samples.await(router, "perigee_client_connections", nil, #clients + 1)
    router:signal("sigstop")
    for _, client in ipairs(clients) do
      client:begin("POST", traffic.CHAT, body)
    end
    router:signal("sigcont")
    for _, client in ipairs(clients) do
      traffic.assert_error(client:response(), 504, "timeout", "--request-timeout")
    end
  end)

  it("--request-timeout gives 504, or an error event, for each request alone", function()
    local router, engine = traffic.pair({ handler = e2e.stall }, { "--request-timeout", LIMIT })
    local whole, whole_call = router:begin_chat(), engine:next_call()
    local stream, stream_call = router:begin_chat({ stream = true }), engine:next_call()
    stream_call:begin_stream()
    stream_call:token("Hi")
    traffic.assert_error(whole:response(), 504, "timeout", "--request-timeout")
    traffic.assert_error_event(stream:response(), "timeout", "--request-timeout")
    whole_call:wait_closed()
    stream_call:wait_closed()
    engine.handler = whole_call.answer
    assert.equal(200, whole:chat().status)
    traffic.wait_idle(router)
  end)
end)
