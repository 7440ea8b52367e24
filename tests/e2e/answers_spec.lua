local e2e = require("support")
local traffic = require("support.traffic")

local JSON = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
local CHUNKED = "Transfer-Encoding: chunked\r\n\r\n"

describe("an engine's answer", function()
  local router, engine

  setup(function()
    router, engine = traffic.pair()
  end)

  after_each(function()
    traffic.wait_idle(router)
    engine.on_head = nil
    engine:drop_connections()
  end)

  -- `ending` is "close", "reset" or nil for silence.
  local function answered_by(bytes, ending)
    function engine.handler(call)
      call:send(bytes)
      call.socket:flush()
      return ending and call[ending](call)
    end
    return router:begin_chat():response()
  end

  it("may end with its connection, and the client's stays", function()
    for _, body in ipairs({ '{"a":1}', '{"logprob":-Infinity}', traffic.body_of_size(3000000) }) do
      local response = answered_by(JSON .. "\r\n" .. body, "close"):finish()
      traffic.assert_same_bytes(body, response.body)
      assert.equal(200, response.socket:get("/health").status)
    end
  end)

  it("may follow interim answers, whose headers are dropped", function()
    local interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    local response = answered_by(interim .. JSON .. "Content-Length: 2\r\n\r\n{}"):finish()
    assert.same({ 200, "{}" }, { response.status, response.body })
    assert.is_nil(response.headers.link)
  end)

  it("may have no body", function()
    for head, status in pairs({
      ["HTTP/1.1 204 No Content\r\n\r\n"] = 204,
      ["HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"] = 304,
      ["HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n"] = 200,
      [JSON .. CHUNKED .. "0\r\nX-Late: 1\r\n\r\n"] = 200,
    }) do
      local response = answered_by(head):finish()
      assert.same({ status, "" }, { response.status, response.body })
      assert.equal(200, response.socket:get("/health").status)
    end
  end)

  it("is relayed with its own status, and not tried again", function()
    for _, status in ipairs({ 307, 400, 429, 500, 599 }) do
      function engine.handler(call)
        call:reply(status, '{"object":"error"}', { ["Retry-After"] = "7" })
      end
      local before, response = #engine.calls, router:stream():finish()
      assert.same({ status, '{"object":"error"}' }, { response.status, response.body })
      assert.equal("7", response.headers["retry-after"])
      assert.equal(before + 1, #engine.calls)
    end
  end)

  it("keeps its compression", function()
    local response =
      answered_by(JSON .. "Content-Encoding: gzip\r\n\r\n\31\139\8", "close"):finish()
    assert.same({ "gzip", "\31\139\8" }, { response.headers["content-encoding"], response.body })
  end)

  for _, closes in ipairs({ false, true }) do
    it("may come before the body is read" .. (closes and ", with a reset" or ""), function()
      function engine.on_head(call)
        call.socket:pause()
        call:reply(413, '{"error":"too long"}')
        return closes and call:close()
      end
      local response = router:post(traffic.CHAT, traffic.body_of_size(16 * traffic.MIB))
      assert.same({ 413, '{"error":"too long"}' }, { response.status, response.body })
      engine.on_head = nil
      assert.equal("{}", answered_by(JSON .. "Content-Length: 2\r\n\r\n{}"):finish().body)
    end)
  end

  local LARGE = traffic.body_of_size(3 * traffic.MIB)

  it("may be large, in chunks", function()
    local response = answered_by(JSON .. CHUNKED .. e2e.chunk(LARGE) .. e2e.chunk("")):finish()
    traffic.assert_same_bytes(LARGE, response.body)
  end)

  for name, bytes in pairs({
    ["not HTTP"] = "SSH-2.0-OpenSSH\r\n",
    ["of an impossible status"] = "HTTP/1.1 999 Odd\r\nContent-Length: 0\r\n\r\n",
    ["an upgrade"] = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    ["of two lengths"] = JSON .. "Content-Length: 2\r\nContent-Length: 3\r\n\r\n{} ",
    ["of a length and chunks"] = JSON .. "Content-Length: 2\r\n" .. CHUNKED .. "0\r\n\r\n",
    ["in a coding that was not offered"] = JSON
      .. "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    ["of a broken header"] = JSON .. "X: a\rY: b\r\nContent-Length: 0\r\n\r\n",
    ["of a broken chunk"] = JSON .. CHUNKED .. "1\r\n{\r\nzz\r\n",
    ["an endless head"] = JSON .. ("X: y\r\n"):rep(40000),
    ["endless interim answers"] = ("HTTP/1.1 100 Continue\r\n\r\n"):rep(10000),
  }) do
    it("gives 502 when it is " .. name, function()
      traffic.assert_error(answered_by(bytes), 502, "backend_garbled")
      engine.calls[#engine.calls]:wait_closed()
    end)
  end

  for name, bytes in pairs({
    ["before it begins"] = "",
    ["in its head"] = JSON,
    ["after its head"] = JSON .. "Content-Length: 9\r\n\r\n",
    ["in a body with a length"] = JSON .. 'Content-Length: 9\r\n\r\n{"a"',
    ["in a body of chunks"] = JSON .. CHUNKED .. e2e.chunk("{}"),
    ["in JSON that only the connection ends"] = JSON .. '\r\n{"choices":[{"text":"Hel',
    ["in a character of such JSON"] = JSON .. '\r\n{"choices":[{"text":"\xE2\x82',
  }) do
    it("gives 502 when it is cut " .. name, function()
      traffic.assert_error(answered_by(bytes, "close"), 502, "backend_eof")
      traffic.assert_error(answered_by(bytes, "reset"), 502, "backend_reset")
    end)
  end

  it("gives 504 when it stalls once it is known to be ready", function()
    local heads = { JSON .. "Content-Length: 9\r\n\r\n", "HTTP/1.1 500 Oops\r\n" .. CHUNKED }
    local stalls = { heads[1], heads[1] .. "{", heads[2], JSON .. CHUNKED .. e2e.chunk("{") }
    local impatient = traffic.pair({
      handler = function(call)
        call:send(stalls[call.json.case])
      end,
    }, { "--stream-timeout", 0.3 })
    e2e.parallel(#stalls, function(case)
      traffic.assert_error(
        impatient:chat({ case = case }),
        504,
        "backend_stall",
        "--stream-timeout"
      )
    end)
    traffic.wait_idle(impatient)
  end)

  it("is visibly cut when it breaks after a part was passed on", function()
    for _, head in ipairs({ "Content-Length: 4000000\r\n\r\n", CHUNKED .. "400000\r\n", "\r\n" }) do
      local response = answered_by(JSON .. head .. LARGE:sub(1, -10), "close"):drain()
      assert.equal(200, response.status)
      assert.is_falsy(response.complete)
    end
  end)

  it("is cut with a reset for HTTP/1.0, where a close is the proper end", function()
    engine.handler = e2e.stall
    local client, before = router:connect(), #engine.calls
    client:send((e2e.request_bytes("POST", traffic.CHAT, { model = "m" }):gsub("1%.1", "1.0")))
    local call = e2e.wait("the request", function()
      return engine.calls[before + 1]
    end)
    call:begin_stream(200, { ["Content-Type"] = "audio/wav" })
    call:chunk("RIFF")
    assert.equal("RIFF", client:response():next_piece())
    call:close()
    client:wait_closed()
    assert.equal("ECONNRESET", client.error)
  end)
end)
