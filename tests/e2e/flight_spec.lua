-- perigee.flight, and req:capture, with which a leader gets the answer that it shares.
local e2e = require("support")
local flights = require("support.flights")

local SCRIPT = [[
local perigee = require("perigee")
return {
  on_request = function(req)
    local lead, value = perigee.flight(req:get("key") or "k", req:get("patience"))
    if value then
      return req:respond(200, value, { ["x-shared"] = "yes" })
    end
    req.ctx.lead = lead
    req:capture(req:get("max_size"))
  end,

  on_finish = function(req, result)
    if req.ctx.lead and result.outcome ~= "client_left" then
      req.ctx.lead:finish(result.outcome == "ok" and result.body or nil)
    end
  end,
}
]]

describe("a flight", function()
  local engine, router

  before_each(function()
    engine = e2e.mock({ handler = e2e.stall })
    local scripts = e2e.directory({ ["share.lua"] = SCRIPT })
    router = e2e.router({ backends = { engine }, scripts = scripts, workers = 2 })
  end)

  local function join(fields)
    return flights.join(router, fields)
  end

  local function lead(fields)
    return flights.lead(router, engine, fields)
  end

  it("gives the leader's answer to all that wait, on any worker", function()
    local leader, call = lead()
    local others = {}
    for i = 1, 12 do
      others[i] = join()
    end
    lead({ key = "another" })
    call:answer()
    local body = leader:response():finish().body
    for _, other in ipairs(others) do
      local answer = other:response():finish()
      assert.same({ body, "yes" }, { answer.body, answer.headers["x-shared"] })
    end
    assert.equal(2, #engine.calls)
    flights.await(router, 0)
  end)

  it("is taken over by the longest waiter that is still there", function()
    local leader = lead()
    local impatient = router:begin_chat({ patience = 0.01 })
    engine:next_call()
    local gone, heir, last = join(), join({ n = 2 }), join()
    impatient:close()
    gone:close()
    flights.await(router, 2)
    leader:close()
    local call = engine:next_call()
    flights.await(router, 1)
    assert.equal(2, call.json.n)
    call:answer()
    assert.equal(heir:response():finish().body, last:response():finish().body)
  end)

  it("lets all go on at once if the leader has nothing to give", function()
    local _, call = lead({ max_size = 10 })
    join()
    join()
    call:answer()
    engine:next_call()
    engine:next_call()
    assert.equal(3, #engine.calls)
  end)
end)
