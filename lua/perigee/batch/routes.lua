-- /v1/batches.
local answer = require("perigee.exchange.answer")
local caller = require("perigee.exchange.caller")
local files = require("perigee.batch.files")
local fleet = require("perigee.fleet")
local json = require("perigee.core.json")
local object = require("perigee.batch.object")
local parameters = require("perigee.batch.parameters")
local records = require("perigee.batch.records")
local router = require("perigee.exchange.router")
local runner = require("perigee.batch.runner")
local serving = require("perigee.batch.serving")
local tables = require("perigee.util.tables")
local url = require("perigee.util.url")

local M = {}

local PATH = "/v1/batches"
local DEFAULT_LISTED, MAX_LISTED = 20, 100

local count_up_to, fail, owner_of = serving.count_up_to, serving.fail, serving.owner_of

---@param s perigee.State
---@param batch perigee.BatchRecord
local function send(s, batch)
  answer.send(s, 200, json.encode(object.describe(batch)))
end

-- Answers, unless there is such a batch. Another caller's is as one that does not exist.
---@param s perigee.State
---@param id string
---@return perigee.BatchRecord?
local function find(s, id)
  local batch, problem, kind = records.find(id, owner_of(s))
  if problem then
    fail(s, "look for the batch", problem, kind)
  elseif not batch then
    router.refuse(s, 404, "batch_not_found", ("Batch %s not found"):format(id:sub(1, 128)))
  end
  return batch
end

-- The models that a line may wait for, though no backend has them after a restart.
---@return string JSON
local function known_models()
  return json.encode(json.array(tables.sorted_keys(fleet.current.first_seen)))
end

---@param s perigee.State
local function create(s)
  local given, code, complaint = parameters.read(s.host.request.body(s))
  if not given then
    return router.refuse(s, 400, assert(code), assert(complaint))
  end
  local draft = tables.copy(given) --[[@as table]]
  draft.owner, draft.known_models = owner_of(s), known_models()
  draft.identity, draft.caller = s.identity, not s.identity and caller.name(s)
  local file, problem, kind = files.find(given.input_file_id, draft.owner)
  local batch
  if file then
    local lifetime = math.max(given.window_seconds, s.version.settings.batch_expiry)
    batch, problem, kind = records.create(draft, lifetime)
  end
  if batch then
    runner.wake()
    return send(s, batch)
  elseif problem and kind ~= "constraint" then
    return fail(s, "store the batch", problem, kind)
  end
  local message = ("File %s not found"):format(given.input_file_id:sub(1, 128))
  router.refuse(s, 404, "file_not_found", message)
end

---@param s perigee.State
local function list(s)
  local spelled, after =
    url.parameter(s.query, "limit") or "", url.parameter(s.query, "after") or ""
  local limit = spelled == "" and DEFAULT_LISTED or count_up_to(spelled, MAX_LISTED)
  if not limit then
    local complaint = ("'limit' must be from 1 to %d."):format(MAX_LISTED)
    return router.refuse(s, 400, "invalid_parameter", complaint)
  end
  local cursor = after ~= "" and find(s, after) or nil
  if s.answered then
    return
  end
  local found, problem, kind = records.list(owner_of(s), cursor and cursor.position, limit + 1)
  if not found then
    return fail(s, "list the batches", problem, kind)
  end
  serving.send_page(s, found, limit, object.describe)
end

---@param s perigee.State
---@param id string
local function get(s, id)
  local batch = find(s, id)
  return batch and send(s, batch)
end

---@param s perigee.State
---@param id string
local function cancel(s, id)
  local found = find(s, id)
  if not found then
    return
  end
  local batch, problem, kind = records.change(found, {
    records.transition(found, "validating", "cancelling"),
    records.transition(found, "in_progress", "cancelling"),
  })
  if not batch then
    return fail(s, "cancel the batch", problem, kind)
  elseif batch.status ~= "cancelling" and batch.status ~= "cancelled" then
    local message = ("Cannot cancel a batch with status '%s'."):format(batch.status)
    return router.refuse(s, 409, "batch_not_cancellable", message, { ["x-should-retry"] = "false" })
  end
  runner.wake()
  send(s, batch)
end

-- By what follows the id, and then by method. DELETE is production-stack's way to cancel.
local BELOW = { [""] = { GET = get, DELETE = cancel }, ["/cancel"] = { POST = cancel } }

---@param s perigee.State
---@param rest string
local function serve_one(s, rest)
  local id, suffix = rest:match("^([^/]*)(.-)/?$")
  local by_method = BELOW[suffix]
  local handler = by_method and by_method[s.method == "HEAD" and "GET" or s.method]
  if handler then
    return handler(s, url.unescape(id))
  elseif not by_method then
    return router.refuse(s, 404, "not_found", ("There is no route %s."):format(s.path:sub(1, 200)))
  end
  local allowed = table.concat(tables.sorted_keys(by_method), ", ")
  local message = ("%s takes %s, not %s."):format(s.path:sub(1, 200), allowed, s.method)
  router.refuse(s, 405, "method_not_allowed", message, { allow = allowed })
end

---@param routes perigee.Routes is added to
function M.add(routes)
  routes[PATH] = { GET = list, POST = create }
  routes[PATH .. "/"] = { GET = serve_one, POST = serve_one, DELETE = serve_one }
end

return M
