-- `perigee.flight`: of the requests that ask for one thing at once, one does the work.
local arguments = require("perigee.util.arguments")
local core = require("perigee.core.flight")
local waiting = require("perigee.api.waiting")

local M = {}

local SEAT = {}

local Lead = {}
local metatable = { __index = Lead, __metatable = "lead" }

---@param lead any
---@return perigee.State
---@return integer? seat nil where requests run one at a time
local function seat_of(lead)
  local record = type(lead) == "table" and rawget(lead, SEAT)
    or error("call this method with a colon, as in lead:finish(value)", 0)
  return record.s, record.seat
end

function Lead:finish(value)
  local s, seat = seat_of(self)
  arguments.check("the value", value, "string|nil")
  if seat then
    core.finish(s, seat, value)
  end
end

function Lead:leave()
  local s, seat = seat_of(self)
  if seat then
    core.leave(s, seat)
  end
end

---@param s perigee.State
---@param seat integer
---@param timeout number
---@return boolean leads
---@return string? value
local function await_leader(s, seat, timeout)
  local deadline = s.host.now() + timeout
  local state, value = core.poll(s, seat)
  while state == "waits" and s.host.now() < deadline do
    s.host.exchange.wait(s, deadline - s.host.now())
    state, value = core.poll(s, seat)
  end
  if state ~= "leads" then
    core.leave(s, seat)
  end
  return state == "leads", value
end

---@param services perigee.Services
---@return fun(key: string, timeout?: number): perigee.Lead?, string?
function M.new(services)
  return function(key, timeout)
    arguments.check("the key", key, "string")
    arguments.check("the timeout", timeout, "number|nil")
    local context, left = waiting.begin(services, "perigee.flight")
    local s = context --[[@as perigee.State]]
    if not s.req then
      error("perigee.flight needs a request, so it cannot be used in " .. tostring(s.phase), 0)
    end
    local seat = not services.host and core.join(s, key) or nil
    if seat then
      local since = services.now()
      local leads, value = await_leader(s, seat, math.min(timeout or left, left))
      waiting.finish(context, since)
      if not leads then
        return nil, value
      end
    end
    local lead = setmetatable({ [SEAT] = { s = s, seat = seat } }, metatable)
    return lead
  end
end

return M
