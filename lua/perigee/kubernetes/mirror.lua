-- Keeps a digest of each object of a collection: lists, watches, and lists again whenever an event
-- may have been missed. While the API server is away, the last digests stay.
local api = require("perigee.kubernetes.api")
local backoff = require("perigee.util.backoff")
local discovery = require("perigee.discovery")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

local FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.1, 2
-- A watch that lasts this long shows that all is well.
local STEADY_SECONDS = 0.9
local REMINDER_SECONDS = 60

---@class perigee.KubeMirror
---@field collection perigee.KubeCollection
---@field digests? table<string, any> by the objects' names; nil until the first list
---@field has_tried? boolean its first list has come or failed
---@field private digest fun(object: table): any nil for an object that is of no use
---@field private on_change fun()
---@field private watch_seconds integer
---@field private version? string to watch from
---@field private stream? perigee.core.FetchStream
---@field private has_stopped? boolean
---@field private reported? { verb: string, status?: integer, at: number }
local Mirror = {}
Mirror.__index = Mirror

---@param collection perigee.KubeCollection
---@param watch_seconds integer
---@param digest fun(object: table): any
---@param on_change fun() must not wait
---@return perigee.KubeMirror
function M.start(collection, watch_seconds, digest, on_change)
  local mirror = setmetatable({
    collection = collection,
    watch_seconds = watch_seconds,
    digest = digest,
    on_change = on_change,
  }, Mirror)
  discovery.spawn(mirror.follow, mirror)
  return mirror
end

function Mirror:stop()
  self.has_stopped = true
  if self.stream then
    self.stream:close()
  end
end

---@private
---@param verb string
---@param failure? perigee.KubeFailure
function Mirror:report(verb, failure)
  local last, now = self.reported, system.monotonic()
  local what = ("%s %s in namespace %s"):format(
    verb,
    self.collection.resource,
    self.collection.namespace
  )
  if not failure then
    if last and last.verb == verb then
      self.reported = nil
      system.log("info", ("kubernetes: can %s again"):format(what))
    end
    return
  end
  local status = failure.status
  local is_known = last and last.verb == verb and last.status == status
  if status ~= api.GONE and not (last and is_known and now - last.at < REMINDER_SECONDS) then
    self.reported = { verb = verb, status = status, at = now }
    local level = api.needs_operator(failure) and "error" or "warning"
    local message = "kubernetes: cannot %s, so the backends stay as they are: %s"
    system.log(level, message:format(what, failure.message))
  end
end

---@private
function Mirror:list()
  local digests = {}
  local version, failure = api.list(self.collection, function(object)
    local name = api.get("string", object, "metadata", "name")
    if name then
      digests[name] = self.digest(object)
    end
  end)
  if self.has_stopped then
    return
  end
  self:report("list", failure)
  self.version, self.has_tried = version, true
  if version then
    self.digests = digests
    self.on_change()
  end
end

---@private
---@param kind string
---@param object table
function Mirror:apply(kind, object)
  self.version = api.get("string", object, "metadata", "resourceVersion") or self.version
  local name, digests = api.get("string", object, "metadata", "name"), assert(self.digests)
  if name and kind ~= "BOOKMARK" then
    local digest = kind ~= "DELETED" and self.digest(object) or nil
    if not tables.equal(digests[name], digest) then
      digests[name] = digest
      self.on_change()
    end
  end
end

---@private
---@return boolean was_steady
function Mirror:watch()
  local began, stream =
    system.monotonic(), api.open_watch(self.collection, self.version, self.watch_seconds)
  self.stream = stream
  local failure = api.read_watch(self.collection, stream, function(kind, object)
    self:report("watch")
    self:apply(kind, object)
  end)
  stream:close()
  if not self.has_stopped then
    self:report("watch", failure)
  end
  if failure then
    self.version = nil
  end
  return system.monotonic() - began >= STEADY_SECONDS
end

---@package
function Mirror:follow()
  local pauses = 0
  while not self.has_stopped do
    if not self.version then
      self:list()
    end
    if self.version and self:watch() then
      pauses = 0
    else
      task.sleep(backoff.jittered(FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS, pauses))
      pauses = pauses + 1
    end
  end
end

return M
