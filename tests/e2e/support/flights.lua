-- Requests that meet in `perigee.flight`: `local flights = require("support.flights")`.
local samples = require("support.samples")

local M = {}

local WAITING = "perigee_flight_waiting_requests"

function M.await(router, count)
  samples.await(router, WAITING, nil, count)
end

-- Sends a chat request, and returns its connection and the call that it led to.
function M.lead(router, engine, fields)
  return router:begin_chat(fields), engine:next_call()
end

-- Sends a chat request, and returns its connection once it waits for a leader.
function M.join(router, fields)
  local before = samples.scrape(router):sum(WAITING)
  local client = router:begin_chat(fields)
  M.await(router, before + 1)
  return client
end

return M
