-- The names of the scripts' stores, and their entries' tags.
local tables = require("perigee.util.tables")

local M = {}

local MAX_TAGS = 8 -- as in core/store/entries.c

M.NAME_RULE = "1 to 64 letters, digits, '_', '-' or '.'"

---@param name any
---@return boolean
function M.is_name(name)
  return type(name) == "string" and #name <= 64 and name:find("^[%w_.-]+$") ~= nil
end

---@param text string
---@return string
local function escape(text)
  return (text:gsub("[%c%%=]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

-- A line of NAME=VALUE for each tag, after an empty one.
---@param tags table
---@return string? text
---@return string? problem
function M.encode_tags(tags)
  for name, value in pairs(tags) do
    if type(name) ~= "string" or type(value) ~= "string" then
      return nil, "the tags' names and values must be strings"
    end
  end
  local lines = tables.sorted_keys(tags)
  if #lines > MAX_TAGS then
    return nil, ("there can be %d tags at most"):format(MAX_TAGS)
  end
  for i, name in ipairs(lines) do
    lines[i] = escape(name) .. "=" .. escape(tags[name]) .. "\n"
  end
  return "\n" .. table.concat(lines)
end

return M
