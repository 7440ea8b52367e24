-- Keeps the options that do nothing here from pretending to work.
local M = {}

local REMARKS = { fails = "Refused.", ignored = "No effect." }

-- A sentence for the option's help.
---@param option perigee.RouterOption
---@return string?
function M.remark(option)
  return REMARKS[option.unavailable]
end

---@param option perigee.RouterOption
---@param given perigee.Given
---@param warnings string[] is added to
---@return string? cause
function M.check(option, given, warnings)
  if given.value and option.unavailable == "fails" then
    return option.instead
  elseif given.value and option.unavailable then
    table.insert(warnings, ("%s has no effect: %s"):format(given.origin, option.instead))
  end
end

return M
