local e2e = require("support")
local traffic = require("support.traffic")

describe("connections", function()
  it("are kept alive on both sides, after streams and errors too", function()
    local router, engine = traffic.pair()
    local client = router:connect()
    for _ = 1, 3 do
      assert.equal("Hello from mock", client:chat():text())
      assert.equal("Hello from mock", client:stream():text())
      assert.equal(400, client:chat({ model = "other" }).status)
    end
    assert.equal(200, router:chat().status)
    assert.equal(1, #engine.connections)
  end)

  it("to an engine are as many as the requests at once", function()
    local router, engine = traffic.pair({ handler = e2e.stall })
    for _ = 1, 3 do
      local clients, calls = {}, {}
      for i = 1, 8 do
        clients[i], calls[i] = router:begin_chat(), engine:next_call()
      end
      for i = 8, 1, -1 do
        calls[i]:answer({ tostring(i) })
        assert.equal(tostring(i), clients[i]:response():text())
      end
    end
    assert.equal(8, #engine.connections)
  end)

  it("that an engine closed while idle are let go", function()
    local router, engine = traffic.pair()
    local client = router:connect()
    client:chat()
    local before = router:descriptors()
    engine:drop_connections()
    e2e.wait("the descriptor to be closed", function()
      return router:descriptors() < before
    end)
    assert.equal(200, client:chat().status)
  end)

  for _, ending in ipairs({ "close", "reset" }) do
    for _, size in ipairs({ 100, 8 * traffic.MIB }) do
      it(("cost nothing when they %s as %d bytes go out"):format(ending, size), function()
        local router, engine = traffic.pair(nil, { "--max-attempts", 1 })
        router:chat()
        function engine.on_head(call)
          if call.socket == engine.connections[1] then
            call[ending](call)
            call.socket.input:reset()
          end
        end
        local body = traffic.body_of_size(size)
        assert.equal(200, router:post(traffic.CHAT, body).status)
        assert.equal(2, #engine.calls)
        traffic.assert_same_bytes(body, engine.calls[2].body)
        assert.same({}, router:log_lines(engine.url .. ":"))
      end)
    end
  end

  it("carry a request again only once", function()
    local router, engine = traffic.pair()
    router:chat()
    function engine.handler(call)
      call:close()
    end
    traffic.assert_error(router:chat(), 502, "backend_eof")
    assert.equal(3, #engine.calls)
  end)

  for name, answer in pairs({
    ["says close"] = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
    ["speaks HTTP/1.0"] = "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
    ["sends more than its answer"] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 500",
  }) do
    it("are not used again when the engine " .. name, function()
      local router, engine = traffic.pair({
        handler = function(call)
          call:send(answer)
        end,
      })
      local client = router:connect()
      assert.equal("ok", client:chat().body)
      assert.equal("ok", client:chat().body)
      assert.equal(2, #engine.connections)
    end)
  end

  it("close when the client asks, and the engine's stays", function()
    local router, engine = traffic.pair()
    local response = router:connect():chat(nil, { Connection = "close" })
    assert.equal("close", response.headers.connection)
    assert.equal("", response.socket:wait_closed())
    assert.equal(1, engine:open_connections())
  end)

  it("close without a word after --keepalive-timeout", function()
    local router = traffic.pair(nil, { "--keepalive-timeout", "2000ms", "--head-timeout", "50ms" })
    local client = router:connect()
    -- Some clients add a line ending to a body. It begins no request.
    client:send(e2e.request_bytes("POST", traffic.CHAT, e2e.chat_body()) .. "\r\n")
    assert.equal(200, client:response():finish().status)
    assert.equal("", client:wait_closed())
  end)
end)

describe("addresses", function()
  it("may be names", function()
    local engine = e2e.mock()
    local router = e2e.router({ backends = { "http://localhost:" .. engine.port } })
    e2e.parallel(8, function()
      assert.equal(200, router:chat().status)
    end)
    assert.equal("localhost:" .. engine.port, engine.calls[1].headers.host)
  end)

  local probe = require("luv").new_tcp()
  local has_ipv6 = probe:bind("::1", 0) and probe:getsockname()
  probe:close()
  local it_with_ipv6 = has_ipv6 and it or pending
  it_with_ipv6("may be IPv6 on both sides", function()
    local engine = e2e.mock({ host = "::1" })
    local router = e2e.router({ backends = { engine }, args = { "--host", "::1" } })
    assert.matches("http://[::1]:", router.url, 1, true)
    assert.equal("Hello from mock", router:stream():text())
    assert.equal("[::1]:" .. engine.port, engine.calls[1].headers.host)
  end)

  it("may have a path prefix", function()
    local engine = e2e.mock({ prefix = "/fleet/a" })
    local router = e2e.router({ backends = { engine.url .. "/" } })
    assert.equal(200, router:post("/v1/completions?x=1", { model = "m" }).status)
    assert.equal("/fleet/a/v1/completions?x=1", engine.calls[1].target)
  end)
end)

describe("an unreachable backend", function()
  it("is passed over for the next, until it is back", function()
    local engines = e2e.mocks(3)
    local router = e2e.router({ backends = engines, policy = "roundrobin", admin = true })
    router:chat()
    engines[1]:stop()
    engines[2]:stop()
    for _ = 1, 6 do
      assert.equal("Hello from c", router:stream():text())
    end
    router:wait_for_log(engines[1].url .. ": connection refused")
    engines[1]:start()
    e2e.eventually(function()
      assert.equal("Hello from a", router:chat():text())
    end)
    traffic.wait_idle(router)
  end)

  it("gives 502 when it is the last", function()
    local engines = e2e.mocks(2)
    local router = e2e.router({ backends = engines, admin = true })
    engines[1]:stop()
    engines[2]:stop()
    local response = router:chat(nil, { ["X-Request-Id"] = "r1" })
    traffic.assert_error(response, 502, "attempts_spent", "connection refused")
    assert.equal("r1", response.headers["x-request-id"])
    traffic.wait_idle(router)
  end)

  for attempts, status in pairs({ [2] = 502, [3] = 200 }) do
    it(("twice over gives %d with --max-attempts %d"):format(status, attempts), function()
      local engines = e2e.mocks(3)
      local router = e2e.router({
        backends = engines,
        scripts = e2e.directory({
          ["first.lua"] = "return { route = function(_, b) return b[1] end }",
        }),
        policy = "first",
        args = { "--max-attempts", attempts },
      })
      engines[1]:stop()
      engines[2]:stop()
      assert.equal(status, router:chat().status)
    end)
  end
end)
