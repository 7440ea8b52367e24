-- The router's settings, from flags, variables, the configuration file and defaults, in that order.
local access = require("perigee.options.access")
local availability = require("perigee.options.availability")
local config_file = require("perigee.options.file")
local definitions = require("perigee.options.definitions")
local environment = require("perigee.options.environment")
local otel = require("perigee.options.otel")
local parser = require("perigee.options.parser")
local precise = require("perigee.options.precise")
local split = require("perigee.options.split")
local static = require("perigee.options.static")
local system = require("perigee.core.system")
local values = require("perigee.options.values")

local M = {}

---@type perigee.Command
local COMMAND = {
  name = "perigee",
  usage = "perigee [serve] --static-backends URL,URL [--script-dir DIR] [--routing-logic NAME] ...",
  summary = "Routes requests to a fleet of LLM engines, by policies that you write in Lua.",
  version = "perigee " .. system.version,
  options = definitions,
  remark = availability.remark,
  epilogue = [[
A TIME is seconds, or has a unit: 1.5, 500ms, 10s, 2m. A SIZE is bytes, or has one: 64KiB, 1MB.
Each option is also a variable (PERIGEE_LOG_LEVEL) and a key of the --config file (log_level).
A flag wins over a variable, and a variable over the file.

Other commands, each with its own --help: perigee new, check, test, simulate, engine and lua.]],
}

---@param sources table<string, perigee.Given>[] the weakest first
---@return table<string, perigee.Given>
local function overlay(sources)
  local given = {}
  for _, option in ipairs(definitions) do
    local key = values.key_of(option)
    for _, source in ipairs(sources) do
      local weaker, stronger = given[key], source[key]
      if weaker and stronger and values.type_of(option).by_key then
        local origin = next(stronger.value) and weaker.origin .. " and " .. stronger.origin
        stronger =
          { value = values.combine(weaker.value, stronger.value), origin = origin or weaker.origin }
      end
      given[key] = stronger or weaker
    end
  end
  return given
end

---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@return string? cause
local function check_given(settings, given)
  for _, option in ipairs(definitions) do
    local entry = given[values.key_of(option)]
    if entry then
      local cause = availability.check(option, entry) or option.check and option.check(settings)
      if cause then
        return entry.origin .. ": " .. cause
      end
    end
  end
end

---@param line perigee.CommandLine
---@param env table<string, string>
---@param is_tool boolean
---@return perigee.Settings? settings
---@return string? cause
local function gather(line, env, is_tool)
  local variables, cause = environment.read(definitions, env, line.warnings)
  if not variables then
    return nil, cause
  end
  local config, file = line.given.config or variables.config, nil
  if config and config.value then
    file, cause = config_file.read(definitions, config.value, line.warnings)
    if not file then
      return nil, cause
    end
  end
  local given = overlay({ file and file.given or {}, variables, line.given })
  local settings, problem = parser.complete(definitions, given)
  if not settings then
    return nil, problem
  end
  ---@cast settings perigee.Settings
  settings.backends, settings.warnings = {}, line.warnings
  cause = check_given(settings, given)
    or access.fill(settings, given)
    or otel.fill(settings, given, env)
    or static.fill(settings, given, file, is_tool)
    or precise.fill(settings, given)
    or split.fill(settings, given, env)
  return not cause and settings or nil, cause
end

---@param args string[]
---@param env? table<string, string> the process's own, unless given
---@param tool? string the name of a command that takes the router's options, but needs no backend
---@return perigee.Settings? settings
---@return string? message whole, without a final line end; see `report`
---@return integer? status 0 after --help or --version, 2 for a misspelt command line, else 1
function M.load(args, env, tool)
  local command = tool and { name = tool, usage = tool .. " DIR ...", options = definitions }
    or COMMAND
  local line, message, status = parser.read(command, args)
  if not line then
    return nil, message, status
  end
  local settings, cause = gather(line, env or system.environment(), tool ~= nil)
  if not settings then
    -- A warning may explain the error: a misspelt variable leaves the router without backends.
    local lines = { cause, unpack(line.warnings) }
    return parser.invalid(command, table.concat(lines, "\nperigee: warning: "))
  end
  return settings
end

-- The log's format, as far as options that `load` has refused still tell.
---@param args string[]
---@return string? format
function M.salvage_log_format(args)
  local env = system.environment()
  local format, config = env.PERIGEE_LOG_FORMAT, env.PERIGEE_CONFIG
  for i, arg in ipairs(args) do
    local line = parser.read(COMMAND, { arg }) or parser.read(COMMAND, { arg, args[i + 1] })
    local given = line and line.given or {}
    format = given.log_format and given.log_format.value or format
    config = given.config and given.config.value or config
  end
  return format ~= "" and format or config and config_file.peek(config, "log_format") or nil
end

-- Every option at its default, and no backends.
---@return perigee.Settings
function M.defaults()
  local settings = assert(parser.complete(definitions, {}))
  settings.backends, settings.warnings = {}, {}
  return settings
end

M.COMMAND = COMMAND
M.report = parser.report

return M
