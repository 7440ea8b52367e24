-- The calls that wait: `perigee.sleep`, `perigee.http` and `perigee.subrequest`. One handler call
-- has a bounded time for them together, so that a loop around one of them ends too.
local arguments = require("perigee.util.arguments")
local caller = require("perigee.exchange.caller")
local json = require("perigee.core.json")
local state = require("perigee.exchange.state")
local tables = require("perigee.util.tables")
local timeline = require("perigee.exchange.timeline")

local M = {}

local DEFAULT_HTTP_TIMEOUT = 10
local MAX_SUBREQUEST_DEPTH = 4
local HTTP_FIELDS = {
  url = "string",
  method = "string",
  headers = "table",
  body = "string|table",
  timeout = "number",
  max_size = "number",
}
local SUBREQUEST_FIELDS =
  { path = "string", body = "string|table", headers = "table", timeout = "number" }

-- What a subrequest inherits.
---@class perigee.SubrequestTag
---@field version perigee.Version
---@field callers table<string, true>
---@field depth integer
---@field parent_id? string
---@field identity? string see perigee.exchange.caller
---@field parent_caller? string
---@field priority? number
---@field batch_line? perigee.BatchLine

---@param services perigee.Services
---@param name string
---@return perigee.Context context
---@return number seconds_left
function M.begin(services, name)
  local context = state.current()
  if services.no_waiting then
    error(("%s, as %s would"):format(services.no_waiting, name), 0)
  elseif not context then
    error(name .. " cannot wait inside a coroutine of your own", 0)
  elseif context.version.staged then
    error(name .. " cannot be used while scripts load; use it in on_tick or another handler", 0)
  end
  local allowed = context.version.settings.script_wait_timeout
  local left = allowed - (context.waited or 0)
  if left <= 0 then
    error(("stopped after waiting for %g s (--script-wait-timeout)"):format(allowed), 0)
  end
  return context, left
end

---@param context perigee.Context
---@param since number
---@param ... any
---@return any ...
function M.finish(context, since, ...)
  -- At least a millisecond, or a loop of calls that fail at once would be slow to end.
  local waited = math.max(context.version.services.now() - since, 0.001)
  context.waited = (context.waited or 0) + waited
  return ...
end

---@param services perigee.Services
---@return fun(seconds: number)
function M.sleep(services)
  return function(seconds)
    arguments.check("the seconds", seconds, "number")
    local context, left = M.begin(services, "perigee.sleep")
    services.sleep(math.min(seconds, left))
    context.waited = (context.waited or 0) + math.max(seconds, 0.001)
    if seconds > left then
      M.begin(services, "perigee.sleep")
    end
  end
end

---@param request { headers?: table, body?: string|table }
---@param is_json boolean even if the body is a string
---@return table<string, string> headers by lower-case name
---@return string? body
local function encode(request, is_json)
  local headers, body = {}, request.body
  for name, value in pairs(request.headers or {}) do
    headers[type(name) == "string" and name:lower() or name] = value
  end
  if type(body) == "table" then
    body, is_json = json.encode(body), true
  end
  headers["content-type"] = headers["content-type"] or is_json and "application/json" or nil
  return headers, body
end

local Reply = {}
local reply_metatable = { __index = Reply }

function Reply:json()
  return json.decode(self.body)
end

---@param services perigee.Services
---@return fun(request: string|perigee.HttpRequest): perigee.Reply?, string?
function M.http(services)
  return function(request)
    request = type(request) == "string" and { url = request } or request
    ---@cast request perigee.HttpRequest
    arguments.check_fields("perigee.http", request, HTTP_FIELDS)
    arguments.check("url", request.url, "string")
    local context, left = M.begin(services, "perigee.http")
    local headers, body = encode(request, false)
    local since = services.now()
    local reply, reason = M.finish(
      context,
      since,
      services.fetch({
        url = request.url,
        method = request.method and request.method:upper() or body and "POST" or "GET",
        headers = headers,
        body = body,
        timeout = math.min(request.timeout or DEFAULT_HTTP_TIMEOUT, left),
        max_size = request.max_size,
      })
    )
    return reply and setmetatable(reply, reply_metatable), reason
  end
end

---@param services perigee.Services
---@return fun(request: perigee.Subrequest): perigee.Reply?, string?
function M.subrequest(services)
  return function(request)
    arguments.check_fields("perigee.subrequest", request, SUBREQUEST_FIELDS)
    local context, left = M.begin(services, "perigee.subrequest")
    if context.depth >= MAX_SUBREQUEST_DEPTH then
      error(("subrequests are nested more than %d deep"):format(MAX_SUBREQUEST_DEPTH), 0)
    end
    local callers = tables.copy(context.callers or {})
    callers[context.script and context.script.name or ""] = true
    local tag = { version = context.version, callers = callers, depth = context.depth + 1 }
    local headers, body = encode(request, true)
    caller.pass_on(context, tag)
    timeline.link_subrequest(context, tag, headers)
    local path, timeout =
      request.path or "/v1/chat/completions", math.min(request.timeout or left, left)
    local since = services.now()
    local status, fields, text = M.finish(
      context,
      since,
      services.subrequest(tag, body and "POST" or "GET", path, headers, body or "", timeout)
    )
    if not status then
      return nil, fields --[[@as string]]
    end
    local reply = setmetatable({ status = status, headers = fields, body = text }, reply_metatable)
    return reply
  end
end

return M
