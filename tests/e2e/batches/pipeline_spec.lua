-- A batch's lines in a split fleet, and beside the semantic cache.
local Trip = require("support.split.trip")
local batches = require("support.batches")
local e2e = require("support")
local http = require("support.http")
local samples = require("support.samples")
local split = require("support.split")

local function lines_running(router)
  return samples.scrape(router):sum("perigee_batch_lines_running")
end

describe("a batch in a split fleet", function()
  local function start(prefill, decode, args)
    local roles = "--static-roles=prefill,decode"
    return batches.router({
      backends = { prefill, decode },
      policy = "disaggregated_prefill",
      args = { roles, unpack(args) },
    })
  end

  for _, protocol in ipairs(split.PROTOCOLS) do
    it("gets whole answers by " .. protocol, function()
      local fleet = split.start(protocol, {
        args = { "--enable-batch-api", "--file-storage-path", e2e.directory().path },
        scripts = {
          ["trip.lua"] = [[return { on_request = function(req)
            req:set_header("x-trip", req.batch and req.batch.custom_id or req:header("x-trip"))
          end }]],
        },
      })
      local bodies, lines = {}, {}
      for i = 1, 3 do
        bodies[i] = split.chat(("Question %d"):format(i):rep(i), split.WHOLE)
        lines[i] = ('{"custom_id":"r%d","body":%s}\n'):format(i, http.encode(bodies[i]))
        fleet.world.trips["r" .. i] = Trip.new()
      end
      local router = fleet.router
      local batch = batches.await(router, batches.submit(router, table.concat(lines)))
      assert.same({ "completed", 3, 3, 0 }, batches.counts(batch))
      local output = batches.results(router, batch)
      for i, body in ipairs(bodies) do
        local got, live = output["r" .. i].response.body, fleet:send(body).json
        got.id, got.created = live.id, live.created
        assert.same(live, got)
      end
      fleet:settle()
    end)
  end

  it("takes no more places than the decoders have", function()
    local prefill, decode = e2e.mock(), e2e.mock({ handler = e2e.stall })
    local router = start(prefill, decode, { "--batch-concurrency", 3 })
    local id = batches.submit(router, batches.input(20))
    for count = 1, 6 do
      decode:next_call():answer()
      batches.await(router, id, function(batch)
        return batch.request_counts.completed == count
      end)
      assert.is_true(lines_running(router) <= 3)
    end
  end)

  it("does not take its own prefills for live requests", function()
    local prefill, decode = e2e.mock({ handler = e2e.stall }), e2e.mock()
    local router = start(prefill, decode, { "--batch-concurrency", 4 })
    batches.submit(router, batches.input(20))
    local open = {}
    for i = 1, 4 do
      open[i] = prefill:next_call()
    end
    for _ = 1, 8 do
      table.remove(open, 1):answer()
      table.insert(open, prefill:next_call())
    end
    assert.equal(4, lines_running(router))
  end)

  it("waits while the decoders only hang up, though a prefill engine is well", function()
    local prefill, decode = e2e.mock(), e2e.mock()
    local router = start(prefill, decode, { "--health-check-interval", 60 })
    function decode.handler(call)
      return #decode.calls > 16 and call:answer() or call:reset()
    end
    local batch = batches.await(router, batches.submit(router, batches.input(4)))
    assert.same({ "completed", 4, 4, 0 }, batches.counts(batch))
  end)
end)

describe("a batch beside the semantic cache", function()
  it("has the engine answer each line, and stores nothing", function()
    local engine = e2e.mock()
    local args =
      { "--feature-gates=SemanticCache=true", "--semantic-cache-dir", e2e.directory().path }
    local router = batches.router({ backends = { engine }, args = args })
    local body = '{"model":"m","temperature":1,"messages":[{"role":"user","content":"A joke"}]}'
    local input = ('{"custom_id":"a","body":%s}\n{"custom_id":"b","body":%s}'):format(body, body)
    local batch = batches.await(router, batches.submit(router, input))
    assert.same({ "completed", 2, 2, 0 }, batches.counts(batch))
    assert.equal(2, #engine.calls)
    assert.is_nil(router:post(batches.ENDPOINT, body).json.cached)
    assert.is_true(router:post(batches.ENDPOINT, body).json.cached)
  end)
end)
