local e2e = require("support")
local traffic = require("support.traffic")

local UNFRAMED = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"

local function choice(index, text, finish_reason)
  local event = { choices = { { index = index, text = text, finish_reason = finish_reason } } }
  return "data: " .. require("cjson").encode(event) .. "\n\n"
end

local TOKEN, STOP = choice(0, "Hi"), choice(0, "", "stop")

for path, scripts in pairs({
  ["in C"] = false,
  ["through on_chunk"] = { ["watch.lua"] = "return { on_chunk = function() end }" },
}) do
  describe("a stream " .. path, function()
    local router, engine

    setup(function()
      router, engine = traffic.pair({ handler = e2e.stall }, nil, scripts)
    end)

    after_each(function()
      traffic.wait_idle(router)
    end)

    local function begin()
      return router:begin_chat({ stream = true }), engine:next_call()
    end

    -- The response, once `first` has arrived.
    local function begin_with(first, head)
      local client, call = begin()
      if head then
        call:send(head .. first)
      else
        call:begin_stream()
        call:chunk(first)
      end
      local response = client:response()
      assert.equal(first, response:next_event().raw)
      return response, call
    end

    it("has each event passed on before the next is sent", function()
      local response, call = begin_with(TOKEN)
      assert.equal("text/event-stream", response.headers["content-type"])
      for _, event in ipairs({
        ": ping\n\n",
        "event: a\ndata: 1\ndata: 2\n\n",
        "data: x\r\n\r\n",
        TOKEN,
      }) do
        call:chunk(event)
        assert.equal(event, response:next_event().raw)
      end
      call:finish()
      assert.equal("[DONE]", response:finish().events[7].data)
    end)

    it("does not keep back the last byte of a CRLF", function()
      local response, call = begin_with(TOKEN)
      for _, piece in ipairs({ "data: x\r\n\r", "\n" }) do
        call:chunk(piece)
        assert.equal(piece, response:next_piece())
      end
      call:finish()
      response:finish()
    end)

    it("moves from prefill to decode at the first token, not at the role", function()
      local response, call =
        begin_with('data: {"choices":[{"delta":{"role":"assistant","content":""}}]}\n\n')
      traffic.wait_counts(router, { in_prefill = 1, in_decode = 0 })
      call:token("Hi")
      traffic.wait_counts(router, { in_prefill = 0, in_decode = 1 })
      call:finish()
      response:finish()
    end)

    it("gets its head while the engine is still silent, and a type if it has none", function()
      local client, call = begin()
      call:begin_stream(200, { ["Content-Type"] = false })
      local response = client:response()
      assert.equal("text/event-stream", response.headers["content-type"])
      call:token("Hi")
      call:finish()
      assert.equal("Hi", response:text())
    end)

    for name, ending in pairs({
      ["[DONE]"] = STOP .. "data: [DONE]\n\n",
      ["a finish reason alone"] = STOP,
      ["the engine's own error"] = 'data: {"error":{"message":"out of memory"}}\n\n',
      ["no blank line after [DONE]"] = "data: [DONE]",
      ["blank lines to spare"] = "data: [DONE]\n\n\n",
      ["every choice finished"] = choice(1, "a") .. STOP .. choice(1, "", "length"),
    }) do
      it("is whole when it ends in " .. name, function()
        local response, call = begin_with(TOKEN, UNFRAMED)
        call:send(ending)
        call:close()
        assert.equal(TOKEN .. ending, response:finish().body)
      end)
    end

    for name, ending in pairs({
      ["between events"] = "",
      ["within an event"] = TOKEN:sub(1, 20),
      ["within a field's name"] = "da",
      ["with one choice of two unfinished"] = choice(1, "a") .. STOP,
    }) do
      it("ends in an error when the connection alone ends it " .. name, function()
        local response, call = begin_with(TOKEN, UNFRAMED)
        call:send(ending)
        call:close()
        traffic.assert_error_event(response, "backend_eof")
      end)
    end

    for lost = 1, 2 do
      it("gets back the last " .. lost .. " bytes of its last event's blank line", function()
        local response, call = begin_with(TOKEN, UNFRAMED)
        call:send(STOP:sub(1, -1 - lost))
        call:close()
        assert.equal(TOKEN .. STOP, response:finish().body)
      end)

      it("keeps its error apart from an event that has lost " .. lost .. " bytes", function()
        local response, call = begin_with(TOKEN, UNFRAMED)
        call:send(TOKEN:sub(1, -1 - lost))
        call:close()
        assert.equal(TOKEN, response:next_event().raw)
        traffic.assert_error_event(response, "backend_eof")
      end)
    end

    it("loses no event to stray bytes after [DONE]", function()
      local rest = STOP .. "data: [DONE]\n\nstray"
      local head = UNFRAMED:sub(1, -3) .. "Content-Length: " .. #TOKEN + #rest .. "\r\n\r\n"
      local client, call = begin()
      call:send(head .. TOKEN .. rest:sub(1, 9))
      local response = client:response()
      assert.equal(TOKEN, response:next_event().raw)
      call:send(rest:sub(10))
      assert.equal(TOKEN .. STOP .. "data: [DONE]\n\n", response:finish().body:match("^.*\n"))
    end)

    it("is closed by the router when it is cut after its finish reason", function()
      local response, call = begin_with(TOKEN, UNFRAMED)
      call:send(STOP .. 'data: {"choices":[],"usage":{"prompt_to')
      call:close()
      assert.equal(TOKEN .. STOP .. "data: [DONE]\n\n", response:finish().body)
    end)

    it("ends in an error when it has had nothing but comments", function()
      local response, call = begin_with(": ping\n\n")
      call:end_stream()
      assert.equal("backend_eof", response:next_event().json.error.code)
    end)

    for ending, code in pairs({
      close = "eof",
      reset = "reset",
      end_stream = "eof",
      garble = "garbled",
    }) do
      local function stop(call)
        return ending == "garble" and call:send("zz\r\n") or call[ending](call)
      end

      it("ends in an error, without half an event, on " .. ending, function()
        local response, call = begin_with(TOKEN)
        call:chunk(TOKEN .. TOKEN:sub(1, 20))
        response:next_event()
        stop(call)
        traffic.assert_error_event(response, "backend_" .. code)
        assert.equal(3, #response.events)
        assert.equal(200, response.socket:get("/health").status)
      end)

      it("gives 502 on " .. ending .. " before any event", function()
        local client, call = begin()
        call:begin_stream()
        call:chunk("da")
        stop(call)
        traffic.assert_error(client:response(), 502, "backend_" .. code)
      end)

      it("is whole on " .. ending .. " after [DONE]", function()
        local response, call = begin_with("data: [DONE]\n\n")
        stop(call)
        assert.equal("data: [DONE]\n\n", response:finish().body)
      end)
    end
  end)
end

describe("a stream", function()
  it("is whole when the engine falls silent after [DONE]", function()
    local router = traffic.pair({
      handler = function(call)
        call:begin_stream()
        call:chunk(TOKEN .. "data: [DONE]\n\n")
      end,
    }, { "--stream-timeout", "100ms" })
    assert.equal(TOKEN .. "data: [DONE]\n\n", router:stream():finish().body)
    traffic.wait_idle(router)
  end)

  it("reaches its own client, among many on several workers", function()
    local engines = e2e.mocks(2, {
      handler = function(call)
        call:answer({ "for ", call.json.user })
      end,
    })
    local router = e2e.router({ backends = engines, workers = 4, admin = true })
    e2e.parallel(40, function(i)
      local client = router:connect()
      for round = 1, 5 do
        local user = i .. "." .. round
        assert.equal("for " .. user, client:stream({ user = user }):text())
      end
    end)
    traffic.wait_idle(router)
  end)
end)
