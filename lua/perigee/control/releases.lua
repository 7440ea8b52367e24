-- Puts a version of the scripts live on every thread or on none, and takes back one that fails.
local node = require("perigee.node")
local own_metrics = require("perigee.metrics.own")
local shadow = require("perigee.control.shadow")
local system = require("perigee.core.system")
local ticks = require("perigee.control.ticks")
local workers = require("perigee.threads.workers")

local M = {}

-- Each worker reports on this many of a new version's first requests.
local TRIALS = 20
local MIN_FAILURES = 10
local FAILING_SHARE = 0.9

---@class perigee.Trial
---@field began integer
---@field failed integer
---@field previous perigee.Release

---@class perigee.Release
---@field number integer
---@field files table<string, string>
---@field since number Unix time
---@field trial? perigee.Trial

---@type perigee.Release?
M.live = nil

-- Why the directory's contents are not what is live.
---@type { message: string, at: number }?
M.last_error = nil

---@param version perigee.Version
local function announce(version)
  system.log(
    "info",
    ("scripts: version %d is live, routing with %s%s"):format(
      version.number,
      version.default_policy.name,
      version.shadow and ", shadowed by " .. version.shadow.name or ""
    )
  )
  for _, name in ipairs(version:unselected()) do
    local advice = "scripts: nothing selects the policy %s; to use it, give --routing-logic %s"
    system.log("warning", advice:format(name, name))
  end
end

-- What the next version would go back to. One that has only failed so far is nothing to go back to.
---@param previous perigee.Release
---@param keeps_files boolean so it is on trial only if they still are
---@return perigee.Release?
local function fallback_after(previous, keeps_files)
  local trial = previous.trial
  local is_suspect = trial and trial.failed > 0 and trial.failed >= trial.began * FAILING_SHARE
  if trial and (is_suspect or keeps_files and trial.began < TRIALS) then
    return trial.previous
  end
  return not keeps_files and previous or nil
end

-- The control thread loads first, so that a script that hangs or fails never holds up traffic.
---@param files table<string, string>
---@param may_roll_back boolean
---@param is_rollback? boolean
---@param change? { settings: perigee.Settings, before_commit: fun(): string? }
---@return string? problem
function M.release(files, may_roll_back, is_rollback, change)
  local previous = M.live
  local number = previous and previous.number + 1 or 1
  local settings = change and change.settings
  local version, problem = node.prepare(files, number, settings)
  if not version then
    return problem
  end
  problem = workers.ask({ kind = "prepare", files = files, number = number, settings = settings })
    or change and change.before_commit()
  if problem then
    workers.ask({ kind = "discard" })
    return problem
  end

  M.live, M.last_error = { number = number, files = files, since = system.wall_time() }, nil
  local fallback = previous
    and (may_roll_back or change)
    and fallback_after(previous, change ~= nil)
  if fallback then
    fallback.trial = nil
    M.live.trial = { began = 0, failed = 0, previous = fallback }
  end
  node.commit(version)
  shadow.start(version)
  workers.ask({ kind = "commit", trials = M.live.trial and TRIALS or 0 })
  ticks.start(version)
  own_metrics.show_version(number)
  if previous then
    own_metrics.count_reload(is_rollback and "rolled_back" or "ok")
  end
  announce(version)
end

-- Loads the live files again, under other settings.
---@param settings perigee.Settings
---@param before_commit fun(): string? runs once they have loaded; it may wait, or give a problem
---@return string? problem
function M.reconfigure(settings, before_commit)
  local last_error = M.last_error -- the directory is as it was
  local change = { settings = settings, before_commit = before_commit }
  local problem = M.release(assert(M.live).files, false, false, change)
  M.last_error = last_error
  return problem
end

---@param message { number: integer, event: "began"|"failed" }
function M.on_trial(message)
  local trial = M.live and M.live.number == message.number and M.live.trial
  if trial then
    trial[message.event] = trial[message.event] + 1
  end
end

---@return boolean
function M.is_failing()
  local trial = M.live and M.live.trial
  return trial ~= nil and trial.failed >= math.max(MIN_FAILURES, trial.began * FAILING_SHARE)
end

function M.roll_back()
  local failing = assert(M.live)
  local trial = assert(failing.trial)
  local message = ("version %d failed on %d of its first %d requests"):format(
    failing.number,
    trial.failed,
    trial.began
  )
  failing.trial = nil
  local problem = M.release(trial.previous.files, false, true)
  if problem then
    own_metrics.count_reload("failed")
    message = ("%s, and version %d no longer loads: %s"):format(
      message,
      trial.previous.number,
      problem
    )
  else
    message = ("%s: rolled back to the files of version %d"):format(message, trial.previous.number)
  end
  M.last_error = { message = message, at = system.wall_time() }
  system.log("critical", "scripts: " .. message)
end

return M
