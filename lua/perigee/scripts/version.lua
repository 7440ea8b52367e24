-- One version of the scripts: a snapshot of the directory, loaded and validated in this Lua state.
-- Loading changes nothing outside the version, until `commit`.
local chain = require("perigee.scripts.chain")
local guard = require("perigee.sandbox.guard")
local members = require("perigee.fleet.member")
local metrics = require("perigee.api.metrics")
local modules = require("perigee.scripts.modules")
local openai = require("perigee.dialects.openai")
local options = require("perigee.scripts.options")
local selections = require("perigee.scripts.selection")
local shadow_services = require("perigee.shadow.services")
local shadows = require("perigee.shadow")
local shape = require("perigee.scripts.shape")
local state = require("perigee.exchange.state")
local suggest = require("perigee.util.suggest")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local timelines = require("perigee.timelines")

local M = {}

---@class perigee.LoadedScript
---@field name string
---@field file string
---@field source string
---@field version perigee.Version
---@field bundled boolean
---@field shortlist? function
---@field contained boolean runs under the budget
---@field is_policy boolean
---@field handlers table<string, function>
---@field declared table<string, perigee.OptionSpec>
---@field options table<string, any>
---@field missing? string why it cannot be used: a required option has no value
---@field priority number
---@field tick_interval number
---@field on_error "fail"|"skip"
---@field timers table<string, perigee.core.Series?> by handler; empty until a router commits it
---@field errors table<string, perigee.core.Series?> likewise

---@class perigee.Version
---@field number integer
---@field files table<string, string>
---@field settings perigee.Settings
---@field services perigee.Services
---@field modules table<string, any>
---@field scripts table<string, perigee.LoadedScript>
---@field default_policy perigee.LoadedScript
---@field model_policies table<string, perigee.LoadedScript>
---@field shadow perigee.Shadow|false
---@field chain perigee.Chain the plugins
---@field delegates table<string, string> policies that files have named, and which file did
---@field metrics table<string, perigee.MetricDeclaration> by name
---@field staged? perigee.Staging what scripts wrote while they loaded
---@field state_class table
---@field trials_left integer
---@field report_trial fun(event: "began"|"failed")
---@field sentinel? userdata collected with the version
---@field on_problem? fun(message: string) takes scripts' failures, in place of the log
local Version = {}
Version.__index = Version

local BUNDLED_FOLDERS = { "policies/", "lua/plugins/" }
-- The flags that are a script's options, by script and option.
local FLAGS = {
  adaptive = { session_key = "session-key" },
  session = { key = "session-key" },
  prefixaware = { min_match_length = "prefix-min-match-length" },
  semantic_cache = {
    model = "semantic-cache-model",
    embedding_url = "semantic-cache-embedding-url",
    embedding_key = "semantic-cache-embedding-key",
    threshold = "semantic-cache-threshold",
    ttl = "semantic-cache-ttl",
  },
}

---@param name any
---@return perigee.LoadedScript? policy
---@return string? problem
function Version:find_policy(name)
  local script = self.scripts[name]
  if script and not script.is_policy then
    return nil, ("%s has no `route`, so it is a plugin and not a policy"):format(script.file)
  elseif script then
    return not script.missing and script or nil, script.missing
  end
  local names = {}
  for _, known in pairs(self.scripts) do
    names[#names + 1] = known.is_policy and known.name or nil
  end
  table.sort(names)
  local message = "there is no policy %s%s; there are: %s"
  return nil,
    message:format(text.quote(tostring(name)), suggest.hint(name, names), table.concat(names, ", "))
end

-- Raises if there is none.
---@param name any
---@return perigee.LoadedScript
function Version:policy(name)
  local policy, problem = self:find_policy(name)
  return policy or error(problem, 0)
end

-- Calls a handler that has no request.
---@param script perigee.LoadedScript
---@param phase string
---@param fn function
---@param ... any
---@return boolean ok
---@return any result_or_problem
function Version:run(script, phase, fn, ...)
  local context = { version = self, scope = 0, depth = 0 }
  local previous = state.enter(context)
  local ok, result = guard.call(context, script, phase, fn, ...)
  state.enter(previous)
  return ok, result
end

-- Calls one of the script's handlers that run once for the process, if it has that one.
---@param script perigee.LoadedScript
---@param handler "on_tick"|"on_stats"|"on_backend"
---@param news? table goes before the options
function Version:notify(script, handler, news)
  local fn, opts = script.handlers[handler], script.options
  if fn and not script.missing then
    local ok, problem = self:run(script, handler, fn, news or opts, news and opts)
    if not ok then
      guard.report(script, handler, problem)
    end
  end
end

-- For new requests: one that is open is not counted at its end either.
function Version:count_stages()
  local defaults = tables.copy(self.state_class.__index)
  defaults.counts_stages = true
  self.state_class = state.class(defaults)
end

-- Makes what the scripts wrote while loading take effect.
function Version:commit()
  local staged = self.staged
  self.staged = nil
  metrics.commit(self)
  for _, write in ipairs(staged and staged.writes or {}) do
    write()
  end
  if self.shadow then
    self.shadow:commit()
  end
end

-- Where a key of the returned table is probably written, since a table keeps no positions.
---@param source string
---@param key any
---@return string # such as ":12", or nothing
local function line_of(source, key)
  local name = type(key) == "string" and key:match("^[%w_]+$")
  local at = name and source:find("%f[%w_]" .. name .. "%s*[=(]")
  return at and ":" .. select(2, source:sub(1, at):gsub("\n", "")) + 1 or ""
end

-- Whether a file of the user's replaces a part of that bundled plugin.
---@param name string
---@return boolean
function Version:has_part_of(name)
  local folder = "lib/" .. name .. "/"
  for file in pairs(self.files) do
    if file:sub(1, #folder) == folder then
      return true
    end
  end
  return false
end

---@param version perigee.Version
---@param name string
---@param file string
---@param source string
---@param bundled boolean
---@return string? problem
local function load_script(version, name, file, source, bundled)
  if name:find("%c") then
    return text.quote(file) .. ": a script's name cannot have a control character"
  end
  -- The cache calls the user's hooks. A part of `recompute` is promised all the time that it needs.
  local is_users = not bundled or name == "semantic_cache" and version:has_part_of(name)
  local contained = is_users and not version.settings.script_trusted
  local script =
    { name = name, file = file, version = version, bundled = bundled, contained = contained }
  script.source, script.timers, script.errors = source, {}, {}
  local chunk, problem = modules.compile(version, file, source, bundled)
  if not chunk then
    return problem
  end
  local ok, returned = version:run(script, "load", chunk, name)
  if not ok then
    return returned
  end
  local wrong, key = shape.read(script, returned)
  version.scripts[name] = script
  return wrong and ("%s%s: %s"):format(file, line_of(source, key), wrong)
end

---@param version perigee.Version
---@return string? problem
local function load_scripts(version)
  for _, folder in ipairs(BUNDLED_FOLDERS) do
    for file, source in pairs(system.bundled_files(folder)) do
      local is_off = file == "recompute.lua" and version.settings.no_recompute
        or file == "semantic_cache.lua" and not version.settings.feature_gates.SemanticCache
      local name = not (is_off or version.files[file]) and file:match("^([^/]+)%.lua$")
      local problem = name and load_script(version, name, folder .. file, source, true)
      if problem then
        return problem
      end
    end
  end
  for _, file in ipairs(tables.sorted_keys(version.files)) do
    local name, source, problem = file:match("^([^/]+)%.lua$"), version.files[file], nil
    if name then
      problem = load_script(version, name, file, source, false)
    elseif file:find("%.lua$") then
      -- A handler may require it only later, when a syntax error would cost a request.
      problem = select(2, modules.compile(version, file, source, false))
    end
    if problem then
      return problem
    end
  end
end

-- A flag wins over perigee.yaml, and --set over both.
---@param script perigee.LoadedScript
---@param given table<string, perigee.GivenOption>
local function add_flag(script, given)
  local settings = script.version.settings
  for option, flag in pairs(FLAGS[script.name] or {}) do
    local key = flag:gsub("-", "_")
    local value, other = settings[key], given[option]
    local yields = other and (other.origin == "--set" or not settings.is_given[key])
    if value and script.declared[option] and not yields then
      given[option] = { value = tostring(value), origin = "--" .. flag }
    end
  end
end

---@param version perigee.Version
---@param selection perigee.Selection
---@return string? problem
local function resolve_options(version, selection)
  for _, name in ipairs(tables.sorted_keys(version.scripts)) do
    local script, given = version.scripts[name], selection.options[name] or {}
    add_flag(script, given)
    local problem = options.resolve(script, given)
    if name == "session" and script.bundled and script.missing then
      script.missing = "the session policy needs --session-key"
    end
    if problem or (script.missing and not script.is_policy) then
      return problem or script.missing
    end
  end
end

---@param version perigee.Version
---@param selection perigee.Selection
---@return string? problem
local function set_options(version, selection)
  local names = tables.sorted_keys(version.scripts)
  for _, name in ipairs(tables.sorted_keys(selection.options)) do
    if not version.scripts[name] then
      local message = "%s: there is no script %s%s"
      return message:format(selection.origins[name], text.quote(name), suggest.hint(name, names))
    end
  end
  return resolve_options(version, selection)
end

---@param version perigee.Version
---@param selection perigee.Selection
---@return string? problem
local function select_policies(version, selection)
  local policy, problem = version:find_policy(selection.default.name)
  if not policy then
    return selection.default.origin .. ": " .. problem
  end
  version.default_policy = policy
  for model, choice in pairs(selection.by_model) do
    version.model_policies[model], problem = version:find_policy(choice.name)
    if problem then
      return choice.origin .. ": " .. problem
    end
  end
end

-- Plugins by falling priority, then policies; equals go by name.
---@return perigee.LoadedScript[]
function Version:ordered()
  local scripts = {}
  for _, script in pairs(self.scripts) do
    scripts[#scripts + 1] = script
  end
  table.sort(scripts, function(a, b)
    if a.is_policy ~= b.is_policy then
      return b.is_policy
    elseif a.priority ~= b.priority then
      return a.priority > b.priority
    end
    return a.name < b.name
  end)
  return scripts
end

---@param version perigee.Version
---@return string? problem
local function initialise(version)
  local plugins = {}
  for _, script in ipairs(version:ordered()) do
    if script.handlers.init and not script.missing then
      local ok, problem = version:run(script, "init", script.handlers.init, script.options)
      if not ok then
        return problem
      end
    end
    plugins[#plugins + 1] = not script.is_policy and script or nil
  end
  for name, file in pairs(version.delegates) do
    local _, problem = version:find_policy(name)
    if problem then
      return file .. ": " .. problem
    end
  end
  version.chain = chain.new(plugins)
  local is_live = not version.services.host -- rather than under perigee.testing
  version.state_class = state.class({
    version = version,
    host = version.services.host,
    dialect = openai,
    has_timeline = is_live and timelines.are_wanted(version.settings),
    counts_stages = false,
    recorder = version.settings.recorder,
    fleet_key = version.settings.needs_key and version.settings.engine_api_key or false,
    is_precise = is_live and version.settings.precise,
    has_protocol = is_live and version.settings.disaggregation ~= nil,
    is_traced = is_live and version.settings.otel_endpoint ~= nil,
  })
end

---@param files table<string, string>
---@param settings perigee.Settings
---@param services perigee.Services
---@param number integer
---@return perigee.Version
local function new_version(files, settings, services, number)
  return setmetatable({
    number = number,
    files = files,
    settings = settings,
    services = services,
    modules = {},
    scripts = {},
    model_policies = {},
    shadow = false,
    delegates = {},
    metrics = {},
    staged = { writes = {}, values = {} },
    trials_left = 0,
  }, Version)
end

-- The policies once more, so that a shadow shares no local and no module with the live scripts.
---@param version perigee.Version
---@param selection perigee.Selection
---@return string? problem
local function load_shadow(version, selection)
  local choice = selection.shadow
  if not choice then
    return nil
  end
  local _, problem = version:find_policy(choice.name)
  local copy = new_version(version.files, version.settings, version.services, version.number)
  copy.services = shadow_services.new(version.services, function()
    return copy.staged ~= nil
  end)
  for name, script in pairs(version.scripts) do
    if script.is_policy then
      problem = problem or load_script(copy, name, script.file, script.source, script.bundled)
    end
  end
  problem = problem or resolve_options(copy, selection) or initialise(copy)
  if problem then
    return choice.origin .. ": " .. problem
  end
  version.shadow = shadows.new(copy.scripts[choice.name])
end

---@param version perigee.Version
---@return string? problem
local function build(version)
  local selection, problem = selections.read(version.files, version.settings)
  if not selection then
    return problem
  end
  return load_scripts(version)
    or set_options(version, selection)
    or select_policies(version, selection)
    or initialise(version)
    or load_shadow(version, selection)
end

---@param files table<string, string> by path within the directory
---@param settings perigee.Settings
---@param services perigee.Services
---@param number integer
---@return perigee.Version? version
---@return string? problem the file, the line and the cause
function M.load(files, settings, services, number)
  local version = new_version(files, settings, services, number)
  members.staged_writes = version.staged.writes
  -- A fault of the loader's own must cost this version only, and not the thread.
  local ok, problem = xpcall(build, debug.traceback, version)
  members.staged_writes = nil
  if not ok then
    return nil, "internal error: " .. tostring(problem)
  end
  return not problem and version or nil, problem
end

-- Whether another file or an option has the policy's name, as for `req:set_policy`.
---@param version perigee.Version
---@param policy perigee.LoadedScript
---@return boolean
local function is_mentioned(version, policy)
  local quoted = "[\"']" .. policy.name:gsub("%p", "%%%0") .. "[\"']"
  for file, source in pairs(version.files) do
    if file ~= policy.file and source:find(quoted) then
      return true
    end
  end
  for _, script in pairs(version.scripts) do
    for _, value in next, script.options do
      if value == policy.name then
        return true
      end
    end
  end
  return false
end

-- The user's policies that no flag, perigee.yaml or other script names.
---@return string[]
function Version:unselected()
  local used, unused = { [self.default_policy] = true }, {}
  for _, policy in pairs(self.model_policies) do
    used[policy] = true
  end
  if self.shadow then
    used[self.scripts[self.shadow.name]] = true
  end
  for _, script in ipairs(self:ordered()) do
    local is_used = script.bundled or used[script] or self.delegates[script.name]
    if script.is_policy and not (is_used or is_mentioned(self, script)) then
      unused[#unused + 1] = script.name
    end
  end
  return unused
end

return M
