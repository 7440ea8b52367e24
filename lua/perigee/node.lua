-- What every thread of the router has, workers and control alike: the live version of the scripts,
-- and the door through which exchanges come in.
local core_request = require("perigee.core.request")
local fleet = require("perigee.fleet")
local gate = require("perigee.access.gate")
local loader = require("perigee.scripts.loader")
local own_metrics = require("perigee.metrics.own")
local pipeline = require("perigee.request.pipeline")
local router = require("perigee.exchange.router")
local routes = require("perigee.routes")
local sandbox = require("perigee.sandbox")
local script_metrics = require("perigee.metrics.scripts")
local server = require("perigee.core.server")
local shadow_metrics = require("perigee.metrics.shadow")
local stage_metrics = require("perigee.split.metrics")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local timeline = require("perigee.exchange.timeline")

local M = {}

local MIB = 2 ^ 20

---@type perigee.Services
local SERVICES = {
  shared = require("perigee.core.shared"),
  limit = require("perigee.core.limit"),
  store = require("perigee.core.store"),
  metrics = { family = require("perigee.core.registry").family, live = {} },
  now = system.wall_time,
  sleep = task.sleep,
  fetch = require("perigee.core.fetch").request,
  subrequest = server.subrequest,
  log = system.log,
}

---@type perigee.Settings
local settings

---@type perigee.Version
M.live = nil

-- Each listener's handler, by its tag.
---@type table<integer, fun(s: perigee.State)>
local listeners = {}

---@param s perigee.State
local function serve_public(s)
  return router.route(routes, s, timeline.publish_refusal)
end

---@type table<integer|perigee.SubrequestTag, boolean> by tag
local is_public = {}

-- With a slash at each end.
---@type string?
local root_path

-- A proxy may or may not have taken --root-path off.
---@param path string
---@return string
local function below_root(path)
  local is_below = path:sub(1, #root_path) == root_path and not routes[path]
  return is_below and path:sub(#root_path) or path
end

---@param tag integer|perigee.SubrequestTag
local function dispatch(tag)
  local handler = listeners[tag]
  local version = handler and M.live or tag.version
  -- All that a plain request sets, so that the table is not rebuilt. One more name would double
  -- its size, which is why the job has none.
  local s = setmetatable({
    0,
    entry_path = "",
    path = "",
    original_model = "",
    model = "",
    stream = false,
    req = false,
    chain = version.chain,
    policy = false,
    script = false,
    phase = false,
    scope = 0,
    leg = false,
    member = false,
    prompt_tokens = false,
    has_ledger = false,
    sends_events = false,
  }, version.state_class)
  local method, path, query, job = core_request.begin(s)
  if root_path and is_public[tag] then
    path = below_root(path)
  end
  s[1], s.entry_path, s.path = job, path, path
  if method ~= s.method then
    s.method = method
  end
  if query then
    s.query = query
  end
  if handler then
    return handler(s)
  end
  s.callers, s.depth, s.chain = tag.callers, tag.depth, version.chain:without(tag.callers)
  s.parent_id, s.identity, s.parent_caller = tag.parent_id, tag.identity, tag.parent_caller
  if tag.batch_line then
    s.batch_line, s.priority, tag.batch_line.state = tag.batch_line, tag.priority, s
  end
  return serve_public(s)
end

-- An old version may be what fills the memory, and a new one the cure. So what is in use while a
-- version loads, or when one is replaced, comes on top of the cap until that is over.
---@type table<integer, number> bytes by version
local allowances = {}

---@param number integer
---@param is_allowed boolean
local function allow_memory(number, is_allowed)
  allowances[number] = is_allowed and collectgarbage("count") * 1024 or nil
  local extra = 0
  for _, bytes in pairs(allowances) do
    extra = math.max(extra, bytes)
  end
  task.limit_memory(settings.script_memory_mb * MIB + extra)
end

---@param version perigee.Version lives on until its last request ends
local function retire(version)
  local number = version.number
  allow_memory(number, true)
  version.sentinel = newproxy(true)
  getmetatable(version.sentinel).__gc = function()
    allow_memory(number, false)
  end
end

---@param given perigee.Settings
function M.setup(given)
  settings = given
  local root = (settings.root_path or ""):match("^/*(.-)/*$")
  root_path = root ~= "" and "/" .. root .. "/" or nil
  math.randomseed(system.random_seed())
  sandbox.seal_strings()
  task.limit_scripts(settings.script_timeout_ms, settings.script_memory_mb * MIB)
  server.set_handlers(dispatch, pipeline.abandon)
  own_metrics.watch_thread()
end

---@param description perigee.FleetDescription
function M.install(description)
  fleet.install(description)
  if description.has_had_roles and stage_metrics.switch_on() and M.live then
    M.live:count_stages()
  end
end

---@param fd integer a listening socket
---@param handler? fun(s: perigee.State) the public routes, if nil
---@return integer tag
function M.accept(fd, handler)
  listeners[#listeners + 1] = handler or gate.guard(serve_public, settings)
  is_public[#listeners] = not handler
  server.accept(fd, #listeners, not handler)
  return #listeners
end

---@param files table<string, string>
---@param number integer
---@param amended? perigee.Settings which replace the thread's if the version is committed
---@return perigee.Version? version
---@return string? problem
function M.prepare(files, number, amended)
  allow_memory(number, true)
  local version, problem = loader.load(files, amended or settings, SERVICES, number)
  allow_memory(number, false)
  fleet.wipe_views()
  return version, problem
end

-- New requests use `version`. Those under way keep theirs, and it goes with the last of them.
---@param version perigee.Version
function M.commit(version)
  version:commit()
  if stage_metrics.are_on() then
    version:count_stages()
  end
  script_metrics.follow(version)
  shadow_metrics.follow(version.shadow)
  if M.live then
    retire(M.live)
  end
  M.live, settings = version, version.settings
  -- Compiled traces refer to the functions that they ran, and would keep old versions alive.
  jit.flush()
  collectgarbage()
end

return M
