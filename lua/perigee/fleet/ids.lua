-- The ids by which clients name engines: in /engines, and in `?id=`.
local core_hash = require("perigee.core.hash")
local fleet = require("perigee.fleet")
local url = require("perigee.util.url")

local M = {}

-- Made when a client first asks, so most routers never hash a name.
---@type table<perigee.Fleet, table<string, perigee.BackendEntry>>
local indexes = setmetatable({}, { __mode = "k" })

-- The same on every replica and after a restart. For a pod, it is production-stack's.
---@param entry perigee.BackendEntry
---@return string
function M.of(entry)
  return core_hash.uuid5(entry.name or entry.url)
end

---@param id string
---@return perigee.BackendEntry?
function M.find(id)
  local current = fleet.current
  if not indexes[current] then
    local index = {}
    for _, entry in ipairs(current.entries) do
      index[M.of(entry)] = entry
    end
    indexes[current] = index
  end
  return indexes[current][id:lower()]
end

-- Of several, the last counts.
---@param query string?
---@return string? id
---@return string? rest the other parameters, as they were written
function M.take_from(query)
  local id, others = nil, {}
  for parameter in (query or ""):gmatch("[^&]+") do
    if parameter:sub(1, 3) == "id=" then
      id = url.unescape(parameter:sub(4))
    else
      others[#others + 1] = parameter
    end
  end
  return id, others[1] and table.concat(others, "&")
end

return M
