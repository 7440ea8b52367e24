-- /admin/backends/drain, /evacuate and /restore: taking one backend out of routing, and back in.
local backends = require("perigee.options.backends")
local health = require("perigee.fleet.health")
local monitoring = require("perigee.health")
local reply = require("perigee.control.admin.reply")
local router = require("perigee.exchange.router")
local suggest = require("perigee.util.suggest")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")
local urls = require("perigee.util.url")

local M = {}

local POLL_SECONDS = 0.02
local MAX_WAIT_SECONDS = 86400
-- A stream that could not move may find room later.
local ASK_AGAIN_SECONDS = 1

---@type table<perigee.HealthMonitor, true>
local evacuating = {}

---@param given string
---@return perigee.HealthMonitor?
local function find(given)
  local parsed = urls.parse(given)
  local identity = parsed and backends.identity(parsed)
  for _, monitor in pairs(monitoring.monitors) do
    if backends.identity(monitor.entry) == identity then
      return monitor
    end
  end
end

---@param s perigee.State
---@return perigee.HealthMonitor? monitor nil after a refusal
---@return number? wait
local function read_request(s)
  local given, wait = urls.parameter(s.query, "url"), urls.parameter(s.query, "wait")
  local seconds = wait and wait:find("^[%d.]+$") and tonumber(wait) or nil
  if not given or given == "" then
    return router.refuse(s, 400, "missing_url", "Name the backend in the query, as ?url=URL.")
  elseif wait and not (seconds and seconds <= MAX_WAIT_SECONDS) then
    local message = ("wait must be a number of seconds, up to %d."):format(MAX_WAIT_SECONDS)
    return router.refuse(s, 400, "invalid_wait", message)
  end
  local monitor = find(given)
  if not monitor then
    local hint = suggest.hint(given, tables.sorted_keys(monitoring.monitors))
    local message = ("There is no backend %s%s."):format(urls.quote(given), hint)
    return router.refuse(s, 404, "backend_not_found", message)
  end
  return monitor, seconds
end

---@param monitor perigee.HealthMonitor
---@return string? obstacle
local function until_idle(monitor)
  local count = monitor:inflight()
  return count > 0 and ("still has %d in flight"):format(count) or nil
end

---@param monitor perigee.HealthMonitor
---@return string? obstacle
local function until_healthy(monitor)
  local state = monitor.load[2]
  return not health.takes_requests(state) and "is still " .. health.name(state) or nil
end

---@param act fun(monitor: perigee.HealthMonitor)
---@param find_obstacle fun(monitor: perigee.HealthMonitor): string?
---@return fun(s: perigee.State)
local function route(act, find_obstacle)
  return function(s)
    local monitor, wait = read_request(s)
    if not monitor then
      return
    end
    act(monitor)
    local deadline, url = system.monotonic() + (wait or 0), monitor.entry.url
    while find_obstacle(monitor) and system.monotonic() < deadline do
      task.sleep(POLL_SECONDS)
    end
    local obstacle = wait and find_obstacle(monitor)
    if obstacle then
      local message = ("%s %s after %g s."):format(url, obstacle, wait)
      return router.refuse(s, 504, "wait_timeout", message)
    end
    reply.json(
      s,
      { url = url, health = health.name(monitor.load[2]), inflight = monitor:inflight() }
    )
  end
end

---@param monitor perigee.HealthMonitor
local function keep_asking(monitor)
  task.sleep(ASK_AGAIN_SECONDS)
  while monitor.is_evacuated and monitor:inflight() > 0 do
    monitor:ask_to_move()
    task.sleep(ASK_AGAIN_SECONDS)
  end
  evacuating[monitor] = nil
end

M.drain = route(function(monitor)
  monitor.is_evacuated = false
  monitor:set(health.DRAINING, true)
end, until_idle)

M.evacuate = route(function(monitor)
  monitor.is_evacuated = true
  monitor:set(health.DRAINING, true)
  local message = "%s is being evacuated, with %d in flight"
  system.log("info", message:format(monitor.entry.url, monitor:inflight()))
  monitor:ask_to_move()
  if not evacuating[monitor] then
    evacuating[monitor] = true
    task.spawn(keep_asking, monitor)
  end
end, until_idle)

M.restore = route(function(monitor)
  monitor.is_evacuated = false
  monitor:set(health.DRAINING, false)
end, until_healthy)

return M
