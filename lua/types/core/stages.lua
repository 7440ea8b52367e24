---@meta perigee.core.stages
-- The metrics and times of a split fleet's legs. See core/proxy/stages.h.
local M = {}

-- Call these two before any thread counts, with series that are never retired.
---@param series table<string, perigee.core.Series> `responses` and `queue_time`
function M.use_for_requests(series) end

---@param series table<string, perigee.core.Series> by the fields of pg_stage_series
---@param role "encode"|"prefill"|"decode"
function M.use_for_legs(series, role) end

-- From now on the running exchange and its legs are counted.
---@param s table
function M.count(s) end

-- Monotonic.
---@class perigee.core.LegTimes
---@field started number
---@field first_output? number
---@field completed? number

---@param s table
---@param leg integer
---@return perigee.core.LegTimes
function M.times(s, leg) end

return M
