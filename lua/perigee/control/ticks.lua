-- Runs each script's `on_tick`, `discover` and `on_stats`, once for the process, until its version
-- is replaced.
local events = require("perigee.discovery.events")
local node = require("perigee.node")
local samplers = require("perigee.stats.sampler")
local script_sources = require("perigee.control.script_sources")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

---@type perigee.core.Signal[]
local sleepers = {}

-- The next call counts from the start of this one, and never overlaps it.
---@param script perigee.LoadedScript
---@param replaced perigee.core.Signal
---@param interval number
---@param call fun()
local function keep_calling(script, replaced, interval, call)
  while node.live == script.version do
    local due = system.monotonic() + interval
    call()
    replaced:wait(due - system.monotonic())
  end
end

---@type table<string, fun(script: perigee.LoadedScript, replaced: perigee.core.Signal)>
local LOOPS = {}

function LOOPS.on_tick(script, replaced)
  keep_calling(script, replaced, script.tick_interval, function()
    script.version:notify(script, "on_tick")
  end)
end

function LOOPS.discover(script, replaced)
  keep_calling(script, replaced, script.tick_interval, function()
    script_sources.refresh(script)
  end)
end

-- Each script has snapshots of its own, so it may keep or change them, and may be slow.
function LOOPS.on_stats(script, replaced)
  local sampler, interval = samplers.new(), samplers.interval(script.version.settings)
  replaced:wait(interval)
  keep_calling(script, replaced, interval, function()
    script.version:notify(script, "on_stats", sampler:take())
  end)
end

---@param version perigee.Version the one that has just gone live
function M.start(version)
  for _, signal in ipairs(sleepers) do
    signal:notify()
  end
  sleepers = {}
  for _, script in ipairs(version:ordered()) do
    for handler, loop in pairs(LOOPS) do
      if script.handlers[handler] and not script.missing then
        sleepers[#sleepers + 1] = task.signal()
        task.spawn(loop, script, sleepers[#sleepers])
      end
    end
  end
  events.start(version)
  task.spawn(script_sources.settle, version)
end

return M
