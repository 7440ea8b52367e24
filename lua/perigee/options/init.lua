-- The router's settings, from the dynamic file, flags, variables, the configuration file and
-- defaults, in that order.
local access = require("perigee.options.access")
local availability = require("perigee.options.availability")
local config_file = require("perigee.options.file")
local definitions = require("perigee.options.definitions")
local dynamic = require("perigee.options.dynamic")
local environment = require("perigee.options.environment")
local otel = require("perigee.options.otel")
local parser = require("perigee.options.parser")
local precise = require("perigee.options.precise")
local providers = require("perigee.options.providers")
local split = require("perigee.options.split")
local static = require("perigee.options.static")
local synonyms = require("perigee.options.synonyms")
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
      local cause = availability.check(option, entry, settings.warnings)
        or option.check and option.check(settings)
      if cause then
        return entry.origin .. ": " .. cause
      end
    end
  end
end

-- All that the dynamic file is laid over. It is read once.
---@class perigee.BaseOptions
---@field given table<string, perigee.Given>
---@field file? perigee.ConfigFile
---@field env table<string, string>
---@field is_tool boolean
---@field dynamic? perigee.DynamicConfig as at the start

-- Kept apart from the settings, which are sent to the workers.
---@type table<perigee.Settings, perigee.BaseOptions>
local bases = setmetatable({}, { __mode = "k" })

---@param base perigee.BaseOptions
---@param top? perigee.ConfigFile the dynamic file
---@param warnings string[] is added to
---@return perigee.Settings? settings
---@return string|perigee.DynamicConfig|nil cause_or_config
local function resolve(base, top, warnings)
  local given, file, env = base.given, base.file, base.env
  if top then
    local has_list = top.root.backends ~= nil
    given = overlay({ has_list and static.without_lists(given) or given, top.given })
    file = has_list and top or file
  end
  local settings, cause = parser.complete(definitions, given)
  if not settings then
    return nil, cause
  end
  ---@cast settings perigee.Settings
  settings.backends, settings.warnings, settings.origins = {}, warnings, {}
  for key, entry in pairs(given) do
    settings.origins[key] = entry.origin
  end
  cause = check_given(settings, given)
    or access.fill(settings, given)
    or otel.fill(settings, given, env)
    or synonyms.fill(settings, given)
    or static.fill(settings, given, file, base.is_tool)
    or providers.fill(settings, given, env)
    or precise.fill(settings, given)
    or split.fill(settings, given, env)
  if cause then
    return nil, cause
  end
  if given.semantic_cache_dir or (settings.feature_gates or {}).SemanticCache then
    settings.store_dir = settings.semantic_cache_dir
  end
  return settings, top and dynamic.describe(top, settings, given)
end

---@param path string
---@param warnings string[] is added to
---@param content? string
---@return perigee.ConfigFile? file
---@return string? cause
local function read_dynamic_file(path, warnings, content)
  local file, cause = config_file.read(definitions, path, warnings, content)
  local nested = file and (file.given.dynamic_config_yaml or file.given.dynamic_config_json)
  if nested then
    return nil, nested.origin .. ": a dynamic file cannot name another"
  end
  return file, cause
end

---@param base perigee.BaseOptions
---@param warnings string[] is added to
---@return perigee.Settings? settings
---@return string|perigee.DynamicConfig|nil cause_or_config
local function resolve_at_start(base, warnings)
  local as_yaml, as_json =
    base.given.dynamic_config_yaml or {}, base.given.dynamic_config_json or {}
  local path = as_yaml.value or as_json.value
  if not path then
    return resolve(base, nil, warnings)
  elseif as_yaml.value and as_json.value then
    return nil, ("give %s or %s, not both"):format(as_yaml.origin, as_json.origin)
  end
  local top, cause = read_dynamic_file(path, warnings)
  if not top then
    return nil, cause
  end
  return resolve(base, top, warnings)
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
  local base = { given = given, file = file, env = env, is_tool = is_tool }
  local settings, result = resolve_at_start(base, line.warnings)
  if not settings then
    return nil, result --[[@as string]]
  end
  bases[settings], base.dynamic = base, result
  return settings
end

---@param settings perigee.Settings from `load`
---@return perigee.DynamicConfig? # as it was at the start
function M.dynamic_config_of(settings)
  return bases[settings].dynamic
end

-- What the settings would be if the dynamic file had this content. Changes nothing.
---@param settings perigee.Settings from `load`
---@param content string
---@return perigee.DynamicConfig? config
---@return string? cause
function M.with_dynamic_file(settings, content)
  local base, warnings = bases[settings], {}
  local top, cause = read_dynamic_file(assert(base.dynamic).path, warnings, content)
  if not top then
    return nil, cause
  end
  local resolved, result = resolve(base, top, warnings)
  if not resolved then
    return nil, result --[[@as string]]
  end
  return result --[[@as perigee.DynamicConfig]]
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

-- The rest of the router calls every setting by its flag. This says where it was really given.
---@param problem string
---@param origins table<string, string>
---@return string? # nil unless the problem begins with the flag of one of them
function M.locate(problem, origins)
  local flag, rest = problem:match("^%-%-([%l%d-]+)([: ].*)")
  local origin = flag and origins[flag:gsub("-", "_")]
  return origin and origin .. rest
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
  settings.backends, settings.warnings, settings.origins = {}, {}, {}
  return settings
end

M.COMMAND = COMMAND
M.report = parser.report

return M
