-- What the routes of files and of batches have in common.
local answer = require("perigee.exchange.answer")
local caller = require("perigee.exchange.caller")
local json = require("perigee.core.json")
local router = require("perigee.exchange.router")
local shortage = require("perigee.util.shortage")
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
  if kind == "full" then
    router.refuse(s, 507, "disk_full", message)
  elseif shortage.explains(problem) then
    router.refuse(s, 503, "overloaded", message, { ["retry-after"] = "1" })
  else
    router.refuse(s, 500, "storage_error", message)
  end
end

---@param spelled string?
---@param max integer
---@return integer?
function M.count_up_to(spelled, max)
  local number = tonumber(spelled and spelled:match("^%d+$") or "")
  return number and number >= 1 and number <= max and number or nil
end

---@generic T
---@param s perigee.State
---@param found T[] one more than `limit`, if there is a further page
---@param limit integer
---@param describe fun(record: T): table
function M.send_page(s, found, limit, describe)
  local data = json.array()
  for i = 1, math.min(#found, limit) do
    data[i] = describe(found[i])
  end
  local page = {
    object = "list",
    data = data,
    first_id = data[1] and data[1].id or json.null,
    last_id = data[1] and data[#data].id or json.null,
    has_more = #found > limit,
  }
  answer.send(s, 200, json.encode(page))
end

return M
