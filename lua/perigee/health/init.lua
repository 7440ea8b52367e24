-- Keeps a health monitor for each backend, on the control thread.
local core_health = require("perigee.core.health")
local discovery = require("perigee.discovery")
local health = require("perigee.fleet.health")
local monitors = require("perigee.health.monitor")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

-- Between the first checks of backends that come together.
local FIRST_CHECK_GAP = 0.001
local NEWS_GAP = 0.01
-- Long enough for a restart. After that the address may be another engine's.
local DRAIN_MEMORY_SECONDS = 3600

---@type table<string, perigee.HealthMonitor> by URL
M.monitors = {}

-- The backends that left the fleet while drained. The state lasts as long as a handle does.
---@type table<string, { handle: perigee.core.Backend, left_at: number }>
local drained = {}

-- Makes these the backends that are monitored.
---@param entries perigee.BackendEntry[]
---@param settings perigee.Settings
function M.follow(entries, settings)
  local departed, delay, now = M.monitors, 0, system.monotonic()
  M.monitors = {}
  for url, absent in pairs(drained) do
    if now - absent.left_at > DRAIN_MEMORY_SECONDS then
      core_health.set(absent.handle, health.DRAINING, false)
      drained[url] = nil
    end
  end
  for _, entry in ipairs(entries) do
    local url = entry.url
    local monitor = departed[url] or M.monitors[url]
    if not monitor then
      monitor, delay = monitors.start(entry, settings, delay), delay + FIRST_CHECK_GAP
    end
    M.monitors[url], departed[url], drained[url] = monitor, nil, nil
    monitor:describe(entry)
  end
  for url, monitor in pairs(departed) do
    monitor:leave()
    drained[url] = monitor:is(health.DRAINING) and { handle = monitor.handle, left_at = now } or nil
  end
end

-- Before discovery and the workers start.
---@param settings perigee.Settings
function M.start(settings)
  core_health.configure(settings.eject_after, settings.slow_start)
  discovery.watch(function(entries)
    M.follow(entries, settings)
  end)
  task.spawn(function()
    while true do
      core_health.await_news()
      for _, monitor in pairs(M.monitors) do
        monitor:catch_up()
      end
      task.sleep(NEWS_GAP)
    end
  end)
end

return M
