-- The members of a body that are addressed to the cache.
local json = require("perigee").json

local M = {}

---@param req perigee.Request
---@param name string
---@return any
local function take(req, name)
  local value = req:get(name)
  if value == nil then
    return nil
  end
  req:set(name, nil)
  if value ~= json.null then
    return value
  end
end

-- Takes them out of the body, since a strict engine refuses members that it does not know.
---@param req perigee.Request
---@return { skips: boolean, threshold: number? }? wishes
---@return string? mistake
function M.take(req)
  local skips, threshold = take(req, "skip_cache"), take(req, "cache_similarity_threshold")
  if skips ~= nil and type(skips) ~= "boolean" then
    return nil, "skip_cache must be true or false."
  elseif threshold ~= nil and (type(threshold) ~= "number" or threshold < 0 or threshold > 1) then
    return nil, "cache_similarity_threshold must be a number from 0 to 1."
  end
  return { skips = skips == true, threshold = threshold }
end

return M
