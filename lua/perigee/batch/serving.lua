-- What the routes of files and of batches have in common.
local caller = require("perigee.request.caller")
local router = require("perigee.request.router")
local system = require("perigee.core.system")

local M = {}

---@param s perigee.State
---@return string # see perigee.File
function M.owner_of(s)
  return s.identity and caller.name(s) or ""
end

-- Answers with a failure of the storage.
---@param s perigee.State
---@param action string
---@param problem string?
---@param kind string?
function M.fail(s, action, problem, kind)
  local message = ("Cannot %s: %s."):format(action, problem)
  system.log("error", "--file-storage-path: " .. message)
  local is_full = kind == "full"
  router.refuse(s, is_full and 507 or 500, is_full and "disk_full" or "storage_error", message)
end

return M
