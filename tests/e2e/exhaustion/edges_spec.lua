-- The limits at their default sizes, under the memory cap; and the edges that no other spec has.
local batches = require("support.batches")
local e2e = require("support")
local exhaustion = require("support.exhaustion")
local files = require("support.files")
local scripted = require("support.scripted")
local stores = require("support.store")
local traffic = require("support.traffic")

local KIB, MIB = traffic.KIB, traffic.MIB

local function padded(size)
  return '{"model":"m","prompt":"' .. ("x"):rep(size - 25) .. '"}'
end

local function announce(router, path, length, headers)
  headers = headers or {}
  headers["Content-Length"], headers.Expect = length, "100-continue"
  return router:begin("POST", path, nil, headers):response()
end

describe("with the default limits", function()
  it("a body of 64 MiB arrives whole, and one more byte gets 413", function()
    local engine = e2e.mock({
      on_head = function(call) -- without the mock's own parsing, which would take long
        local left = tonumber(call.headers["content-length"])
        while left > 0 do
          left = left - #assert(call.socket:read_some(left))
        end
        call:reply(200, { size = call.headers["content-length"] })
        call:close()
      end,
    })
    local router = exhaustion.router({ backends = { engine } })
    assert.equal(tostring(64 * MIB), router:post("/v1/completions", padded(64 * MIB)).json.size)
    traffic.assert_error(announce(router, traffic.CHAT, 64 * MIB + 1), 413, "body_too_large")
    traffic.wait_idle(router)
  end)

  it("an event of 16 MiB is relayed, and one more byte fails the leg", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = exhaustion.router({ backends = { engine } })
    local function stream_with(size)
      local stream = exhaustion.open_stream(router, engine)
      stream.call:chunk("data: " .. padded(size - 8) .. "\n\n")
      stream.call:finish()
      return stream.response:finish()
    end
    assert.equal(16 * MIB, #stream_with(16 * MIB).events[2].raw)
    traffic.assert_error_event(stream_with(16 * MIB + 1), "backend_too_large", "--max-event-size")
    traffic.wait_idle(router)
  end)

  it("a body may declare all of 1 GiB together, and no more", function()
    local router =
      exhaustion.router({ backends = { e2e.mock() }, args = { "--max-body-size=2GiB" } })
    assert.equal(100, announce(router, traffic.CHAT, 1024 * MIB).status)
    exhaustion.assert_overloaded(announce(router, traffic.CHAT, 1024 * MIB + 1), "--max-buffered")
  end)

  it("a file of 512 MiB, which is more than the router's memory, is stored", function()
    local directory = e2e.directory()
    local router = files.router(directory, exhaustion.capped({}))
    local opening, piece = files.field("purpose", "batch") .. files.file_part(""), ("x"):rep(MIB)
    local length = #opening + 512 * MIB + #files.CLOSING
    local client =
      router:begin("POST", "/v1/files", nil, files.headers({ ["Content-Length"] = length }))
    client:send(opening)
    for _ = 1, 512 do
      client:send(piece)
      assert.is_true(client:flush(60))
    end
    client:send(files.CLOSING)
    client.timeout = 120 -- for the disk
    assert.equal(512 * MIB, client:response():finish().json.bytes)
    local response = announce(router, "/v1/files", 513 * MIB, files.headers())
    traffic.assert_error(response, 413, "file_too_large")
  end)

  it("1,024 requests wait in the queue, and the next gets 429", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = exhaustion.router({ backends = { engine }, args = { "--backend-capacity=1" } })
    local stream = exhaustion.open_stream(router, engine)
    local crowd =
      exhaustion.crowd(router, 1024, e2e.request_bytes("POST", traffic.CHAT, padded(99)))
    traffic.wait_counts(router, { queued = 1024 })
    traffic.assert_error(router:chat(), 429, "queue_full", "--max-queue")
    exhaustion.assert_calm(router)
    exhaustion.disperse(crowd)
    stream:assert_ends_whole()
    traffic.wait_idle(router)
  end)
end)

describe("the limit", function()
  it("--max-head-size ends an engine's head that does not end", function()
    local engine = e2e.mock()
    local router = exhaustion.router({ backends = { engine }, args = { "--max-head-size=1000" } })
    local function answer_with(size, ending, body)
      local opening = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX-Pad: "
      function engine.handler(call)
        call:send(opening .. ("x"):rep(size - #opening - #ending) .. ending .. body)
      end
      return router:chat()
    end
    assert.equal(200, answer_with(1000, "\r\n\r\n", "{}").status)
    traffic.assert_error(answer_with(1001, "", ""), 502, "backend_garbled", "--max-head-size")
  end)

  it("--max-body-size holds for an answer that a script reads, and for a subrequest", function()
    local engine = e2e.mock()
    local script = [[return {
      on_request = function(req)
        if req:get("size") then
          local body = '{"model":"m"}' .. (" "):rep(req:get("size") - 13)
          local reply, problem = perigee.subrequest({ path = "/v1/completions", body = body })
          return req:respond(200, { value = reply and reply.status or problem })
        end
      end,
      on_response = function(_, res) res:body() end,
    }]]
    local router = exhaustion.router({
      backends = { engine },
      scripts = e2e.directory({ ["p.lua"] = scripted.source(script) }),
      args = { "--max-body-size=100KiB" },
    })
    assert.equal(200, scripted.value(router, { size = 100 * KIB }))
    assert.matches("max%-body%-size", scripted.value(router, { size = 100 * KIB + 1 }))
    local function answer_with(size)
      function engine.handler(call)
        call:reply(200, padded(size))
      end
      return router:chat()
    end
    assert.equal(100 * KIB, #answer_with(100 * KIB).body)
    traffic.assert_error(answer_with(100 * KIB + 1), 502, "backend_too_large", "--max-body-size")
  end)

  it("--batch-max-lines takes that many, and not one more", function()
    local options =
      exhaustion.capped({ backends = { e2e.mock() }, args = { "--batch-max-lines=5" } })
    local router = batches.router(options)
    local at = batches.await(router, batches.submit(router, batches.input(5)))
    assert.same({ "completed", 5, 5, 0 }, batches.counts(at))
    local over = batches.await(router, batches.submit(router, batches.input(6)))
    assert.equal("failed", over.status)
    traffic.assert_contains(over.errors.data[1].message, "--batch-max-lines")
  end)

  it("--semantic-cache-size takes an entry just under it, and keeps it past one over", function()
    local store = stores.start(exhaustion.capped({ args = { "--semantic-cache-size=64KiB" } }))
    assert.is_true((store:set("a", ("x"):rep(63 * KIB))))
    traffic.assert_contains(select(2, store:set("b", ("x"):rep(64 * KIB))), "--semantic-cache-size")
    assert.equal(63 * KIB, #store:get("a"))
  end)
end)
