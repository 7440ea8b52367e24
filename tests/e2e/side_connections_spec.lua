-- A file of its own, since it waits for half a minute.
local e2e = require("support")

local CALLS, IDLE_SECONDS = 20, 30

local CALLER = [[return { on_request = function(req)
  req:respond(require("perigee").http(req:header("x-url")).status, "{}")
end }]]

describe("the connections of perigee.http", function()
  it("are closed once a worker makes no more calls, and opened again for the next", function()
    local service = e2e.mock()
    function service.handler(call)
      e2e.wait("all calls to be open at once", function()
        return #service.calls >= CALLS
      end)
      call:reply(200)
    end
    local scripts = e2e.directory({ ["caller.lua"] = CALLER })
    local router = e2e.router({ backends = { e2e.mock() }, scripts = scripts, workers = 1 })
    local function call_service()
      assert.equal(200, router:chat({}, { ["x-url"] = service.url .. "/ask" }).status)
    end

    e2e.parallel(CALLS, call_service)
    assert.equal(CALLS, service:open_connections())
    e2e.wait("them to close", function()
      return service:open_connections() == 0
    end, IDLE_SECONDS + 15)
    call_service()
  end)
end)
