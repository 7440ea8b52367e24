-- A version of some scripts, with the router's own pipeline around it and fakes around that.
local backends = require("perigee.testing.backends")
local discover = require("perigee.scripts.discover")
local edits = require("perigee.exchange.edits")
local hooks = require("perigee.exchange.hooks")
local loader = require("perigee.scripts.loader")
local metrics = require("perigee.api.metrics")
local observers = require("perigee.testing.observers")
local pipeline = require("perigee.request.pipeline")
local req_module = require("perigee.request.req")
local requests = require("perigee.testing.requests")
local result = require("perigee.exchange.result")
local routing = require("perigee.dispatch.routing")
local services = require("perigee.testing.services")
local state = require("perigee.exchange.state")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

---@class perigee.RigInternals: perigee.testing.Rig
---@field version perigee.Version
---@field allow_errors? boolean
local Rig = {}
Rig.__index = Rig

-- Runs `fn` within the request, and raises for any script that failed meanwhile.
---@param rig perigee.RigInternals
---@param s perigee.State?
---@param fn function
---@return any ...
local function within(rig, s, fn)
  local previous, known_errors = state.enter(s), #rig.errors
  local ok, first, second, third = pcall(fn, s)
  state.enter(previous)
  if not ok then
    error(first, 0)
  elseif #rig.errors > known_errors and not rig.allow_errors then
    error(rig.errors[known_errors + 1], 0)
  end
  return first, second, third
end

---@param rig perigee.RigInternals
---@param request? perigee.Request|perigee.testing.RequestFields
---@param views? perigee.Backend[]
---@return perigee.State
local function receive(rig, request, views)
  backends.install(views or rig.backends)
  if getmetatable(request) ~= "req" then
    return requests.new(request --[[@as perigee.testing.RequestFields]] or {}, rig.version)
  end
  local s = req_module.state_of(request)
  edits.close(s, 0)
  requests.bind(s, rig.version)
  return s
end

function Rig:route(request, views)
  return within(self, receive(self, request, views), function(s)
    hooks.adopt(s, assert(routing.policy_for(s)))
    -- The scope stays open, so that the spec can look at what `route` has edited.
    edits.open(s)
    local member, otherwise = routing.choose(s, true)
    if member or getmetatable(otherwise) == routing.Hold then
      return member and member.view or otherwise
    end
    ---@cast otherwise perigee.Failure?
    local answer = requests.answer_of(s)
    return nil,
      otherwise and otherwise.message or answer.body,
      otherwise and otherwise.status or answer.status
  end)
end

---@param s perigee.State
---@return perigee.testing.Answer
local function serve(s)
  pipeline.serve(s)
  local answer = requests.answer_of(s)
  answer.result = result.of(s)
  rawget(s, "fake").stale = true
  return answer
end

function Rig:send(request, views)
  return (within(self, receive(self, request, views), serve))
end

---@param rig perigee.RigInternals
---@param handler "on_tick"|"on_stats"|"on_backend"
---@param make_news? fun(): table
local function notify_all(rig, handler, make_news)
  backends.install(rig.backends)
  within(rig, nil, function()
    for _, script in ipairs(rig.version:ordered()) do
      rig.version:notify(script, handler, make_news and make_news())
    end
  end)
end

function Rig:tick()
  notify_all(self, "on_tick")
end

function Rig:discover()
  local found = {}
  backends.install(self.backends)
  within(self, nil, function()
    for _, script in ipairs(self.version:ordered()) do
      for _, entry in ipairs(discover.call(script) or {}) do
        found[#found + 1] = entry
      end
    end
  end)
  return found
end

function Rig:stats()
  notify_all(self, "on_stats", function()
    return observers.snapshot(self.backends, self.version.settings.log_stats_interval)
  end)
end

function Rig:backend_event(kind, view, is_initial)
  notify_all(self, "on_backend", function()
    return observers.event(kind, view or self.backends[1], is_initial)
  end)
end

function Rig:metric(name, ...)
  return metrics.read(self.version, name, ...)
end

function Rig:advance(seconds)
  system.skip_time(seconds)
end

---@param rig perigee.RigInternals
---@return function
local function new_subrequest(rig)
  return function(tag, _, target, headers, body)
    local path, query = target:match("^([^?]*)%??(.*)$")
    local fields =
      { path = path, query = query ~= "" and query or nil, headers = headers, body = body }
    local s = requests.new(fields, rig.version)
    s.callers, s.depth, s.chain = tag.callers, tag.depth, s.chain:without(tag.callers)
    s.identity, s.parent_caller = tag.identity, tag.parent_caller
    local answer = within(rig, s, serve)
    return answer.status, answer.headers, answer.body
  end
end

---@param files table<string, string>
---@param settings perigee.Settings
---@param setup perigee.testing.Setup
---@return perigee.RigInternals? rig
---@return string? problem
function M.new(files, settings, setup)
  local views = setup.backends or { backends.new(), backends.new() }
  local rig = setmetatable(
    { backends = views, logs = {}, errors = {}, allow_errors = setup.allow_errors },
    Rig
  )
  local own_services = services.new(rig.logs, setup.http, new_subrequest(rig))
  backends.install(views)
  task.limit_scripts(settings.script_timeout_ms, settings.script_memory_mb * 2 ^ 20)
  local version, problem = loader.load(files, settings, own_services, 1)
  if not version then
    return nil, problem
  end
  version:commit()
  function version.on_problem(message)
    table.insert(rig.errors, message)
  end
  rig.version, rig.shared = version, own_services.shared --[[@as perigee.Shared]]
  return rig
end

return M
