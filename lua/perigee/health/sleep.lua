-- Which backends sleep, on the control thread. One does if it was put to sleep through the router,
-- if it says so when Kubernetes gives cause to ask, or if its metrics say so.
local core_health = require("perigee.core.health")
local discovery = require("perigee.discovery")
local engine_call = require("perigee.fleet.call")
local events = require("perigee.discovery.events")
local health = require("perigee.fleet.health")
local kubernetes = require("perigee.kubernetes")
local monitoring = require("perigee.health")
local probe = require("perigee.fleet.probe")
local questions = require("perigee.threads.questions")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

-- Moving a large model's weights off or onto its GPUs takes a while.
local COMMAND_TIMEOUT = 300
local QUESTION_TIMEOUT = 5
local POLL_SECONDS = 2
local MAX_BODY = 64 * 1024

---@class perigee.SleepState
---@field is_told? boolean by a command or an answer, and not known to have woken since
---@field is_observed? boolean in its metrics
---@field is_polled? boolean
---@field asked_about? string its instance and its mark, when it was last asked
---@field going integer commands to sleep that are under way
---@field told_at number

-- A monitor lasts for as long as its backend is in the fleet.
---@type table<perigee.HealthMonitor, perigee.SleepState>
local states = setmetatable({}, { __mode = "k" })

---@param monitor perigee.HealthMonitor
---@return perigee.SleepState
local function state_of(monitor)
  states[monitor] = states[monitor] or { going = 0, told_at = -math.huge }
  return states[monitor]
end

---@param monitor perigee.HealthMonitor
---@param is_guess? boolean scripts are not told
local function show(monitor, is_guess)
  local state = state_of(monitor)
  local is_asleep = state.is_told or state.is_observed or false
  if not monitor.has_left then
    core_health.set(monitor.handle, health.ASLEEP, is_asleep or state.going > 0)
    if not is_guess then
      events.emit(is_asleep and "slept" or "woke", monitor.entry)
    end
  end
end

-- It may be woken behind the router's back, or come back from a crash as a new process.
---@param monitor perigee.HealthMonitor
---@param settings perigee.Settings
local function await_waking(monitor, settings)
  local state, was_down = state_of(monitor), false
  task.sleep(POLL_SECONDS)
  while state.is_told and not monitor.has_left do
    local began, is_sleeping = system.monotonic(), probe.ask_if_sleeping(monitor.entry, settings)
    was_down = was_down or monitor:is(health.EJECTED)
    if began > state.told_at and (is_sleeping == false or is_sleeping == nil and was_down) then
      state.is_told = false
      show(monitor)
    else
      task.sleep(POLL_SECONDS)
    end
  end
  state.is_polled = false
end

---@param monitor perigee.HealthMonitor
---@param settings perigee.Settings
local function keep_polling(monitor, settings)
  local state = state_of(monitor)
  if state.is_told and not state.is_polled then
    state.is_polled = true
    task.spawn(await_waking, monitor, settings)
  end
end

---@param monitor perigee.HealthMonitor
---@param settings perigee.Settings
---@param is_asleep boolean
local function record(monitor, settings, is_asleep)
  local state = state_of(monitor)
  state.is_told, state.is_observed, state.told_at = is_asleep, false, system.monotonic()
  if is_asleep then
    monitor.handle:clear_cache()
  end
  keep_polling(monitor, settings)
end

-- What a backend's metrics say. A reading that began before the last command is out of date.
---@param url string
---@param is_asleep boolean? nil if they no longer say
---@param began number
function M.observe(url, is_asleep, began)
  local monitor = monitoring.monitors[url]
  if monitor and (is_asleep or states[monitor]) and began > state_of(monitor).told_at then
    states[monitor].is_observed = is_asleep
    show(monitor, is_asleep == nil)
  end
end

-- Waits.
---@param monitor perigee.HealthMonitor
---@param settings perigee.Settings
local function settle(monitor, settings)
  local state, entry, began = state_of(monitor), monitor.entry, system.monotonic()
  local asked_about, is_sleeping = state.asked_about, probe.ask_if_sleeping(entry, settings)
  if is_sleeping == nil then
    is_sleeping = entry.is_marked_asleep == true
  end
  if began > state.told_at and asked_about == state.asked_about then
    state.is_told = is_sleeping
    show(monitor)
    keep_polling(monitor, settings)
  end
end

-- A pod may sleep when it is found, and another router changes its label with its state.
---@param entries perigee.BackendEntry[]
---@param settings perigee.Settings
local function follow(entries, settings)
  for _, entry in ipairs(entries) do
    local monitor = monitoring.monitors[entry.url]
    local state = entry.can_sleep and state_of(monitor) or states[monitor]
    local subject = ("%s %s"):format(entry.instance, entry.is_marked_asleep)
    if state and (entry.can_sleep or state.asked_about) and state.asked_about ~= subject then
      state.asked_about, state.is_told = subject, state.is_told or entry.is_marked_asleep
      show(monitor)
      task.spawn(settle, monitor, settings)
    elseif not state and monitor:is(health.ASLEEP) then
      -- It slept when it left the fleet, and nothing else would ever wake it.
      state_of(monitor).is_told = true
      task.spawn(settle, monitor, settings)
    end
  end
end

---@class perigee.SleepCommand
---@field url string
---@field route "/sleep"|"/wake_up"|"/is_sleeping"
---@field query? string

---@param command perigee.SleepCommand
---@param settings perigee.Settings
---@return { reply?: perigee.core.FetchResponse, problem?: string }
local function carry_out(command, settings)
  local monitor, route = monitoring.monitors[command.url], command.route
  if not monitor then
    return { problem = "it has left the fleet" }
  end
  local state, going = state_of(monitor), route == "/sleep" and 1 or 0
  -- Before the engine hears of it, so that no request arrives while it goes to sleep.
  state.going = state.going + going
  show(monitor)
  local is_question = route == "/is_sleeping"
  local was_sent, reply, problem = pcall(engine_call.send, monitor.entry, settings, {
    path = route .. (command.query and "?" .. command.query or ""),
    body = not is_question and "" or nil,
    timeout = is_question and QUESTION_TIMEOUT or COMMAND_TIMEOUT,
    max_size = MAX_BODY,
  })
  if not was_sent then
    reply, problem = nil, "the query cannot be sent"
  elseif reply and reply.status < 300 and not is_question then
    -- With `tags`, only a part of the engine wakes.
    local is_asleep = route == "/sleep" or probe.ask_if_sleeping(monitor.entry, settings) == true
    record(monitor, settings, is_asleep)
    task.spawn(kubernetes.mark_sleep, monitor.entry, is_asleep)
  end
  state.going = state.going - going
  show(monitor)
  return { reply = reply, problem = problem }
end

-- After the monitors, and before discovery.
---@param settings perigee.Settings
function M.start(settings)
  discovery.watch(function(entries)
    follow(entries, settings)
  end)
  -- Here rather than on a worker, a command is seen through even if its client leaves.
  questions.handle("sleep", function(command)
    return carry_out(command, settings)
  end)
end

return M
