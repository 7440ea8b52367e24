-- production-stack's YAML form of `static_models`: each model with its backends and its type.
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local values = require("perigee.options.values")

local M = {}

local KEYS = { "static_backends", "static_model_type" }
local URLS = { name = "static_backends", type = "list" }

---@param file perigee.ConfigFile
---@param models table
---@return string[] # as in the file
local function names_in_order(file, models)
  local names, lines = tables.sorted_keys(models), {}
  for i, name in ipairs(names) do
    lines[name] = (file.line_of(models, name) or 0) * #names + i
  end
  table.sort(names, function(a, b)
    return lines[a] < lines[b]
  end)
  return names
end

---@param file perigee.ConfigFile
---@param models table
---@param name string
---@return string[]? urls
---@return string? cause
local function read_urls(file, models, name)
  local details = models[name]
  local function fail(place, cause)
    local at = file.locate(place) or file.locate({ models, name })
    return nil, ("%s: static_models: %s: %s"):format(at, text.quote(name), cause)
  end
  if type(details) ~= "table" or details[1] ~= nil then
    return fail(nil, "expected a mapping with static_backends")
  end
  for _, key in ipairs(tables.sorted_keys(details)) do
    if not tables.index_of(KEYS, key) then
      local cause = ("unknown key %s%s"):format(text.quote(key), suggest.hint(key, KEYS))
      return fail({ details, key }, cause)
    end
  end
  local urls, cause, place = values.parse(URLS, details.static_backends or "", file.context)
  if cause then
    return fail(place or { details, "static_backends" }, "static_backends: " .. cause)
  end
  return urls or {}
end

-- Puts the lists that the mapping stands for into `file.given`.
---@param file perigee.ConfigFile
---@param models table
---@param origin string
---@return string? cause
function M.expand(file, models, origin)
  local columns = {}
  for _, key in ipairs({ "static_backends", "static_models", "static_model_types" }) do
    columns[key] = { value = {}, origin = origin, origins = {} }
  end
  local function add(key, value, place)
    table.insert(columns[key].value, value)
    table.insert(columns[key].origins, (file.locate(place) or origin) .. ": " .. key)
  end
  local has_types = false
  for _, name in ipairs(names_in_order(file, models)) do
    local urls, cause = read_urls(file, models, name)
    if not urls then
      return cause
    end
    local details = models[name]
    local list = details.static_backends
    has_types = has_types or details.static_model_type ~= nil
    for i, url in ipairs(urls) do
      add("static_backends", url, type(list) == "table" and { list, i } or { details, KEYS[1] })
      add("static_models", name, { models, name })
      add("static_model_types", details.static_model_type or false, { details, KEYS[2] })
    end
  end
  columns.static_model_types = has_types and columns.static_model_types or nil
  for _, key in ipairs(tables.sorted_keys(columns)) do
    if file.given[key] and file.given[key].value then
      return file.given[key].origin .. ": static_models is a mapping, which gives this already"
    end
    file.given[key] = columns[key]
  end
end

return M
