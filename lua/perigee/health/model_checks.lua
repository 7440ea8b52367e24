-- --static-backend-health-checks: asks each model of each backend for a tiny real answer. One that
-- fails is left out of the fleet, on that backend alone, until it passes.
local core_health = require("perigee.core.health")
local discovery = require("perigee.discovery")
local engine_call = require("perigee.fleet.call")
local health = require("perigee.fleet.health")
local json = require("perigee.core.json")
local model_types = require("perigee.profiles.model_types")
local monitoring = require("perigee.health")
local probing = require("perigee.discovery.probing")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

local FIRST_CHECK_GAP = 0.001
-- A model that has come back need not wait out a long interval.
local RECHECK_SECONDS = 5

---@class perigee.ModelCheck
---@field entry perigee.BackendEntry
---@field model string
---@field type string
---@field alarm perigee.core.Signal
---@field has_stopped? boolean
---@field problem? string

---@type table<string, perigee.ModelCheck> by URL and model
local checks = {}

---@param check perigee.ModelCheck
---@param problem string?
local function set_problem(check, problem)
  local failing, url = assert(discovery.description.failing), check.entry.url
  if (problem == nil) ~= (check.problem == nil) then
    probing.changed:notify()
  end
  check.problem, failing[url] = problem, failing[url] or {}
  failing[url][check.model] = problem
  failing[url] = next(failing[url]) and failing[url] or nil
end

---@param check perigee.ModelCheck
---@param settings perigee.Settings
---@return string? problem
local function ask(check, settings)
  local call = model_types.call(check.type, check.entry.upstream_model or check.model)
  call.timeout = settings.static_backend_health_check_timeout_seconds
  local reply, problem = engine_call.send(check.entry, settings, call)
  if not reply and core_health.router_is_short() then
    return check.problem -- the router's own trouble changes nothing
  elseif not reply then
    return ("%s: %s"):format(call.path, problem)
  elseif reply.status >= 400 then
    return ("%s answered %d"):format(call.path, reply.status)
  end
  return not json.validate(reply.body) and call.path .. " did not answer with JSON" or nil
end

-- A request can crash an engine that sleeps, and one that is drained is to get none.
---@param check perigee.ModelCheck
---@return boolean
local function is_resting(check)
  local monitor = monitoring.monitors[check.entry.url]
  return monitor:is(health.ASLEEP) or monitor:is(health.DRAINING)
end

---@param check perigee.ModelCheck
---@param settings perigee.Settings
local function run(check, settings)
  local problem = ask(check, settings)
  if check.has_stopped then
    return
  end
  local subject = ("%s: model %s"):format(check.entry.url, check.model)
  if problem and not check.problem then
    system.log(
      "warning",
      ("%s failed its check, and gets no requests: %s"):format(subject, problem)
    )
  elseif check.problem and not problem then
    system.log("info", subject .. " passed its check")
  end
  set_problem(check, problem)
end

---@param check perigee.ModelCheck
---@param settings perigee.Settings
---@param delay number
local function keep_checking(check, settings, delay)
  local last = -math.huge
  check.alarm:wait(delay)
  while not check.has_stopped do
    local interval = settings.static_backend_health_check_interval
    local period = check.problem and math.min(interval, RECHECK_SECONDS) or interval
    local left = last + period - system.monotonic()
    if left > 0 then
      check.alarm:wait(left)
    else
      if not is_resting(check) then
        run(check, settings)
      end
      last = system.monotonic()
    end
  end
end

---@param entries perigee.BackendEntry[]
---@param settings perigee.Settings
local function follow(entries, settings)
  local departed, delay = checks, 0
  checks = {}
  for _, entry in ipairs(settings.static_backend_health_checks and entries or {}) do
    for _, model in ipairs(entry.models or {}) do
      local name, kind = entry.url .. " " .. model, model_types.of(entry, model)
      local check = kind and departed[name]
      if kind and check then
        check.entry, check.type, departed[name] = entry, kind, nil
        check.alarm:notify() -- the interval may have changed
      elseif kind then
        check = { entry = entry, model = model, type = kind, alarm = task.signal() }
        delay = delay + FIRST_CHECK_GAP
        task.spawn(keep_checking, check, settings, delay)
      end
      checks[name] = check
    end
  end
  for _, check in pairs(departed) do
    check.has_stopped = true
    check.alarm:notify()
    set_problem(check, nil)
  end
end

-- After the monitors, and before discovery.
---@param settings perigee.Settings
function M.start(settings)
  discovery.watch(function(entries)
    follow(entries, settings)
  end)
end

return M
