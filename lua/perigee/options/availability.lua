-- Keeps the options that do nothing here from pretending to work.
local M = {}

local NOT_AVAILABLE = "not available in this version"

-- A sentence for the option's help.
---@param option perigee.RouterOption
---@return string?
function M.remark(option)
  local unavailable = option.unavailable
  if type(unavailable) == "table" then
    return ("%s is %s."):format(table.concat(unavailable, " or "), NOT_AVAILABLE)
  elseif option.instead then
    return unavailable == "fails" and "Refused." or "No effect."
  elseif unavailable == "fails" then
    return "Not available in this version."
  end
  return unavailable and "No effect in this version."
end

---@param option perigee.RouterOption
---@param given perigee.Given
---@param warnings string[] is added to
---@return string? cause
function M.check(option, given, warnings)
  local unavailable, value = option.unavailable, given.value
  if not value then
    return nil
  elseif unavailable == "fails" then
    return option.instead or NOT_AVAILABLE
  elseif option.instead then
    table.insert(warnings, ("%s has no effect: %s"):format(given.origin, option.instead))
  elseif type(unavailable) == "table" then
    for _, name in ipairs(unavailable) do
      if value == name or (type(value) == "table" and value[name]) then
        return ("%s is %s"):format(name, NOT_AVAILABLE)
      end
    end
  end
end

return M
