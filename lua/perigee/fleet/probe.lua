-- One active check of a backend.
local core_health = require("perigee.core.health")
local engine_call = require("perigee.fleet.call")
local json = require("perigee.core.json")
local profiles = require("perigee.profiles")

local M = {}

local MAX_BODY = 64 * 1024
local SLEEP_TIMEOUT = 5
local NOT_IMPLEMENTED = 501

---@param problem string
---@return boolean
function M.is_timeout(problem)
  return problem:lower():find("time") ~= nil
end

-- Waits. A server without the route has answered, which is all that can be asked of it.
---@param entry perigee.BackendEntry
---@param handle perigee.core.Backend
---@param settings perigee.Settings
---@return boolean? is_alive nil if the router's own trouble hides it
---@return string? problem
function M.run(entry, handle, settings)
  -- Whoever turns the checks off may have an engine whose /health is of no use.
  local path = settings.health_check_interval > 0 and "/health" or "/v1/models"
  local mark = core_health.output_mark(handle)
  local reply, problem = engine_call.send(entry, settings, {
    path = path,
    timeout = settings.health_check_timeout + (profiles.of(entry.engine_kind).health_wait or 0),
    max_size = MAX_BODY,
  })
  if reply then
    local is_alive = reply.status < 500 or reply.status == NOT_IMPLEMENTED
    return is_alive, not is_alive and ("%s answered %d"):format(path, reply.status) or nil
  end
  ---@cast problem string
  local is_slow = M.is_timeout(problem)
  if
    problem:find("larger than max_size", 1, true)
    or is_slow and core_health.output_mark(handle) ~= mark
  then
    return true
  elseif core_health.router_is_short() then
    return nil
  end
  return false, ("%s: %s"):format(path, problem)
end

-- Waits.
---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return boolean? is_sleeping nil if the engine does not say
function M.ask_if_sleeping(entry, settings)
  local call = { path = "/is_sleeping", timeout = SLEEP_TIMEOUT, max_size = MAX_BODY }
  local reply = engine_call.send(entry, settings, call)
  local body = reply
    and reply.status == 200
    and json.validate(reply.body)
    and json.decode(reply.body)
  if type(body) == "table" and type(body.is_sleeping) == "boolean" then
    return body.is_sleeping
  end
end

return M
