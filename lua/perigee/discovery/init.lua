-- The fleet, as the union of what its sources give: the static list, Kubernetes, the admin API and
-- scripts. Tells every thread of each change.
local backends = require("perigee.options.backends")
local node = require("perigee.node")
local probing = require("perigee.discovery.probing")
local request_metrics = require("perigee.metrics.requests")
local server = require("perigee.core.server")
local stage_metrics = require("perigee.split.metrics")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")
local workers = require("perigee.threads.workers")

local M = {}

local FIRST_PROBE_SECONDS = 2
local POLL_SECONDS = 0.002
local BATCH_SECONDS = 0.02

---@type perigee.FleetDescription
M.description = { entries = {}, first_seen = {}, failing = {} }

-- What requests are routed by. An entry has a probe's news some milliseconds earlier.
---@type table<perigee.BackendEntry, string[]>
M.published_models = {}

M.suggest_kind = probing.suggest_kind

---@type perigee.Settings
local settings
local has_tls, is_started = false, false

-- Of two sources that give one URL, the earlier counts.
---@type string[]
local source_names = { "static", "admin", "k8s" }
---@type table<string, perigee.BackendEntry[]>
local sources = { static = {}, admin = {}, k8s = {} }

---@type perigee.Probe[] one for each backend, in order
local probes = {}
---@type table<perigee.Probe, string>
local identities = setmetatable({}, { __mode = "k" })

---@type fun(entries: perigee.BackendEntry[])[]
local watchers = {}

-- Tells of changes now, rather than within a few milliseconds.
function M.publish()
  local description = M.description
  description.entries, M.published_models = {}, {}
  for i, probe in ipairs(probes) do
    description.entries[i], M.published_models[probe.entry] = probe.entry, probe.entry.models
    for _, model in ipairs(probe.entry.models or {}) do
      description.first_seen[model] = description.first_seen[model] or os.time()
    end
  end
  description.has_had_roles = stage_metrics.follow(description.entries)
  node.install(description)
  request_metrics.show_models()
  for _, watcher in ipairs(watchers) do
    watcher(description.entries)
  end
  -- Last, so that a backend that comes asleep is known to be.
  workers.tell({ kind = "fleet", fleet = description })
end

-- From the start on, `watcher` gets the whole fleet after each change. It must not wait.
---@param watcher fun(entries: perigee.BackendEntry[])
function M.watch(watcher)
  watchers[#watchers + 1] = watcher
end

-- Reading the system's authorities takes a moment, which plain fleets are spared.
---@param entry perigee.BackendEntry
local function prepare_tls(entry)
  if entry.tls and not has_tls then
    local ok, problem = server.init_tls(nil)
    has_tls = ok or false
    if not ok then
      system.log("error", "cannot set up TLS to backends: " .. problem)
    end
  end
end

---@param source string
---@param given perigee.BackendEntry
---@param previous? perigee.Probe
---@return perigee.Probe
local function probe_for(source, given, previous)
  if previous and previous.entry.source == source and tables.equal(previous.given, given) then
    return previous
  end
  prepare_tls(given)
  local is_same_url = previous and previous.entry.url == given.url
  local probe = probing.start(given, settings, is_same_url and previous or nil)
  probe.entry.source = source
  probe.entry.created = previous and previous.entry.created or os.time()
  return probe
end

local function merge_sources()
  local before, known, taken, staying = probes, {}, {}, {}
  for _, probe in ipairs(before) do
    known[identities[probe]] = probe
  end
  probes = {}
  for _, source in ipairs(source_names) do
    for _, given in ipairs(sources[source]) do
      local identity = backends.identity(given)
      if not taken[identity] then
        local probe = probe_for(source, given, known[identity])
        probes[#probes + 1], taken[identity] = probe, true
        identities[probe], staying[probe] = identity, true
      end
    end
  end
  local has_changed = #before ~= #probes
  for i, probe in ipairs(before) do
    has_changed = has_changed or probes[i] ~= probe
    if not staying[probe] then
      probing.stop(probe)
    end
  end
  if has_changed then
    probing.changed:notify()
  end
end

-- Replaces all that one source gives, in one step, and does not wait. Requests that are open on a
-- backend that goes are not disturbed. The entries must not be changed afterwards.
---@param source string
---@param entries perigee.BackendEntry[]
function M.set(source, entries)
  if not sources[source] then
    source_names[#source_names + 1] = source
  end
  sources[source] = entries
  merge_sources()
end

---@param source string
---@return perigee.BackendEntry[] # not to be changed
function M.given_by(source)
  return sources[source] or {}
end

-- Starts a task without which the fleet would go stale. If it raises, /health fails, so that the
-- router is restarted.
---@param fn function
---@param argument? any
function M.spawn(fn, argument)
  task.spawn(function()
    local ok, problem = xpcall(fn, debug.traceback, argument)
    if not ok then
      system.log("critical", "internal error: discovery has stopped: " .. tostring(problem))
      M.description.is_stale = true
      workers.tell({ kind = "fleet", fleet = M.description })
    end
  end)
end

-- Returns once each backend has answered or failed, or after two seconds. Probing goes on.
---@param only? perigee.BackendEntry the one to wait for, as its source gave it
function M.await_probes(only)
  local deadline = system.monotonic() + FIRST_PROBE_SECONDS
  for _, probe in ipairs(probes) do
    while
      probe.is_pending
      and (only or probe.given) == probe.given
      and system.monotonic() < deadline
    do
      task.sleep(POLL_SECONDS)
    end
  end
end

-- As `set`, but waits: the old backends stay until the new ones have said what they serve, so that
-- no model is without one meanwhile. If the source is set again, the later word counts.
---@param source string
---@param entries perigee.BackendEntry[]
function M.swap(source, entries)
  local both = tables.copy(M.given_by(source))
  for _, entry in ipairs(entries) do
    both[#both + 1] = not entry.models and entry or nil
  end
  if #both > #M.given_by(source) then
    M.set(source, both)
    M.await_probes()
    if sources[source] ~= both then
      return
    end
  end
  M.set(source, entries)
  if is_started then
    M.publish()
  end
end

-- Before any source is set.
---@param given perigee.Settings
---@return string? problem
function M.configure(given)
  settings = given
  if settings.backend_ca_file then
    local ok, problem = server.init_tls(settings.backend_ca_file)
    has_tls = true
    return not ok and ("--backend-ca-file %s: %s"):format(settings.backend_ca_file, problem) or nil
  end
end

-- Publishes the first fleet, when its backends have been asked, and then each change.
function M.start()
  M.set("static", settings.backends)
  M.await_probes()
  probing.changed:wait(0)
  M.publish()
  is_started = true
  M.spawn(function()
    while probing.changed:wait() do
      task.sleep(BATCH_SECONDS) -- a large fleet answers all at once
      M.publish()
    end
  end)
end

return M
