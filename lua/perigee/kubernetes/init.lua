-- Kubernetes as a source of backends: ready pods, or Services that have a ready address.
local api = require("perigee.kubernetes.api")
local backends = require("perigee.options.backends")
local credentials = require("perigee.kubernetes.credentials")
local discovery = require("perigee.discovery")
local mirrors = require("perigee.kubernetes.mirror")
local objects = require("perigee.kubernetes.objects")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")
local url = require("perigee.util.url")

local M = {}

local SOURCE = "k8s"
local SLEEP_LABEL = "sleeping"
-- Only an end that does not come shows that a quiet watch has lost its connection.
local DEFAULT_WATCH_SECONDS = 60
local FIRST_LIST_SECONDS = 5
local POLL_SECONDS = 0.005

---@class perigee.KubeSource
---@field settings perigee.Settings
---@field domain string follows a Service's name
---@field engines perigee.KubeMirror of pods or Services
---@field endpoints? perigee.KubeMirror
---@field built table<perigee.KubeEngine, perigee.BackendEntry|false>
---@field is_due? boolean

---@type perigee.KubeSource?
local current

---@param source perigee.KubeSource
---@param name string
---@param engine perigee.KubeEngine
---@return perigee.BackendEntry|false
local function build_entry(source, name, engine)
  local address = url.authority(engine.host .. source.domain, source.settings.k8s_port)
  local entry, cause = backends.discovered("http://" .. address, source.settings, engine.labels)
  if not entry then
    system.log("warning", ("kubernetes: %s is left out: %s"):format(name, cause))
    return false
  end
  entry.name, entry.instance = name, engine.uid
  entry.is_marked_asleep = engine.labels[SLEEP_LABEL] == "true"
  entry.can_sleep = engine.can_sleep or entry.is_marked_asleep
  return entry
end

---@param source perigee.KubeSource
local function update(source)
  source.is_due = false
  local engines = source.engines.digests
  local has_address = source.endpoints and source.endpoints.digests
  if source ~= current or not engines or source.endpoints and not has_address then
    return
  end
  local entries, known = {}, source.built
  source.built = {}
  for _, name in ipairs(tables.sorted_keys(engines)) do
    local engine = engines[name]
    if not has_address or has_address[name] then
      local entry = known[engine]
      if entry == nil then
        entry = build_entry(source, name, engine)
      end
      source.built[engine], entries[#entries + 1] = entry, entry or nil
    end
  end
  discovery.set(SOURCE, entries)
end

---@param settings perigee.Settings
---@param access fun(): perigee.KubeAccess
---@return perigee.KubeCollection[] # the engines', and then any of their addresses
local function collections_of(settings, access)
  local function collection(resource, selector)
    local namespace = settings.k8s_namespace
    return { access = access, namespace = namespace, resource = resource, selector = selector }
  end
  if settings.k8s_service_discovery_type == "service-name" then
    -- Endpoints that are written by hand need not have their Service's labels.
    return { collection("services", settings.k8s_label_selector), collection("endpoints") }
  end
  return { collection("pods", settings.k8s_label_selector) }
end

---@param settings perigee.Settings
---@param access fun(): perigee.KubeAccess
---@return perigee.KubeSource
local function start(settings, access)
  local source, namespace = { settings = settings, domain = "", built = {} }, settings.k8s_namespace
  local function on_change()
    if not source.is_due then -- once for all the events that came together
      source.is_due = true
      discovery.spawn(update, source)
    end
  end
  local function mirror(collection)
    local seconds = math.ceil(settings.k8s_watcher_timeout_seconds)
    return mirrors.start(
      collection,
      seconds > 0 and seconds or DEFAULT_WATCH_SECONDS,
      objects[collection.resource],
      on_change
    )
  end
  local engines, endpoints = unpack(collections_of(settings, access))
  source.engines = mirror(engines)
  if endpoints then
    source.endpoints = mirror(endpoints)
    source.domain = (access().own_namespace or namespace) ~= namespace and "." .. namespace or ""
  end
  local message = "kubernetes: following %s in namespace %s at %s"
  system.log("info", message:format(source.engines.collection.resource, namespace, access().server))
  return source
end

-- Whether a running router may move to these settings, and give up the fleet that it has. An outage
-- is no cause if that fleet is Kubernetes' too, since it then stays until a list comes. Waits.
---@param settings perigee.Settings
---@return string? problem
function M.check(settings)
  -- `follow` reports missing credentials.
  local access = settings.service_discovery == "k8s"
    and credentials.open(settings, system.environment())
  for _, collection in ipairs(access and collections_of(settings, access) or {}) do
    local _, failure = api.list(collection, function() end)
    if failure and (api.needs_operator(failure) or not current) then
      local message = "cannot list %s in namespace %s: %s"
      return message:format(collection.resource, collection.namespace, failure.message)
    end
  end
end

-- Starts, restarts or stops as the settings say, and waits a while for the first list. The backends
-- of an earlier start stay until that list comes. After a problem, nothing has changed.
---@param settings perigee.Settings
---@return string? problem
function M.follow(settings)
  local access, problem
  if settings.service_discovery == "k8s" then
    access, problem = credentials.open(settings, system.environment())
    if not access then
      return "--service-discovery k8s: " .. problem
    end
  end
  for _, mirror in ipairs(current and { current.engines, current.endpoints } or {}) do
    mirror:stop()
  end
  current = access and start(settings, access)
  if not current then
    return discovery.set(SOURCE, {})
  end
  local source, deadline = current, system.monotonic() + FIRST_LIST_SECONDS
  for _, mirror in ipairs({ source.engines, source.endpoints }) do
    while (not mirror.has_tried or source.is_due) and system.monotonic() < deadline do
      task.sleep(POLL_SECONDS)
    end
  end
end

-- Sets or removes the `sleeping` label, which tells other routers to ask the engine again. Waits.
---@param entry perigee.BackendEntry of any source
---@param is_asleep boolean
function M.mark_sleep(entry, is_asleep)
  if current and entry.source == SOURCE then
    local name = assert(entry.name)
    local failure =
      api.set_label(current.engines.collection, name, SLEEP_LABEL, is_asleep and "true" or nil)
    if failure then
      local message = "kubernetes: cannot change the label %s of %s: %s"
      system.log("warning", message:format(SLEEP_LABEL, name, failure.message))
    end
  end
end

return M
