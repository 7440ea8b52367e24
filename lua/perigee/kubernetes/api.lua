-- Calls to the API server about one kind of object in one namespace.
local cjson = require("cjson")
local fetch = require("perigee.core.fetch")
local text = require("perigee.util.text")
local url = require("perigee.util.url")

local M = {}

local CALL_SECONDS = 15
-- Decoding a page holds up the control thread.
local PAGE_SIZE = 100
local MAX_PAGES = 1000
local MAX_BYTES = 64 * 2 ^ 20
local MAX_MESSAGE = 400
-- After a watch should have ended, its connection is taken for lost.
local WATCH_GRACE_SECONDS = 5

M.GONE = 410

---@class perigee.KubeCollection
---@field access fun(): perigee.KubeAccess
---@field namespace string
---@field resource "pods"|"services"|"endpoints"
---@field selector? string

---@class perigee.KubeFailure
---@field message string
---@field status? integer

-- Whether trying again is of no use until someone acts.
---@param failure perigee.KubeFailure
---@return boolean
function M.needs_operator(failure)
  local status = failure.status
  return status ~= nil and status < 500 and status ~= 429 and status ~= M.GONE
end

-- What is at a path within decoded JSON, if it has that type.
---@param kind type
---@param value any
---@param ... string
---@return any
function M.get(kind, value, ...)
  for i = 1, select("#", ...) do
    if type(value) ~= "table" then
      return nil
    end
    value = value[select(i, ...)]
  end
  if type(value) == kind then
    return value
  end
end

---@param body string
---@return table?
local function decode(body)
  return M.get("table", select(2, pcall(cjson.decode, body)))
end

---@param collection perigee.KubeCollection
---@param rest string what follows the collection's path
---@param timeout number
---@return perigee.core.FetchRequest
local function new_request(collection, rest, timeout)
  local access = collection.access()
  local path = ("/api/v1/namespaces/%s/%s"):format(
    url.escape(collection.namespace),
    collection.resource
  )
  return {
    url = access.server .. path .. rest,
    headers = {
      accept = "application/json",
      authorization = access.token and "Bearer " .. access.token,
    },
    timeout = timeout,
    max_size = MAX_BYTES,
    authorities = access.authorities,
    certificate = access.certificate,
    private_key = access.private_key,
    insecure = access.insecure,
    connect_to = access.connect_to,
    no_proxy = access.no_proxy,
  }
end

---@param name string
---@param value? string
---@return string
local function parameter(name, value)
  return (value or "") ~= "" and ("&%s=%s"):format(name, url.escape(assert(value))) or ""
end

---@param collection perigee.KubeCollection
---@param verb string
---@param status integer
---@param answer? table a Status object
---@return perigee.KubeFailure
local function refusal(collection, verb, status, answer)
  local said = M.get("string", answer, "message")
  local message = ("status %d"):format(status)
    .. (said and ": " .. text.trim(said:sub(1, MAX_MESSAGE):gsub("%c", " ")) or "")
  if status == 403 then
    local advice = "%s. Bind the router's account to a Role in namespace %s that allows %s on %s"
    message = advice:format(message, collection.namespace, verb, collection.resource)
  elseif status == 401 then
    message = message .. ". The API server does not accept the router's token or certificate"
  end
  return { message = message, status = status }
end

-- Waits.
---@param collection perigee.KubeCollection
---@param on_object fun(object: any)
---@return string? version to watch from
---@return perigee.KubeFailure? failure
function M.list(collection, on_object)
  local query = "?limit=" .. PAGE_SIZE .. parameter("labelSelector", collection.selector)
  local rest
  for _ = 1, MAX_PAGES do
    local reply, problem =
      fetch.request(new_request(collection, query .. parameter("continue", rest), CALL_SECONDS))
    if not reply then
      return nil, { message = assert(problem) }
    end
    local page = decode(reply.body)
    local version = M.get("string", page, "metadata", "resourceVersion")
    if reply.status ~= 200 then
      return nil, refusal(collection, "list", reply.status, page)
    elseif not (page and version and page.items) then
      return nil, { message = "the answer is not a Kubernetes list" }
    end
    for _, object in ipairs(M.get("table", page, "items") or {}) do
      on_object(object)
    end
    rest = M.get("string", page, "metadata", "continue")
    if (rest or "") == "" then
      return version
    end
  end
  return nil, { message = ("the list has more than %d pages"):format(MAX_PAGES) }
end

-- Does not wait.
---@param collection perigee.KubeCollection
---@param version string
---@param seconds integer after which the server is to end it
---@return perigee.core.FetchStream
function M.open_watch(collection, version, seconds)
  local query = ("?watch=true&allowWatchBookmarks=true&timeoutSeconds=%d"):format(seconds)
    .. parameter("resourceVersion", version)
    .. parameter("labelSelector", collection.selector)
  return fetch.open(new_request(collection, query, seconds + WATCH_GRACE_SECONDS))
end

-- Waits until the watch ends.
---@param collection perigee.KubeCollection
---@param stream perigee.core.FetchStream
---@param on_event fun(kind: string, object: table)
---@return perigee.KubeFailure? failure events may have been missed
function M.read_watch(collection, stream, on_event)
  local unread, piece, problem = "", stream:read()
  while piece and #unread < MAX_BYTES do
    local from, line_end = 1, stream:status() == 200 and piece:find("\n", 1, true)
    while line_end do
      local event = decode(unread .. piece:sub(from, line_end))
      local kind, object = M.get("string", event, "type"), M.get("table", event, "object")
      if not (kind and object) then
        return { message = "an event cannot be read" }
      elseif kind == "ERROR" then
        return refusal(collection, "watch", M.get("number", object, "code") or 500, object)
      end
      on_event(kind, object)
      unread, from, line_end = "", line_end + 1, piece:find("\n", line_end + 1, true)
    end
    unread = unread .. piece:sub(from)
    piece, problem = stream:read()
  end
  if problem then
    return { message = problem }
  elseif stream:status() ~= 200 then
    return refusal(collection, "watch", stream:status(), decode(unread))
  end
  return unread ~= "" and { message = "an event is cut short" } or nil
end

-- Waits.
---@param collection perigee.KubeCollection
---@param name string of the object
---@param label string
---@param value string? nil removes it
---@return perigee.KubeFailure? failure
function M.set_label(collection, name, label, value)
  local request = new_request(collection, "/" .. url.escape(name), CALL_SECONDS)
  request.method, request.headers["content-type"] = "PATCH", "application/merge-patch+json"
  request.body = cjson.encode({ metadata = { labels = { [label] = value or cjson.null } } })
  local reply, problem = fetch.request(request)
  if not reply then
    return { message = assert(problem) }
  end
  return reply.status ~= 200 and refusal(collection, "patch", reply.status, decode(reply.body))
    or nil
end

return M
