local e2e = require("support")
local traffic = require("support.traffic")

local MAX_BLOCKS = 200
local STREAM_TIMEOUT = 2
local PAD = traffic.filler(4000)

local function block(number)
  return ('data: {"choices":[{"text":"%d %s"}]}\n\n'):format(number, PAD):rep(256)
end

-- Streams to a client that reads nothing, until the engine can write no more.
local function fill(router, engine, headers)
  local client, call = router:begin_chat({ stream = true }), engine:next_call()
  client:pause()
  call:begin_stream(200, headers)
  local sent = {}
  repeat
    assert(#sent < MAX_BLOCKS, "the engine was never paused")
    sent[#sent + 1] = block(#sent)
    call:chunk(sent[#sent])
  until not call.socket:flush(0.3)
  return client, call, table.concat(sent)
end

local function read_body(response)
  while response:next_piece() do
    assert.is_true(#response.received <= MAX_BLOCKS * 2 * traffic.MIB)
  end
  assert.is_true(response.complete)
  return response.received:tostring()
end

describe("a client that stops reading", function()
  for name, case in pairs({
    ["events"] = {},
    ["events through on_chunk"] = {
      scripts = { ["w.lua"] = "return { on_chunk = function() end }" },
    },
    ["other bytes"] = { headers = { ["Content-Type"] = "audio/wav" } },
  }) do
    it(name .. " pauses the engine, costs no memory and later gets it all", function()
      -- A pause is not the engine's silence.
      local router, engine = traffic.pair(
        { handler = e2e.stall },
        { "--stream-timeout", STREAM_TIMEOUT, "--max-ledger-size", "1MiB" },
        case.scripts
      )
      local before = router:rss()
      local client, call, sent = fill(router, engine, case.headers)
      for _ = 1, 16 do
        call:chunk(block(0))
      end
      call:event("[DONE]")
      call:end_stream()
      assert.is_false(call.socket:flush(STREAM_TIMEOUT))
      if not e2e.sanitized then
        assert.is_true(router:rss() - before < 8 * traffic.MIB)
      end
      assert.equal(200, router:get("/health").status)

      client:resume()
      local expected = sent .. block(0):rep(16) .. "data: [DONE]\n\n"
      traffic.assert_same_bytes(expected, read_body(client:response()))
      assert.equal(200, client:get("/health").status)
      traffic.wait_idle(router)
    end)
  end

  it("does not pause the engine below --max-unsent-size", function()
    local router, engine = traffic.pair({ handler = e2e.stall }, { "--max-unsent-size", "32MiB" })
    local client, call = router:begin_chat({ stream = true }), engine:next_call()
    client:pause()
    call:begin_stream()
    local sent = block(1):rep(30) .. "data: [DONE]\n\n"
    call:chunk(sent)
    call:end_stream()
    traffic.wait_idle(router)
    client:resume()
    traffic.assert_same_bytes(sent, read_body(client:response()))
  end)

  it("frees the engine by leaving", function()
    local router, engine = traffic.pair({ handler = e2e.stall })
    local client, call = fill(router, engine)
    client:close()
    call:wait_closed()
    traffic.wait_idle(router)
  end)

  it("is cut off after --send-timeout", function()
    local router, engine = traffic.pair({ handler = e2e.stall }, { "--send-timeout", 0.3 })
    local client, call = fill(router, engine)
    call:wait_closed()
    traffic.wait_idle(router)
    client:resume()
    client:wait_closed()
    assert.is_nil(client.input:tostring():find("\r\n0\r\n\r\n", 1, true))
  end)

  it("cannot fill the router with pipelined requests", function()
    local router, engine = traffic.pair({ handler = e2e.stall })
    local client = router:begin_chat()
    engine:next_call()
    client:send(e2e.request_bytes("GET", "/health"):rep(1000000))
    assert.is_false(client:flush(0.3))
  end)
end)
