-- Finds the batches that have work left, and runs them. One worker does that: lines are requests,
-- and their scripts must not hold up the control thread's health checks.
local lifecycle = require("perigee.threads.lifecycle")
local messages = require("perigee.threads.messages")
local metrics = require("perigee.metrics.batches")
local obstacles = require("perigee.batch.obstacles")
local records = require("perigee.batch.records")
local runs = require("perigee.batch.run")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")

local M = {}

local WORKER = 1
-- Further batches wait their turn. Those that only have to end may take as many places again.
local MAX_ACTIVE = 32
-- Only the clock tells that a batch which waits its turn has expired.
local SCAN_SECONDS = 5

---@type table<string, perigee.BatchRun> by id
local active = {}
local active_count, changed = 0, task.signal()

---@param run perigee.BatchRun
local function see_through(run)
  run:live()
  active[run.batch.id], active_count = nil, active_count - 1
  metrics.active:set(active_count)
  changed:notify()
end

---@param batches perigee.BatchRecord[] that an earlier process has left
local function announce(batches)
  local count = 0
  for _, batch in ipairs(batches) do
    if runs.is_under_way(batch) then
      local message = "batch %s: goes on from %s, with %d results"
      system.log("info", message:format(batch.id, batch.status, batch.completed + batch.failed))
      count = count + 1
    end
  end
  system.log("info", ("batches: %d to go on with"):format(count))
end

---@param settings perigee.Settings
---@param live_version fun(): perigee.Version
local function scan(settings, live_version)
  -- A run may end while the database is asked, and must not then begin again.
  local known = {}
  for id, run in pairs(active) do
    known[id] = run
  end
  for _, batch in ipairs(records.list_open(4 * MAX_ACTIVE) or {}) do
    local places = batch.is_ending == 1 and 2 * MAX_ACTIVE or MAX_ACTIVE
    if known[batch.id] and batch.status == "cancelling" then
      known[batch.id]:cancel()
    elseif not known[batch.id] and active_count < places then
      active[batch.id], active_count = runs.new(batch, settings, live_version), active_count + 1
      task.spawn(see_through, active[batch.id])
    end
  end
  metrics.active:set(active_count)
end

-- On every worker, once the scripts are live.
---@param settings perigee.Settings
---@param live_version fun(): perigee.Version
function M.start(settings, live_version)
  if not settings.enable_batch_api or thread.index ~= WORKER then
    return
  end
  metrics.declare()
  obstacles.configure(settings.workers)
  task.spawn(function()
    announce(records.list_open(1000) or {})
    while not lifecycle.is_stopping do
      scan(settings, live_version)
      changed:wait(SCAN_SECONDS)
    end
  end)
end

-- From any thread, after a batch has been created or cancelled.
function M.wake()
  messages.send(WORKER, { kind = "batches_changed" })
end

---@return boolean # whether lines are under way, or their results not yet saved
function M.is_busy()
  for _, run in pairs(active) do
    if run:is_busy() then
      return true
    end
  end
  return false
end

function M.on_changed()
  changed:notify()
end

return M
