---@meta perigee.core.registry
-- The process's metrics, which all threads share. What is retired is no longer exported, but stays
-- safe to write to. When a backend leaves, the series with its URL as `server` are retired.
---@class perigee.core.registry
---@field max_labels integer
---@field max_buckets integer
local M = {}

---@class perigee.core.Series
local Series = {}

-- For a counter or a gauge.
---@param amount number
---@return boolean listed
function Series:add(amount) end

---@param value number? nil leaves the gauge out of scrapes, as it is at first
---@return boolean listed
function Series:set(value) end

---@param value number
---@return boolean listed
function Series:observe(value) end

---@return number? value a histogram's sum
---@return number? count a histogram's
function Series:value() end

function Series:retire() end

-- This thread's double in a counter, valid while the series is held. Compiled code adds to it
-- without leaving its trace.
---@return lightuserdata
function Series:own_cell() end

---@class perigee.core.Family
local Family = {}

-- Takes a lock, so keep the result. Past --max-metric-series, all new values share one series.
---@param ... string a value for each label
---@return perigee.core.Series
function Family:series(...) end

---@param ... string a value for each label
---@return perigee.core.Series? series nil if it is not listed
function Family:find(...) end

-- Retires the series that have this label.
---@param label string
---@param value string
function Family:forget(label, value) end

function Family:retire() end

-- The family of that name, which outlives its handles. One of another shape is retired first.
---@param kind "counter"|"gauge"|"histogram"
---@param name string valid in Prometheus, as are the labels
---@param help string
---@param labels? string[]
---@param buckets? number[]
---@param apart? boolean on a second page, which has names of its own
---@return perigee.core.Family
function M.family(kind, name, help, labels, buckets, apart) end

---@class perigee.core.Scrape
local Scrape = {}

---@param size integer about how many bytes
---@return string piece
---@return boolean has_more
function Scrape:next(size) end

---@param apart? boolean the second page
---@return perigee.core.Scrape
function M.scrape(apart) end

return M
