-- Makes a version from a snapshot of the directory. That changes nothing outside the version, until
-- its `commit`.
local bundle = require("perigee.scripts.bundle")
local chain = require("perigee.scripts.chain")
local members = require("perigee.fleet.member")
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
local versions = require("perigee.scripts.version")

local M = {}

local BUNDLED_FOLDERS = { "policies/", "lua/plugins/" }

-- Where a key of the returned table is probably written, since a table keeps no positions.
---@param source string
---@param key any
---@return string # such as ":12", or nothing
local function line_of(source, key)
  local name = type(key) == "string" and key:match("^[%w_]+$")
  local at = name and source:find("%f[%w_]" .. name .. "%s*[=(]")
  return at and ":" .. select(2, source:sub(1, at):gsub("\n", "")) + 1 or ""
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
  local is_users = not bundled or bundle.calls_users_code(name, version)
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
      local name = file:match("^([^/]+)%.lua$")
      local is_wanted = name and not (version.files[file] or bundle.is_off(name, version.settings))
      local problem = is_wanted and load_script(version, name, folder .. file, source, true)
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

---@param version perigee.Version
---@param selection perigee.Selection
---@return string? problem
local function resolve_options(version, selection)
  for _, name in ipairs(tables.sorted_keys(version.scripts)) do
    local script, given = version.scripts[name], selection.options[name] or {}
    bundle.add_flags(script, given)
    local problem = options.resolve(script, given)
    script.missing = script.missing and (bundle.hint(script) or script.missing)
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
  local copy = versions.new(version.files, version.settings, version.services, version.number)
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
  local version = versions.new(files, settings, services, number)
  members.staged_writes = version.staged.writes
  -- A fault of the loader's own must cost this version only, and not the thread.
  local ok, problem = xpcall(build, debug.traceback, version)
  members.staged_writes = nil
  if not ok then
    return nil, "internal error: " .. tostring(problem)
  end
  return not problem and version or nil, problem
end

return M
