-- Watches the script directory, and reloads it when it has changed and settled, or when asked.
--
-- It polls. Notifications miss too much: a symlink's target, a directory that is swapped whole, and
-- network or virtual-machine mounts.
local files = require("perigee.core.files")
local own_metrics = require("perigee.metrics.own")
local releases = require("perigee.control.releases")
local shortage = require("perigee.util.shortage")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

local POLL_SECONDS = 0.1
-- Some editors save by moving the file away and then writing a new one. Loading in between would
-- drop a plugin that may be a guard.
local REMOVAL_SETTLE_SECONDS = 0.5

local wake = task.signal()

---@type { problem?: string, done: perigee.core.Signal }[]
local requests = {}

---@type { run: (fun(): string?), problem?: string, done: perigee.core.Signal }[]
local jobs = {}

---@param directory? string
---@return table<string, string>? contents
---@return string fingerprint_or_problem
function M.read(directory)
  if not directory then
    return {}, ""
  end
  return files.read_tree(directory)
end

---@param before table<string, string>
---@param after table<string, string>
---@return boolean # whether a file, or its contents, went
local function has_lost(before, after)
  for path, content in pairs(before) do
    if not after[path] or (after[path] == "" and content ~= "") then
      return true
    end
  end
  return false
end

---@param before table<string, string>
---@param after table<string, string>
---@return boolean
local function is_same(before, after)
  for path, content in pairs(after) do
    if before[path] ~= content then
      return false
    end
  end
  return not has_lost(before, after)
end

---@param problem string
local function complain(problem)
  own_metrics.count_reload("failed")
  releases.last_error = { message = problem, at = system.wall_time() }
  local live = assert(releases.live)
  system.log("error", ("scripts: reload failed, version %d stays: %s"):format(live.number, problem))
end

---@class perigee.Watch
---@field settings perigee.Settings
---@field handled string the fingerprint, or the problem, that was last acted on
---@field seen string the one at the last look
---@field seen_since number
---@field tried? table<string, string> what was last loaded, well or not; nil if it was unreadable

---@param watch perigee.Watch
---@param forced boolean
---@return string? problem
local function reload(watch, forced)
  local contents, fingerprint = M.read(watch.settings.script_dir)
  if not forced then
    if not contents and shortage.explains(fingerprint) then
      return nil
    end
    local is_recent = system.monotonic() - watch.seen_since < REMOVAL_SETTLE_SECONDS
    local has_changed_again = contents and fingerprint ~= watch.seen
    if has_changed_again or (is_recent and has_lost(releases.live.files, contents or {})) then
      return nil
    end
  end
  watch.handled = forced and fingerprint or watch.seen
  if not forced and contents and watch.tried and is_same(watch.tried, contents) then
    return nil
  end
  watch.tried = contents
  local problem = fingerprint ---@type string?
  if contents then
    problem = releases.release(contents, not watch.settings.no_rollback)
  end
  if problem then
    complain(problem)
  end
  return problem
end

-- A change counts once two looks in a row agree, so a file is not read while it is being written.
---@param watch perigee.Watch
local function look(watch)
  local fingerprint, problem = files.fingerprint(watch.settings.script_dir)
  if shortage.explains(problem) then
    return -- that says nothing about the directory
  end
  local now, current = system.monotonic(), assert(fingerprint or problem)
  if current ~= watch.seen then
    watch.seen, watch.seen_since = current, now
  elseif current ~= watch.handled and now - watch.seen_since >= POLL_SECONDS / 2 then
    reload(watch, false)
  end
end

---@param watch perigee.Watch
local function step(watch)
  if releases.is_failing() then
    releases.roll_back()
  end
  local job = table.remove(jobs, 1)
  if job then
    job.problem = select(2, xpcall(job.run, debug.traceback))
    job.done:notify()
  end
  local answered = requests
  if #answered > 0 then
    requests = {}
    local problem = reload(watch, true)
    for _, request in ipairs(answered) do
      request.problem = problem
      request.done:notify()
    end
  elseif watch.settings.script_dir then
    look(watch)
  end
end

-- Every release after the first comes from this task, so no two overlap.
---@param settings perigee.Settings
---@param fingerprint string of what is live
function M.watch(settings, fingerprint)
  local tried = assert(releases.live).files
  local watch = {
    settings = settings,
    handled = fingerprint,
    seen = fingerprint,
    seen_since = 0,
    tried = tried,
  }
  while true do
    wake:wait(settings.script_dir and POLL_SECONDS or nil)
    local ok, problem = xpcall(step, debug.traceback, watch)
    if not ok then
      system.log("error", "internal error: " .. tostring(problem))
    end
  end
end

---@param queue table[]
---@param entry table
---@return string? problem
local function wait_in(queue, entry)
  entry.done = task.signal()
  queue[#queue + 1] = entry
  wake:notify()
  entry.done:wait()
  return entry.problem
end

-- Reloads now, whether or not anything has changed, and waits for the result.
---@return string? problem
function M.request()
  return wait_in(requests, {})
end

-- Runs `run` between releases, and waits for it. One task at a time may ask.
---@param run fun(): string?
---@return string? problem
function M.in_turn(run)
  return wait_in(jobs, { run = run })
end

---@param message { number: integer, event: "began"|"failed" }
function M.on_trial(message)
  releases.on_trial(message)
  if releases.is_failing() then
    wake:notify()
  end
end

return M
