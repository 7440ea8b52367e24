-- perigee.flight, and req:capture, with which a leader gets the answer that it shares.
local e2e = require("support")

local SCRIPT = [[
local perigee = require("perigee")
return {
  on_request = function(req)
    perigee.log.info("joins " .. req.id)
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
  local joined = 0

  before_each(function()
    engine = e2e.mock({ handler = e2e.stall })
    local scripts = e2e.directory({ ["share.lua"] = SCRIPT })
    router = e2e.router({ backends = { engine }, scripts = scripts, workers = 2 })
  end)

  local function join(fields)
    joined = joined + 1
    local client = router:begin_chat(fields, { ["x-request-id"] = ("r%d."):format(joined) })
    router:wait_for_log(("joins r%d."):format(joined))
    return client
  end

  local function lead(fields)
    return join(fields), engine:next_call()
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
  end)

  it("is taken over by the longest waiter that is still there", function()
    local leader = lead()
    local gone, heir, last = join({ patience = 0.01 }), join({ n = 2 }), join()
    engine:next_call()
    gone:close()
    leader:close()
    local call = engine:next_call()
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
