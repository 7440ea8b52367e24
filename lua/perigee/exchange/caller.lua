-- Who a request is from. Where keys are checked, that is its key's identity: a name and labels as
-- one string, which the core keeps beside the key and a subrequest inherits.
local edits = require("perigee.exchange.edits")
local hash = require("perigee.core.hash")
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local M = {}

-- Equal for equal names and labels.
---@param name string
---@param labels table<string, string>
---@return string
function M.identity(name, labels)
  local items = { name }
  for _, label in ipairs(tables.sorted_keys(labels)) do
    items[#items + 1] = label
    items[#items + 1] = labels[label]
  end
  return json.encode(items)
end

---@param s perigee.State
local function resolve(s)
  local labels = {}
  if s.identity then
    local items = json.decode(s.identity)
    for i = 2, #items, 2 do
      labels[items[i]] = items[i + 1]
    end
    s.caller = items[1]
  else
    local credential = edits.credential(s):gsub("^[Bb][Ee][Aa][Rr][Ee][Rr] +", "")
    s.caller = credential ~= "" and hash.digest(credential):sub(1, 32)
      or s.parent_caller
      or "anonymous"
  end
  s.caller_labels = labels
end

---@param s perigee.State
---@return string
function M.name(s)
  if not s.caller then
    resolve(s)
  end
  return s.caller
end

-- A new table each time, so that no script changes what the next one sees.
---@param s perigee.State
---@return table<string, string>
function M.labels(s)
  M.name(s)
  return tables.copy(assert(s.caller_labels))
end

---@param context perigee.Context
---@param tag perigee.SubrequestTag
function M.pass_on(context, tag)
  local s = context --[[@as perigee.State]]
  if s.req then
    tag.identity, tag.parent_caller = s.identity, not s.identity and M.name(s) or nil
  end
end

return M
