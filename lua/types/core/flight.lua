---@meta perigee.core.flight
-- The running exchange's part in flights; see core/store/flight.h. It leaves them when it ends.
local M = {}

-- A change of its state ends `exchange.wait`.
---@param s table
---@param key string
---@return integer seat
function M.join(s, key) end

---@param s table
---@param seat integer
---@return "out"|"leads"|"waits"|"landed" state
---@return string? value
function M.poll(s, seat) end

---@param s table
---@param seat integer
---@param value? string
function M.finish(s, seat, value) end

---@param s table
---@param seat integer
function M.leave(s, seat) end

return M
