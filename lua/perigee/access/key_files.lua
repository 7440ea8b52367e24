-- Reads --api-key-file and --key-file. A key may have been typed anywhere in them, so no message
-- repeats any of their text.
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local values = require("perigee.options.values")
local yaml = require("perigee.util.yaml")

local M = {}

---@class perigee.ApiKey
---@field key string
---@field name string
---@field labels table<string, string>
---@field origin string for messages

M.DEFAULT_NAME = "default"

local FIELDS = {
  key = { name = "key", type = "secret" },
  name = { name = "name", type = "string" },
  labels = { name = "labels", type = "map" },
}
local FIELD_NAMES = tables.sorted_keys(FIELDS)
local EXPECTED = {
  key = "one line of printable ASCII",
  name = "one line of text",
  labels = "names with one value each, such as {tier: gold}",
}

-- One key on each line.
---@param bytes string
---@param path string
---@return perigee.ApiKey[]? keys
---@return string? problem
function M.parse_lines(bytes, path)
  local keys, number = {}, 0
  for line in (text.clean(bytes):gsub("\r\n?", "\n") .. "\n"):gmatch("(.-)\n") do
    number = number + 1
    local key, origin = text.trim(line), ("%s:%d"):format(path, number)
    if key:find("^[^#]") then
      if key:find("[^!-~]") or key:find("^[\"'{[]") or key:find(":$") then
        local advice = "expected one bare key of printable ASCII; names and labels need --key-file"
        return nil, origin .. ": " .. advice
      end
      keys[#keys + 1] = { key = key, name = M.DEFAULT_NAME, labels = {}, origin = origin }
    end
  end
  if not keys[1] then
    return nil, path .. ": the file has no key"
  end
  return keys
end

---@param fields any
---@param written perigee.YamlWritten
---@return table? entry
---@return string? cause
---@return string? field
local function read_entry(fields, written)
  if type(fields) ~= "table" or fields[1] ~= nil then
    return nil, "each item needs a name and a key"
  end
  local entry = { labels = {} }
  for _, name in ipairs(tables.sorted_keys(fields)) do
    if not FIELDS[name] then
      return nil, "a field that is not name, key or labels" .. suggest.hint(name, FIELD_NAMES), name
    end
    local given = written(fields, name) or fields[name]
    local value, cause = values.parse(FIELDS[name], given, { written = written })
    if cause then
      return nil, ("%s: expected %s"):format(name, EXPECTED[name]), name
    end
    entry[name] = value
  end
  if not entry.name or not entry.key then
    return nil, "this item has no " .. (entry.name and "key" or "name")
  end
  return entry
end

-- YAML or JSON: a list of names, keys and labels, alone or under `keys`.
---@param bytes string
---@param path string
---@return perigee.ApiKey[]? keys
---@return string? problem
function M.parse_named(bytes, path)
  local root, lines, written = yaml.parse(bytes, path)
  if not root or not written then
    ---@cast lines string
    return nil, (lines:gsub('the key ".*" is already', "this field is already"))
  end
  ---@cast lines perigee.YamlLines
  local list = root[1] ~= nil and root or root.keys
  for _, name in ipairs(list ~= root and tables.sorted_keys(root) or {}) do
    if name ~= "keys" and not name:find("^x[-_]") then
      return nil, ('%s:%d: expected only "keys:" here'):format(path, lines(root, name))
    end
  end
  -- An empty file is more likely half written than meant to turn everyone away.
  if type(list) ~= "table" or list[1] == nil and next(list) ~= nil then
    return nil, path .. ': expected "keys:" and a list of names and keys; "keys: []" is none'
  end
  local keys = {}
  for i, fields in ipairs(list) do
    local entry, cause, field = read_entry(fields, written)
    local origin = ("%s:%d"):format(path, field and lines(fields, field) or lines(list, i))
    if not entry then
      return nil, origin .. ": " .. cause
    end
    keys[i], entry.origin = entry, origin
  end
  return keys
end

return M
