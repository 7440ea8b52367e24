-- `req`: a request as scripts see it. It holds nothing itself, and every use checks that it is the
-- request being served, so one that a script has kept raises. See lua/types/perigee.lua.
local answer = require("perigee.exchange.answer")
local arguments = require("perigee.util.arguments")
local caller = require("perigee.exchange.caller")
local edits = require("perigee.exchange.edits")
local json = require("perigee.core.json")
local legs = require("perigee.request.leg")
local members = require("perigee.fleet.member")
local prompt = require("perigee.prompt")
local routing = require("perigee.dispatch.routing")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")

local M = {}

local DEFAULT_CAPTURE_SIZE = 2 ^ 20
local STATE = {}
local HOLD_FIELDS = {
  rank = "number",
  max_wait = "number",
  recheck = "number",
  blocks = "boolean",
  otherwise = "table",
}

---@param req any
---@return perigee.State
function M.state_of(req)
  local s = type(req) == "table" and rawget(req, STATE)
  if not s then
    error("expected req; a method takes a colon, as in req:header(name)", 0)
  end
  s.host.request.check(s)
  return s
end

local state_of = M.state_of
local methods = {}

for _, name in ipairs({ "header", "body", "get", "get_raw", "get_start", "len" }) do
  methods[name] = function(req, argument, count)
    local s = state_of(req)
    return s.host.request[name](s, argument, count)
  end
end

for _, name in ipairs({ "set_header", "set", "set_raw", "insert" }) do
  local edit = edits[name]
  methods[name] = function(req, place, value)
    edit(state_of(req), place, value)
  end
end

function methods.text(req)
  return prompt.text(state_of(req))
end

function methods.prompt_tokens(req)
  return prompt.tokens(state_of(req))
end

-- Policies call this for every candidate. A stale `req` is caught when it has to be matched anew.
function methods.cached_tokens(req, backend)
  local s = type(req) == "table" and rawget(req, STATE) or state_of(req)
  local member = members.of[backend]
    or error("req:cached_tokens takes one of the fleet's backends", 0)
  return prompt.cached_tokens(s, member)
end

function methods.set_policy(req, name)
  local s = state_of(req)
  if s.phase == "route" or s.phase == "filter" then
    local advice = "in %s it is too late for req:set_policy; a policy can use perigee.policy(name)"
    error(advice:format(s.phase), 0)
  end
  s.chosen_policy = s.version:policy(name)
end

function methods.pin(req, backend)
  local member = members.of[backend]
  if backend ~= nil and not member then
    error("req:pin takes one of the fleet's backends, or nil", 0)
  end
  state_of(req).pinned = member and member.url
end

-- Policies call this for every candidate, so the checks leave the usual case quickly.
function methods.note(req, key, value, backend)
  local s = type(req) == "table" and rawget(req, STATE) or state_of(req)
  local member = backend and members.of[backend]
  if type(key) ~= "string" or type(value) ~= "number" then
    arguments.check("a note's key", key, "string")
    arguments.check("a note's value", value, "string|number|boolean|nil")
  end
  if backend ~= nil and not member then
    error("the third argument of req:note must be one of the fleet's backends", 0)
  end
  s.host.record.note(s, key, value, member and member.url)
end

function methods.hold(req, options)
  state_of(req)
  options = options or {}
  arguments.check_fields("req:hold", options, HOLD_FIELDS)
  if options.otherwise and not members.of[options.otherwise] then
    error("otherwise in req:hold must be one of the fleet's backends", 0)
  end
  local hold = tables.copy(options)
  hold.rank = hold.rank or 0
  return setmetatable(hold, routing.Hold)
end

function methods.capture(req, max_size)
  local s = state_of(req)
  s.host.exchange.keep_copy(s, max_size or DEFAULT_CAPTURE_SIZE)
  s.is_captured = true
end

function methods.leg(req, plan)
  return legs.new(state_of(req), plan or {})
end

function methods.emit(req, event)
  local s = state_of(req)
  arguments.check("an event", event, "table|string")
  s.has_script_output = true
  answer.emit(s, type(event) == "string" and event or json.encode(event))
end

function methods.respond(req, status, body, headers)
  local s = state_of(req)
  if type(status) ~= "number" or not (status >= 200 and status < 600 and status % 1 == 0) then
    error("the status must be a number from 200 to 599", 0)
  end
  arguments.check("the body", body, "table|string|nil")
  arguments.check("headers", headers, "table|nil")
  local committed, ended = s.host.exchange.progress(s)
  if committed or ended then
    error("it is too late to respond: the answer has begun", 0)
  end
  if type(body) == "table" then
    body = json.encode(body)
  elseif body and not json.validate(body) then
    local is_typed = false
    for name in pairs(headers or {}) do
      is_typed = is_typed or tostring(name):lower() == "content-type"
    end
    if not is_typed and status >= 400 then
      body = s.dialect.error_body(status, nil, body)
    elseif not is_typed then
      headers = tables.copy(headers or {})
      headers["content-type"] = "text/plain; charset=utf-8"
    end
  end
  s.has_script_output = true
  answer.send(s, status, body or "", headers)
  s.outcome = "responded"
end

---@type table<string, fun(s: perigee.State): any>
local getters = {}

for field in
  ("method entry_path path query original_model model stream role attempt priority queued"):gmatch(
    "%S+"
  )
do
  getters[field] = function(s)
    return s[field]
  end
end

function getters.id(s)
  return s.host.request.header(s, "x-request-id")
end

function getters.api(s)
  return s.dialect.name
end

function getters.remote_addr(s)
  return s.host.request.remote_addr(s)
end

function getters.pinned(s)
  return s.pinned
end

function getters.split(s)
  return s.split_wish
end

function getters.batch(s)
  local line = s.batch_line
  return line and { id = line.batch_id, custom_id = json.decode(line.custom_id) }
end

function getters.ctx(s)
  s.ctx = s.ctx or {}
  return s.ctx
end

getters.caller, getters.caller_labels = caller.name, caller.labels

---@type table<string, fun(s: perigee.State, value: any)>
local setters = {}

function setters.model(s, model)
  edits.set(s, "model", model)
end

function setters.path(s, path)
  edits.set_target(s, "path", path)
end

function setters.query(s, query)
  edits.set_target(s, "query", query)
end

function setters.split(s, wish)
  arguments.check("req.split", wish, "boolean|nil")
  s.split_wish = wish
end

function setters.priority(s, priority)
  arguments.check("req.priority", priority, "number")
  s.priority = priority
end

---@param name any
---@return string
local function no_such_member(name)
  local names = tables.sorted_keys(methods)
  for field in pairs(getters) do
    names[#names + 1] = field
  end
  local message = "req has no %q%s; read the body with req:get, and keep your own values in req.ctx"
  return message:format(tostring(name), suggest.hint(name, names))
end

local metatable = {
  __index = function(req, name)
    local method = methods[name]
    if method then
      return method
    end
    return (getters[name] or error(no_such_member(name), 0))(state_of(req))
  end,
  __newindex = function(req, name, value)
    if not setters[name] then
      error(getters[name] and ("req.%s cannot be set"):format(name) or no_such_member(name), 0)
    end
    setters[name](state_of(req), value)
  end,
  __metatable = "req",
}

---@param s perigee.State
---@return perigee.Request
function M.new(s)
  return setmetatable({ [STATE] = s }, metatable)
end

return M
