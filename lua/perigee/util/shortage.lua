-- Tells a failure that will pass by itself, since this process or machine was out of descriptors.
local M = {}

-- As libuv and libc word them.
local CAUSES = {
  "too many open files",
  "too many open files in system",
  "file table overflow",
}

---@param problem? string ends in the system's cause
---@return boolean
function M.explains(problem)
  local text = (problem or ""):lower()
  for _, known in ipairs(CAUSES) do
    if text:sub(-#known) == known then
      return true
    end
  end
  return false
end

return M
