local e2e = require("support")
local exhaustion = require("support.exhaustion")
local files = require("support.files")
local traffic = require("support.traffic")

local KIB, MIB = traffic.KIB, traffic.MIB
local FLAG = "--max-buffered-size"

local function buffered(router)
  return router.admin:get("/admin/backends").json.buffered_bytes
end

-- Unfinished bodies that take the total to exactly `budget`.
local function fill_to(router, budget)
  local size = budget - buffered(router)
  -- A head is refused if its whole body would not fit, so the last byte is another's.
  local hogs = {
    router:begin("POST", traffic.CHAT, nil, { ["Content-Length"] = size }),
    router:begin("POST", traffic.CHAT, nil, { ["Transfer-Encoding"] = "chunked" }),
  }
  hogs[1]:send((" "):rep(size - 1))
  traffic.wait_counts(router, { buffered_bytes = budget - 1 })
  hogs[2]:send(e2e.chunk(" "))
  traffic.wait_counts(router, { buffered_bytes = budget })
  return hogs
end

describe("with the budget for bodies spent to its last byte", function()
  local BUDGET = 8 * MIB

  local function start(options)
    options.args = { FLAG, BUDGET, unpack(options.args or {}) }
    return exhaustion.router(options)
  end

  it("a new body gets 503, while answers, /health and /metrics go on", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = start({ backends = { engine }, workers = 2 })
    local waiting, call = router:begin_chat(), engine:next_call()
    local stream = exhaustion.open_stream(router, engine)
    local hogs = fill_to(router, BUDGET)

    exhaustion.assert_overloaded(router:chat(), FLAG)
    stream:assert_flows()
    assert.equal(200, router:get("/health").status)
    assert.equal(200, router:get("/metrics").status)
    exhaustion.assert_calm(router)
    call:answer({ traffic.filler(MIB) })
    traffic.assert_same_bytes(traffic.filler(MIB), waiting:response():text())

    exhaustion.disperse(hogs)
    stream:assert_ends_whole()
    traffic.wait_idle(router)
    engine.handler = call.answer
    assert.equal(200, router:post(traffic.CHAT, traffic.body_of_size(BUDGET)).status)
  end)

  it("a stream whose engine dies is resumed", function()
    local a, b = unpack(e2e.mocks(2, { owned_by = "vllm" }))
    local policy = "return { route = function(_, backends) return backends[1] end }"
    local scripts = e2e.directory({ ["first.lua"] = policy })
    local router = start({ backends = { a, b }, scripts = scripts, policy = "first" })
    local stream = exhaustion.open_stream(router, a)
    fill_to(router, BUDGET)
    stream.call:reset()
    assert.matches("Hello from b$", stream.response:text())
  end)

  it("a body that was let in is still edited, by a script and for its backend", function()
    local engine = e2e.mock()
    local config = '{"backends": [{"url": "%s", "model": "m", "upstream_model": "theirs"}]}'
    local router = start({
      scripts = e2e.directory({
        ["p.lua"] = 'return { on_request = function(req) req:set("user", ("u"):rep(999)) end }',
      }),
      args = { "--config", e2e.directory():write("c.json", config:format(engine.url)) },
    })
    assert.equal(200, router:post(traffic.CHAT, traffic.body_of_size(BUDGET)).status)
    assert.same({ "theirs", 999 }, { engine.calls[1].json.model, #engine.calls[1].json.user })
    traffic.wait_idle(router)
  end)

  it("an answer may take the total a quarter past it, and no more", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local reader = "return { on_response = function(_, res) res:body() end }"
    local router = start({ backends = { engine }, scripts = e2e.directory({ ["p.lua"] = reader }) })
    local over, over_call = router:begin_chat(), engine:next_call()
    local under, under_call = router:begin_chat(), engine:next_call()
    local hogs = fill_to(router, BUDGET)
    over_call:reply(200, traffic.body_of_size(BUDGET / 4 + KIB))
    exhaustion.assert_overloaded(over:response(), FLAG)
    under_call:reply(200, traffic.body_of_size(BUDGET / 4 - KIB))
    assert.equal(BUDGET / 4 - KIB, #under:response():finish().body)
    exhaustion.disperse(hogs)
    traffic.wait_idle(router)
  end)

  it("an upload gets 503, and leaves nothing behind", function()
    local directory = e2e.directory()
    local router = files.router(directory, exhaustion.capped({ args = { FLAG, BUDGET } }))
    local hogs = fill_to(router, BUDGET)
    exhaustion.assert_overloaded(router:post("/v1/files", files.form("x"), files.FORM), FLAG)
    exhaustion.disperse(hogs)
    traffic.wait_idle(router)
    files.upload(router, "x")
    assert.equal(1, #files.on_disk(directory))
  end)
end)

it("bodies of more than the router's memory, all at once, are held to the budget", function()
  local budget, size = 32 * MIB, 4 * MIB
  local engine = e2e.mock()
  local router = exhaustion.router({ backends = { engine }, args = { FLAG, budget } })
  local stream = exhaustion.open_stream(router, engine)
  local head = e2e.request_bytes("POST", traffic.CHAT, nil, { ["Content-Length"] = size })
  -- Each head fits when it comes.
  local crowd = exhaustion.crowd(router, exhaustion.CAP_MIB * MIB / size + 4, head)
  local all_but_one_byte = (" "):rep(size - 1)
  for _, client in ipairs(crowd) do
    client:send(all_but_one_byte)
  end
  e2e.wait("all that do not fit to be refused", function()
    local left = 0
    for _, client in ipairs(crowd) do
      left = left + (#client.input == 0 and 1 or 0)
    end
    return left < budget / size
  end, 60)
  for _, client in ipairs(crowd) do
    if #client.input > 0 then
      exhaustion.assert_overloaded(client:response(), FLAG)
    end
  end
  exhaustion.disperse(crowd)
  stream:assert_ends_whole()
  traffic.wait_idle(router)
end)
