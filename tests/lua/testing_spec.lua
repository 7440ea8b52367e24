local testing = require("perigee.testing")
local uv = require("luv")

describe("perigee.testing", function()
  local dir

  local function load(source, setup)
    local file = assert(io.open(dir .. "/p.lua", "w"))
    file:write('local perigee = require("perigee")\n', source)
    file:close()
    setup = setup or {}
    setup.dir = dir
    return testing.load("p", setup)
  end

  before_each(function()
    dir = assert(uv.fs_mkdtemp((os.getenv("TMPDIR") or "/tmp") .. "/perigee-XXXXXX"))
  end)

  after_each(function()
    os.remove(dir .. "/p.lua")
    os.remove(dir)
  end)

  it("offers a fake backend by its health, as the router would", function()
    local router = load("return { route = function(_, backends) return backends[1] end }")
    local down, asleep =
      testing.backend({ healthy = false }), testing.backend({ health = "asleep" })
    local well = testing.backend()
    assert.same({ "down", false, "up" }, { down.health, asleep.healthy, well.health })
    assert.equal(well, router:route({}, { down, asleep, well }))
    assert.equal(down, router:route({}, { asleep, down }))
    assert.is_nil((router:route({}, { asleep })))
    assert.error_matches(function()
      testing.backend({ health = "ill" })
    end, "health must be")
  end)

  it("fakes a caller and its labels", function()
    local plain = testing.request({})
    assert.same({ "anonymous", {} }, { plain.caller, plain.caller_labels })
    local line = testing.request({ batch = { id = "batch_1", custom_id = 'é"' } })
    assert.same({ { id = "batch_1", custom_id = 'é"' } }, { line.batch, plain.batch })
    local keyed = testing.request({ caller = "acme", caller_labels = { tier = "gold", rank = 1 } })
    assert.same({ "acme", { tier = "gold", rank = "1" } }, { keyed.caller, keyed.caller_labels })
  end)

  it("gives a request that works on its own, for a script that is required directly", function()
    local req = testing.request({ text = "12345678", headers = { ["X-A"] = "1" }, stream = true })
    assert.same({ "1", "12345678", 6 }, { req:header("x-a"), req:text(), req:prompt_tokens() })
    req:set("model", "other")
    assert.same({ "other", "m", true }, { req.model, req.original_model, req.stream })
    local backends = { testing.backend(), testing.backend({ inflight = 1 }) }
    assert.equal(backends[1], require("perigee").policy("least_loaded"):route(req, backends))
  end)

  it("shows what route edited, and what it held", function()
    local policy = load([[return { route = function(req, backends)
      if backends[1].inflight > 0 then return req:hold({ rank = 7 }) end
      req:set("priority", 1)
      return backends[1]
    end }]])
    local req, backend = testing.request(), testing.backend()
    assert.equal(backend, policy:route(req, { backend }))
    assert.equal(1, req:get("priority"))
    backend.inflight = 1
    assert.equal(7, policy:route(req, { backend }).rank)
    assert.is_nil(req:get("priority"))
  end)

  it("raises for a script that fails, unless told to act as the router does", function()
    local source = "return { route = function() error('boom') end }"
    local strict = load(source)
    assert.same({ false, "p.lua: route failed: p.lua:2: boom" }, { pcall(strict.route, strict) })
    local lenient = load(source, { allow_errors = true })
    assert.equal(200, lenient:send().status)
    assert.equal(1, #lenient.errors)
  end)

  it("fakes the network and the clock, and keeps each rig's stores apart", function()
    local source = [[return { on_tick = function()
      perigee.shared.set("price", perigee.http("http://prices/"):json().price, 60)
      perigee.log.info("updated")
    end }]]
    local function http(request)
      return { body = { price = #request.url } }
    end
    local rig = load(source, { http = http })
    rig:tick()
    assert.same({ 14, { "p.lua: updated" } }, { rig.shared.get("price"), rig.logs })
    assert.is_nil(load(source).shared.get("price"))
    rig:advance(61)
    assert.is_nil(rig.shared.get("price"))
  end)

  it("gives fake backends an engine's figures and series", function()
    local engine = testing.backend({ engine = { waiting = 2 }, metrics = 'a{b="c"} 3\na 4' }).engine
    assert.same({ waiting = 2, age = 0 }, engine)
    assert.same({ 7, 3 }, { engine:series("a"), engine:series("a", { b = "c" }) })
    assert.same({ {}, {} }, { testing.backend().engine, testing.backend().engine:samples("a") })
    for cause, mistake in pairs({
      ['no field "wating"'] = { testing.backend, { engine = { wating = 1 } } },
      ["metrics: line 2"] = { testing.backend, { metrics = "a 1\nb" } },
      ["with a colon"] = { engine.series, "a" },
      ["name must be a string"] = { engine.series, engine },
      ["labels must be strings or numbers"] = { engine.series, engine, "a", { "b" } },
    }) do
      assert.matches(cause, select(2, pcall(unpack(mistake))), 1, true)
    end
  end)

  it("makes a snapshot of the fake backends for on_stats", function()
    local rig = load(
      [[return { on_stats = function(snapshot)
        local engine, router = snapshot.total.engine, snapshot.total.router
        perigee.log(#snapshot.backends, engine.running, engine.kv_usage, router.ttft)
      end }]],
      {
        backends = {
          testing.backend({ engine = { running = 2, kv_usage = 0.25 }, qps = 3, ttft = 1 }),
          testing.backend({ engine = { running = 5, kv_usage = 0.75 }, qps = 1, ttft = 5 }),
          testing.backend(),
        },
      }
    )
    rig:stats()
    assert.same({ "p.lua: 3 7 0.5 2" }, rig.logs)
  end)

  it("runs streams, a swapped leg and subrequests", function()
    local breaking =
      { events = { { choices = { { delta = { content = "A" } } } } }, breaks = "reset" }
    local answer = load([[return {
      on_request = function(req)
        req:set("user", perigee.subrequest({ body = { model = "x" } }).status)
      end,
      on_chunk = function(_, chunk) chunk:set("seen", true) end,
      on_interrupt = function(req) return req:leg({}) end,
    }]]):send(
      { stream = true },
      { testing.backend({ reply = breaking }), testing.backend({ inflight = 9 }) }
    )
    assert.same({ 2, 400 }, { #answer.calls, answer.calls[1].json.user })
    assert.same({ "A", true }, { answer.events[1].choices[1].delta.content, answer.events[1].seen })
    assert.same({ "[DONE]", "ok" }, { answer.events[4], answer.result.outcome })
  end)
end)
