-- The pause before something that has failed is tried again.
local M = {}

---@param first number seconds
---@param longest number
---@param earlier number how many pauses it has had in a row
---@return number seconds
function M.doubled(first, longest, earlier)
  return math.min(first * 2 ^ earlier, longest)
end

-- From half of that to all of it, so that those who have failed together drift apart.
---@param first number
---@param longest number
---@param earlier number
---@return number seconds
function M.jittered(first, longest, earlier)
  return M.doubled(first, longest, earlier) * (1 + math.random()) / 2
end

return M
