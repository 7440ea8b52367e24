local e2e = require("support")
local engines = require("support.engines")
local health = require("support.health")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

-- Engines with vLLM's sleep mode, whose metrics say nothing of it.
local function sleepers(count)
  return e2e.mocks(count, {
    handler = function(call)
      local mock = call.mock
      if call.path == "/is_sleeping" then
        return call:reply(200, { is_sleeping = mock.is_sleeping == true })
      elseif call.path == "/sleep" or call.path == "/wake_up" then
        mock.is_sleeping = call.path == "/sleep" or call.query == "tags=weights"
        return call:reply(200)
      end
      call:answer()
    end,
  })
end

local OTHER_ID = "00000000-0000-4000-8000-000000000000"

local function start(backends, args)
  local router = e2e.router({
    backends = backends,
    policy = "roundrobin",
    admin = true,
    args = { "--engine-stats-interval", "20ms", unpack(args or {}) },
    env = { VLLM_API_KEY = "fleet-key" },
  })
  local ids = {}
  for i, card in ipairs(router:get("/engines").json) do
    ids[i] = card.engine_id
  end
  return router, ids
end

local function wait_for_scrapes(mock)
  local goal = #mock.probes + 3
  e2e.wait("more scrapes", function()
    return #mock.probes >= goal
  end)
end

describe("an engine's id", function()
  it("is in /engines, and is the same on every router", function()
    local mocks = e2e.mocks(2, { models = { "m", "lora" } })
    local router, ids = start(mocks)
    local card = router:get("/engines").json[1]
    assert.matches("^%x+%-%x+%-5%x+%-%x+%-%x+$", card.engine_id)
    assert.same({ "m", "lora" }, card.serving_models)
    assert.near(os.time(), card.created, 60)
    assert.not_equal(ids[1], ids[2])
    assert.same({ ids[2] }, (select(2, start({ mocks[2] }))))
  end)

  it("pins a request, and is not passed on", function()
    local a, b = unpack(e2e.mocks(2))
    a.models = { "m", "only-a" }
    local router, ids = start({ a, b })
    local function post(query, model)
      return router:post("/v1/chat/completions?" .. query, e2e.chat_body({ model = model }))
    end
    for _ = 1, 4 do
      assert.equal("Hello from b", post("uid=1&id=" .. ids[2] .. "&x=%20"):text())
      assert.equal("uid=1&x=%20", b:next_call().query)
    end
    local unknown, elsewhere = post("id=" .. OTHER_ID), post("id=" .. ids[2], "only-a")
    assert.same(
      { 400, "Engine with Id " .. OTHER_ID .. " not found." },
      { unknown.status, unknown.json.error }
    )
    assert.equal(400, elsewhere.status)
    traffic.assert_contains(elsewhere.json.error, "does not serve model only-a")

    b:stop()
    assert.equal(502, post("id=" .. ids[2]).status)
    assert.equal(0, #a.calls)

    assert.equal(200, post("id=7").status) -- which is no engine's id
    assert.equal("id=7", a:next_call().query)
  end)
end)

describe("/sleep", function()
  it("takes an engine out at once, until all of it has woken", function()
    local a, b = unpack(sleepers(2))
    local router, ids = start({ a, b })
    local response = router:post("/sleep?level=2&id=" .. ids[1], "")
    assert.same({ status = "success" }, response.json)
    local call = a:next_call()
    assert.same({ "POST", "/sleep?level=2" }, { call.method, call.target })
    assert.equal("Bearer fleet-key", call.headers.authorization)
    assert.equal("bbbb", scripted.sequence(router, 4))
    wait_for_scrapes(a)
    assert.equal("asleep", engines.row(router, a).health)
    assert.same({ is_sleeping = true }, router:get("/is_sleeping?id=" .. ids[1]).json)
    assert.equal(503, router:post("/v1/completions?id=" .. ids[1], { model = "m" }).status)

    assert.equal(200, router:post("/wake_up?tags=weights&id=" .. ids[1], "").status)
    assert.equal("bbbb", scripted.sequence(router, 4))
    assert.same({ status = "success" }, router:post("/wake_up?id=" .. ids[1], "").json)
    assert.matches("a", scripted.sequence(router, 4))
  end)

  it("sends nothing to an engine that is going to sleep, even if the client leaves", function()
    local a, b = unpack(e2e.mocks(2))
    a.handler = e2e.stall
    local router, ids = start({ a, b })
    local client = router:begin("POST", "/sleep?id=" .. ids[1], "")
    local call = a:next_call()
    client:close()
    assert.equal("bbbb", scripted.sequence(router, 4))
    call:reply(200)
    wait_for_scrapes(a)
    assert.equal("asleep", engines.row(router, a).health)
  end)

  it("ends when the engine is woken without the router", function()
    local a = sleepers(1)[1]
    local router, ids = start({ a })
    router:post("/sleep?id=" .. ids[1], "")
    assert.equal(503, router:chat().status)
    a.is_sleeping = false
    health.wait_for(router, a, "up")
  end)

  it("ends for an engine that woke while it was out of the fleet", function()
    local a = sleepers(1)[1]
    local router = start({}, { "--service-discovery", "none" })
    local target = "/admin/backends?url=" .. a.url
    router.admin:post(target, "")
    router:post("/sleep?id=" .. router:get("/engines").json[1].engine_id, "")
    assert.equal("asleep", engines.row(router, a).health)
    router.admin:request("DELETE", target)
    a.is_sleeping = false
    router.admin:post(target, "")
    health.wait_for(router, a, "up")
  end)

  it("changes nothing if it fails, and says why", function()
    local a = e2e.mock()
    local router, ids = start({ a })
    local function sleep_with(status)
      function a.handler(call)
        call:reply(status, { detail = "no" })
      end
      return router:post("/sleep?id=" .. ids[1], "")
    end
    traffic.assert_error(sleep_with(404), 404, "no_sleep_mode", "--enable-sleep-mode")
    local failed = sleep_with(500)
    assert.same({ 500, { detail = "no" } }, { failed.status, failed.json })
    assert.equal("up", engines.row(router, a).health)
    for query, message in pairs({
      [""] = "Invalid request: missing target Engine Id.",
      ["?id=x"] = "Engine with Id x not found.",
    }) do
      local response = router:post("/sleep" .. query, "")
      assert.same({ 400, message }, { response.status, response.json.error })
    end
    a:stop()
    traffic.assert_error(sleep_with(200), 502, "engine_unreachable", "The engine failed")
  end)
end)
