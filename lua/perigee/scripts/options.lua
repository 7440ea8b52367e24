-- A script's options: what it declares, and the values from --set and perigee.yaml.
local json = require("perigee.core.json")
local scalars = require("perigee.options.scalars")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")

local M = {}

local TYPES = { "boolean", "integer", "number", "string", "table" }
local FIELDS = {
  type = "string",
  help = "string",
  min = "number",
  max = "number",
  choices = "table",
  required = "boolean",
  secret = "boolean",
  default = "",
}
local PARSERS = { boolean = scalars.switch, integer = scalars.integer, number = scalars.number }

-- A value that the operator gave.
---@class perigee.GivenOption
---@field value any text, or a table from perigee.yaml
---@field origin string

---@param spec perigee.OptionSpec
---@return string
local function type_of(spec)
  local example = spec.default
  if example == nil then
    example = spec.min or spec.max or spec.choices and spec.choices[1] or ""
  end
  return spec.type or type(example)
end

---@param spec perigee.OptionSpec
---@param value any
---@return string? problem
local function check_value(spec, value)
  local kind = type_of(spec)
  if
    type(value) ~= (kind == "integer" and "number" or kind)
    or (kind == "integer" and value % 1 ~= 0)
  then
    return "must be " .. (kind == "integer" and "a whole number" or "a " .. kind)
  elseif spec.min and value < spec.min then
    return ("must be at least %s"):format(spec.min)
  elseif spec.max and value > spec.max then
    return ("must be at most %s"):format(spec.max)
  elseif spec.choices and not tables.index_of(spec.choices, value) then
    local names = {}
    for i, choice in ipairs(spec.choices) do
      names[i] = tostring(choice)
    end
    return "must be one of " .. table.concat(names, ", ") .. suggest.hint(value, names)
  end
end

---@param spec any
---@return string? problem
local function check_spec(spec)
  if type(spec) ~= "table" then
    return "must be a table such as { default = 1 }"
  end
  for field, value in next, spec do
    if not FIELDS[field] then
      local hint = suggest.hint(field, tables.sorted_keys(FIELDS))
      return ("has the unknown field %q%s"):format(tostring(field), hint)
    elseif field ~= "default" and type(value) ~= FIELDS[field] then
      return ("has a %s that is not a %s"):format(field, FIELDS[field])
    end
  end
  local kind = type_of(spec)
  if not tables.index_of(TYPES, kind) then
    return ("has the unknown type %q%s"):format(kind, suggest.hint(kind, TYPES))
  elseif (spec.min or spec.max) and kind ~= "number" and kind ~= "integer" then
    return "has a min or a max, but is not a number"
  end
  local problem = spec.default ~= nil and check_value(spec, spec.default)
  return problem and "has a default that " .. problem or nil
end

---@param spec perigee.OptionSpec
---@param given any
---@return any value
---@return string? problem
local function read_value(spec, given)
  local kind, value = type_of(spec), given
  if type(given) == "string" and PARSERS[kind] then
    local cause
    value, cause = PARSERS[kind].parse(text.trim(given), { name = "", type = kind }, {})
    if value == nil then
      return nil, spec.secret and "must be a " .. kind or cause
    end
  elseif type(given) == "string" and kind == "table" then
    value = json.decode(given)
    if type(value) ~= "table" then
      return nil, "must be a table: JSON on the command line, or YAML in perigee.yaml"
    end
  end
  return value, check_value(spec, value)
end

-- Sets `script.options`, and `script.missing` if a required one has no value.
---@param script perigee.LoadedScript
---@param given table<string, perigee.GivenOption>
---@return string? problem
function M.resolve(script, given)
  local values = {}
  for name, spec in next, script.declared do
    local problem = type(name) ~= "string" and "needs a name" or check_spec(spec)
    if problem then
      return ("%s: option %s %s"):format(script.file, tostring(name), problem)
    end
    values[name] = spec.default
  end
  local names = tables.sorted_keys(script.declared)
  for _, name in ipairs(tables.sorted_keys(given)) do
    local spec, entry = script.declared[name], given[name]
    if not spec then
      local hint = #names == 0 and ", nor any other" or suggest.hint(name, names)
      return ("%s: %s has no option %s%s"):format(entry.origin, script.name, text.quote(name), hint)
    end
    local value, problem = read_value(spec, entry.value)
    if problem then
      return ("%s: %s.%s: %s"):format(entry.origin, script.name, name, problem)
    end
    values[name] = value
  end
  for _, name in ipairs(names) do
    if script.declared[name].required and values[name] == nil and not script.missing then
      local advice = "%s needs a value for %s: give --set %s.%s=VALUE, or set it in perigee.yaml"
      script.missing = advice:format(script.name, name, script.name, name)
    end
  end
  script.options = values
end

return M
