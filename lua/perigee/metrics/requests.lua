-- Counts of requests by model, which need no backend.
local ffi = require("ffi")
local fleet = require("perigee.fleet")
local registry = require("perigee.core.registry")

local M = {}

local incoming = registry.family(
  "counter",
  "vllm:num_incoming_requests_total",
  "Requests that have arrived, even with no backend to take them.",
  { "model" }
)
local ended = registry.family(
  "counter",
  "perigee_requests_total",
  "Requests that have ended, by outcome.",
  { "model", "outcome" }
)

---@class perigee.ModelCounts
---@field model string
---@field incoming number[] this thread's cell, at 0
---@field ended table<string, number[]> likewise

-- Keeps the cells alive.
---@type perigee.core.Series[]
local held = {}

---@param series perigee.core.Series
---@return number[]
local function cell_of(series)
  held[#held + 1] = series
  return ffi.cast("volatile double *", series:own_cell()) --[[@as number[] ]]
end

---@type table<string, perigee.ModelCounts>
local by_model = {}

---@param model? string
---@return perigee.ModelCounts
local function counts_of(model)
  local counts = by_model[model]
  if not counts then
    model = fleet.model_label(model)
    counts = by_model[model]
      or { model = model, incoming = cell_of(incoming:series(model)), ended = {} }
    by_model[model] = counts
  end
  return counts
end

-- An autoscaler wakes a model on the rate of its requests, and the first shows only after a 0.
function M.show_models()
  for model in pairs(fleet.current.first_seen) do
    counts_of(model)
  end
end

---@param model string
function M.count_arrival(model)
  local cell = counts_of(model).incoming
  cell[0] = cell[0] + 1
end

---@param model string
---@param outcome perigee.Outcome
function M.count_end(model, outcome)
  local counts = counts_of(model)
  local cell = counts.ended[outcome]
  if not cell then
    cell = cell_of(ended:series(counts.model, outcome))
    counts.ended[outcome] = cell
  end
  cell[0] = cell[0] + 1
end

return M
