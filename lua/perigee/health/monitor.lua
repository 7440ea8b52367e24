-- One backend's health on the control thread: when it is checked, when it comes back, and who is
-- told. It has one check under way at most, and waits for no other backend's.
local core_health = require("perigee.core.health")
local events = require("perigee.discovery.events")
local health = require("perigee.fleet.health")
local members = require("perigee.fleet.member")
local probe = require("perigee.fleet.probe")
local registry = require("perigee.core.registry")
local replica = require("perigee.core.replica")
local server = require("perigee.core.server")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local workers = require("perigee.threads.workers")

local M = {}

local QUICK_SECONDS = 0.25
-- When much of a large fleet is down, each backend is probed less often.
local MAX_QUICK_PROBES_A_SECOND = 500
-- However many errors a client provokes, they cause a check only this often.
local SUSPICION_SECONDS = 0.5
-- An ejection lasts at least this long, and twice as long each time until the backend is steady.
local FIRST_HOLD_SECONDS, MAX_HOLD_SECONDS = 0.5, 30
local STEADY_SECONDS = 60
local ASK_AGAIN_SECONDS = 1

local ejections = registry.family(
  "counter",
  "perigee_backend_ejections_total",
  "Times that a backend was taken out of routing, by what failed.",
  { "server", "reason" }
)

local ejected_count = 0

---@class perigee.HealthMonitor
---@field entry perigee.BackendEntry
---@field handle perigee.core.Backend
---@field load integer[] as a member's
---@field cause? string why it is ejected
---@field is_evacuated? boolean its streams are still being asked to move
---@field has_left? boolean
---@field private settings perigee.Settings
---@field private alarm perigee.core.Signal
---@field private known integer the state that has been reported
---@field private due number of the next check
---@field private checked_at number
---@field private returned_at number
---@field private mark? number of its output, at the last check
---@field private hung_at number from when its silence counts as a hang, or does so again
---@field private hold number
---@field private run integer checks in a row that speak against the state that it is in
local Monitor = {}
Monitor.__index = Monitor

---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@param delay number before the first check
---@return perigee.HealthMonitor
function M.start(entry, settings, delay)
  local handle, load = members.open(entry)
  local monitor = setmetatable({
    entry = entry,
    handle = handle,
    load = load,
    settings = settings,
    alarm = task.signal(),
    known = 0,
    due = settings.health_check_interval > 0 and system.monotonic() + delay or math.huge,
    checked_at = -math.huge,
    returned_at = -math.huge,
    hung_at = math.huge,
    hold = FIRST_HOLD_SECONDS,
    run = 0,
  }, Monitor)
  task.spawn(monitor.watch, monitor)
  return monitor
end

---@param condition integer
---@return boolean
function Monitor:is(condition)
  return health.has(self.load[2], condition)
end

---@return integer
function Monitor:inflight()
  local in_prefill, in_decode = replica.own_load(self.handle) -- no other replica's can be moved
  return in_prefill + in_decode
end

-- Each of its requests goes on where it is, unless another backend takes it.
---@param is_hung? boolean
function Monitor:ask_to_move(is_hung)
  workers.tell({ kind = "evacuate", backend = self.entry, is_hung = is_hung })
  server.evacuate(self.handle, is_hung)
end

---@private
---@param level string
---@param news string
function Monitor:log(level, news)
  system.log(level, self.entry.url .. " " .. news)
end

---@private
function Monitor:report_ejection()
  local reason, cause = core_health.last_ejection(self.handle)
  local now = system.monotonic()
  -- A backend that is drained is expected to stop.
  local is_flapping = now - self.returned_at < STEADY_SECONDS and not self:is(health.DRAINING)
  self.hold = is_flapping and math.min(2 * self.hold, MAX_HOLD_SECONDS) or FIRST_HOLD_SECONDS
  self.cause, self.run, self.due = cause, 0, now + self.hold
  self.handle:clear_cache() -- most likely it will come back as a new process
  ejected_count = ejected_count + 1
  if self.entry.models and self.entry.models[1] then
    ejections:series(self.entry.url, reason):add(1)
  end
  local note = is_flapping and (" again, for at least %g s"):format(self.hold) or ""
  self:log("warning", ("is down%s: %s"):format(note, cause))
  events.emit("down", self.entry)
end

---@private
function Monitor:report_return()
  self.cause, self.run, self.returned_at = nil, 0, system.monotonic()
  ejected_count = ejected_count - 1
  self:log("info", "is up: it passed its health check")
  events.emit("up", self.entry)
end

-- Reports what has changed since the last call, on any thread.
function Monitor:catch_up()
  local before, state = self.known, self.load[2]
  ---@param condition integer
  ---@return boolean
  local function changed(condition)
    return health.has(before, condition) ~= health.has(state, condition)
  end
  self.known = state
  if changed(health.EJECTED) and health.has(state, health.EJECTED) then
    self:report_ejection()
  elseif changed(health.EJECTED) then
    self:report_return()
  end
  if changed(health.ASLEEP) then
    local is_asleep = health.has(state, health.ASLEEP)
    self:log("info", is_asleep and "is asleep" or "is no longer asleep")
  end
  if changed(health.DRAINING) then
    local is_draining = health.has(state, health.DRAINING)
    self:log("info", (is_draining and "is draining" or "is put back") .. ", by the admin API")
  end

  local due = self.due
  local is_suspected = core_health.take_suspicion(self.handle)
  if is_suspected and not self.cause and self.settings.health_check_interval > 0 then
    self.due = math.min(due, self.checked_at + SUSPICION_SECONDS)
  end
  if state ~= before or self.due ~= due then
    self.alarm:notify()
  end
end

-- Scripts hear nothing of a backend until it serves a model, and it may be down by then.
---@param entry perigee.BackendEntry
function Monitor:describe(entry)
  self.entry = entry
  self:catch_up()
  if self.cause then
    events.emit("down", entry)
  end
end

---@param condition integer
---@param holds boolean
function Monitor:set(condition, holds)
  core_health.set(self.handle, condition, holds)
  self:catch_up()
end

---@private
---@return number seconds
function Monitor:time_to_next_check()
  local interval = self.settings.health_check_interval
  if self.cause or self.run > 0 then
    return math.max(QUICK_SECONDS, ejected_count / MAX_QUICK_PROBES_A_SECOND)
  end
  -- Backends that came together drift apart.
  return interval > 0 and interval * (1 - math.random() / 5) or math.huge
end

-- A frozen engine or a lost host closes no connection, so its requests would wait for ever.
---@private
---@param has_failed boolean the check that has just ended
function Monitor:look_for_hang(has_failed)
  local mark, now = core_health.output_mark(self.handle), system.monotonic()
  if mark ~= self.mark or not has_failed then
    self.mark, self.hung_at = mark, now + self.settings.health_check_timeout
  elseif self.cause and now >= self.hung_at and self:inflight() > 0 then
    self.hung_at = now + ASK_AGAIN_SECONDS
    self:ask_to_move(true)
  end
end

---@private
function Monitor:check()
  local settings, was_ejected = self.settings, self.cause ~= nil
  self.checked_at, self.due = system.monotonic(), math.huge
  local is_alive, problem = probe.run(self.entry, self.handle, settings)
  if self.has_left then
    return
  end
  self:catch_up()
  if self.cause and not was_ejected then
    return -- a leg has ejected it meanwhile, which is the later news
  elseif is_alive ~= nil then
    self.run = is_alive == was_ejected and self.run + 1 or 0
  end
  if was_ejected and self.run >= settings.health_check_passes then
    self:set(health.EJECTED, false)
  elseif not was_ejected and self.run >= settings.health_check_failures then
    core_health.eject(self.handle, "check", problem or "its health checks failed")
    self:catch_up()
    return self:look_for_hang(true)
  end
  self:look_for_hang(is_alive == false)
  self.due = math.min(self.due, system.monotonic() + self:time_to_next_check())
end

-- A pod on a lost node leaves the fleet with its requests still open. One that refuses the check is
-- not lost, but stopping.
---@private
function Monitor:see_out()
  local settings = self.settings
  while settings.health_check_interval > 0 and self:inflight() > 0 do
    local mark = core_health.output_mark(self.handle)
    task.sleep(settings.health_check_interval)
    if self:inflight() > 0 then
      local is_alive, problem = probe.run(self.entry, self.handle, settings)
      local is_silent = mark == core_health.output_mark(self.handle)
      if is_alive == false and is_silent and probe.is_timeout(problem or "") then
        self:ask_to_move(true)
      end
    end
  end
end

---@package
function Monitor:watch()
  while not self.has_left do
    local left = self.due - system.monotonic()
    if self:is(health.WARMING) then
      local warming = (1 - core_health.warmth(self.handle)) * self.settings.slow_start
      self:set(health.WARMING, warming > 0)
      left = warming > 0 and math.min(left, warming) or left
    end
    if left > 0 then
      self.alarm:wait(left < math.huge and left or nil)
    else
      self:check()
    end
  end
  self:see_out()
end

function Monitor:leave()
  ejected_count = ejected_count - (self.cause and 1 or 0)
  self.has_left = true
  self.alarm:notify()
end

return M
