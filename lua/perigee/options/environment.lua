-- Options from PERIGEE_* variables.
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local values = require("perigee.options.values")

local M = {}

local PREFIX = "PERIGEE_"

---@param option perigee.Option
---@return string
local function variable_of(option)
  return PREFIX .. values.key_of(option):upper()
end

-- Kubernetes sets such variables in every pod, for each Service named perigee or perigee-*.
---@param name string
---@param value string
---@return boolean
local function is_service_link(name, value)
  return (
    name:find("_PORT$") and value:find("^%l+://")
    or name:find("_SERVICE_HOST$")
    or name:find("_SERVICE_PORT")
    or name:find("_PORT_%d+_%u")
  ) ~= nil
end

-- An empty variable counts as unset. An unknown one only warns: other programs may own it.
---@param options perigee.RouterOption[]
---@param env table<string, string>
---@param warnings string[] is added to
---@return table<string, perigee.Given>? given
---@return string? cause
function M.read(options, env, warnings)
  local given, known = {}, {}

  ---@param option perigee.Option
  ---@param name string
  ---@return string? cause
  local function read_variable(option, name)
    known[name] = true
    local key, written = values.key_of(option), text.trim(env[name] or "")
    if written == "" or is_service_link(name, written) then
      return nil
    end
    local value, cause = values.parse(option, written, {
      warn = function(message)
        warnings[#warnings + 1] = name .. ": " .. message
      end,
    })
    given[key] = { value = values.combine(given[key] and given[key].value, value), origin = name }
    return cause and name .. ": " .. cause
  end

  for _, option in ipairs(options) do
    local cause = option.also_variable and read_variable(option, option.also_variable)
      or read_variable(option, variable_of(option))
    if cause then
      return nil, cause
    end
  end
  for _, name in ipairs(tables.sorted_keys(env)) do
    if
      name:sub(1, #PREFIX) == PREFIX
      and not known[name]
      and not is_service_link(name, env[name])
    then
      local hint = suggest.hint(name, tables.sorted_keys(known))
      warnings[#warnings + 1] = ("ignored the unknown variable %s%s"):format(text.quote(name), hint)
    end
  end
  return given
end

return M
