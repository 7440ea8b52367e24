-- One version of the scripts: a snapshot of the directory, loaded and validated in this Lua state
-- by perigee.scripts.loader.
local guard = require("perigee.sandbox.guard")
local metrics = require("perigee.api.metrics")
local state = require("perigee.exchange.state")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")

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

---@param files table<string, string>
---@param settings perigee.Settings
---@param services perigee.Services
---@param number integer
---@return perigee.Version
function M.new(files, settings, services, number)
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
