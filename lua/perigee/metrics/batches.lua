-- The metrics of batches. They exist only with --enable-batch-api.
local registry = require("perigee.core.registry")

local M = {}

---@type perigee.core.Series, perigee.core.Series, perigee.core.Series
M.active, M.paused, M.running = nil, nil, nil

---@type table<string, perigee.core.Series>
local ends, results, waits = {}, {}, {}

---@param name string
---@param help string
---@return perigee.core.Series
local function gauge(name, help)
  local series = registry.family("gauge", name, help):series()
  series:set(0)
  return series
end

---@param name string
---@param help string
---@param label string
---@param values string
---@return table<string, perigee.core.Series>
local function counters(name, help, label, values)
  local family, by_value = registry.family("counter", name, help, { label }), {}
  for value in values:gmatch("%S+") do
    by_value[value] = family:series(value)
  end
  return by_value
end

function M.declare()
  M.active = gauge("perigee_batches_active", "Batches that are being worked on.")
  M.paused = gauge("perigee_batches_paused", "Batches that wait for a full or failing disk.")
  M.running = gauge("perigee_batch_lines_running", "Lines of batches that are in flight.")
  ends = counters(
    "perigee_batches_total",
    "Batches that have ended, by their last status.",
    "status",
    "completed failed expired cancelled"
  )
  results = counters(
    "perigee_batch_lines_total",
    "Lines of batches that have run and whose result is saved.",
    "result",
    "completed failed"
  )
  waits = counters(
    "perigee_batch_line_waits_total",
    "Times that a line was put back, to be sent again.",
    "reason",
    "busy failed rate_limited unavailable unknown_model"
  )
end

---@param status string
function M.count_end(status)
  ends[status]:add(1)
end

---@param completed integer
---@param failed integer
function M.count_results(completed, failed)
  results.completed:add(completed)
  results.failed:add(failed)
end

---@param reason string
function M.count_wait(reason)
  waits[reason]:add(1)
end

return M
