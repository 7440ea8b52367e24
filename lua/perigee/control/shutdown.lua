-- The router's own drain, from a signal to the moment when the workers can stop.
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local workers = require("perigee.threads.workers")

local M = {}

-- For the errors to reach their clients, and for `on_finish`.
local LAST_WORDS_SECONDS = 0.5

local changed = task.signal()
local busy_workers, is_hurried = 0, false

---@param seconds number
---@param is_over fun(): boolean
local function wait(seconds, is_over)
  local deadline = system.monotonic() + seconds
  while not is_over() and system.monotonic() < deadline do
    changed:wait(deadline - system.monotonic())
  end
end

function M.on_worker_idle()
  busy_workers = busy_workers - 1
  changed:notify()
end

-- Ends the delay and the wait for open requests.
function M.hurry()
  is_hurried = true
  changed:notify()
end

-- Returns when no request is left, or all have been told that time is up.
---@param settings perigee.Settings
---@param signal string
function M.drain(settings, signal)
  workers.tell({ kind = "fail_health" })
  -- SIGINT comes from a terminal, and no load balancer needs time to notice that.
  wait(signal == "SIGTERM" and settings.drain_delay or 0, function()
    return is_hurried
  end)

  busy_workers = settings.workers
  workers.tell({ kind = "drain" })
  wait(settings.drain_timeout, function()
    return is_hurried or busy_workers == 0
  end)
  if busy_workers > 0 then
    workers.tell({ kind = "give_up", why = is_hurried and "a second signal" or "--drain-timeout" })
    wait(LAST_WORDS_SECONDS, function()
      return busy_workers == 0
    end)
  end
end

return M
