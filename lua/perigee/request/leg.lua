-- `req:leg{...}`: an upstream request that a script starts and steers itself.
local additions = require("perigee.dispatch.additions")
local arguments = require("perigee.util.arguments")
local chunks = require("perigee.request.chunks")
local delivery = require("perigee.request.delivery")
local dispatch = require("perigee.dispatch")
local edits = require("perigee.exchange.edits")
local members = require("perigee.fleet.member")
local response = require("perigee.request.response")
local split = require("perigee.split")
local split_options = require("perigee.options.split")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")
local timeline = require("perigee.exchange.timeline")
local tokenizer = require("perigee.prompt.tokenizer")

local M = {}

---@class perigee.LegRecord: perigee.Delivery
---@field s perigee.State
---@field id integer 0 if it is detached
---@field member perigee.Member
---@field relayed? boolean
---@field is_edited boolean its request is not the client's

local RECORD = {}
local ROLES = tables.set_of(split_options.ROLES)
local MAY_RELAY = tables.set_of({ "on_request", "on_unavailable", "on_interrupt" })
local PLAN = {
  backend = "table",
  model = "string",
  role = "string",
  path = "string",
  headers = "table",
  edits = "table|function",
  body = "table|string",
  accept = "function",
  prepare = "function",
  on_response = "function",
  on_chunk = "function",
  side = "boolean",
  detach = "boolean",
}

local Leg = {}
local metatable = { __index = Leg, __metatable = "leg" }

---@param leg any
---@return perigee.LegRecord?
function M.record_of(leg)
  return type(leg) == "table" and rawget(leg, RECORD) or nil
end

---@param leg any
---@return perigee.LegRecord
local function attached(leg)
  local record = M.record_of(leg) or error("call this method with a colon, as in leg:wait()", 0)
  record.s.host.request.check(record.s)
  if record.id == 0 then
    error("a detached leg runs on its own: it cannot be awaited, relayed or cancelled", 0)
  end
  return record
end

function Leg:wait(timeout)
  local record = attached(self)
  arguments.check("timeout", timeout, "number|nil")
  local status, reason, cause = delivery.await_head(record.s, record.id, timeout)
  if not status then
    return nil, reason, cause
  end
  record.res = record.res or response.new(record.s, record.id, record.member, status)
  return record.res
end

-- For the runtime too, which relays the leg that `on_interrupt` returns.
---@param record perigee.LegRecord
---@return perigee.Break?
function M.relay(record)
  local s = record.s
  record.relayed, record.is_movable = true, record.resumes
  s.is_scripted = not record.resumes and record.is_edited or record.resumes and s.is_scripted
  additions.expect(s, record.id)
  local broken = delivery.deliver(s, record.id, record.member, record)
  if broken and broken.reason == "stop_string" then
    broken = chunks.close(s, "stop", nil, record.keep_open)
  end
  local committed = s.host.exchange.progress(s)
  s.answered = s.answered or committed
  s.is_scripted = committed and s.is_scripted or nil
  s.broken = committed and not record.resumes and broken or nil
  return broken
end

function Leg:relay(options)
  local record = attached(self)
  arguments.check_fields("leg:relay", options or {}, { keep_open = "boolean" })
  if not MAY_RELAY[record.s.phase] then
    error(("a leg cannot be relayed in %s"):format(record.s.phase), 0)
  elseif record.relayed then
    error("this leg has been relayed already", 0)
  end
  record.keep_open = options and options.keep_open
  local broken = M.relay(record)
  if broken then
    return nil, broken.reason, broken.cause
  end
  return true
end

function Leg:cancel()
  local record = attached(self)
  record.s.host.leg.cancel(record.s, record.id)
end

---@param s perigee.State
---@param plan perigee.LegPlan
---@param member? perigee.Member
local function apply(s, plan, member)
  if plan.body then
    edits.set_body(s, plan.body)
  end
  local model = plan.model or (member and not plan.body and member.model)
  if model and model ~= s.model then
    edits.set(s, "model", model)
  end
  if plan.role then
    s.role, s.is_role_exact = plan.role, false
  end
  if plan.path then
    edits.set_target(s, "path", plan.path)
  end
  for name, value in pairs(plan.headers or {}) do
    edits.set_header(s, name, value or nil)
  end
  local changes = plan.edits
  if type(changes) == "function" then
    changes(s.req)
  elseif changes then
    for _, name in ipairs(tables.sorted_keys(changes)) do
      edits.set(s, name, changes[name])
    end
  end
end

---@param s perigee.State
---@param plan perigee.LegPlan
---@param member? perigee.Member
---@return integer? id
---@return perigee.Member|perigee.Failure|perigee.Hold|nil
local function start(s, plan, member)
  apply(s, plan, member)
  -- Later the request has its ids, or an answer is standing still.
  if
    s.is_precise
    and s.phase == "on_request"
    and not (member or plan.detach)
    and task.is_task()
  then
    tokenizer.prepare(s)
  end
  if member then
    local id, failure = timeline.unrouted(s, dispatch.start, member, plan)
    return id, failure or member
  end
  if plan.detach then
    return dispatch.try(s, false, plan)
  end
  -- A stream that is to move would stand still while it waits.
  local place = s.splits and not (plan.role or plan.side) and split.place or dispatch.place
  return place(s, not s.is_moving, plan)
end

---@param s perigee.State
---@param plan perigee.LegPlan
---@return perigee.Member?
local function check_plan(s, plan)
  arguments.check_fields("req:leg", plan, PLAN)
  if plan.role and not ROLES[plan.role] then
    error("role must be both, encode, prefill or decode", 0)
  elseif plan.backend then
    return members.of[plan.backend] or error("backend is not one of the fleet's backends", 0)
  elseif s.phase == "route" or s.phase == "filter" then
    error(("in %s a leg needs a `backend`, or it would be routed for ever"):format(s.phase), 0)
  end
end

---@param s perigee.State
---@param plan perigee.LegPlan
---@return perigee.Leg? leg
---@return string? reason
function M.new(s, plan)
  local member = check_plan(s, plan)
  if s.original then
    return nil, "shadow"
  end
  local outer, accept, role, is_role_exact = edits.open(s), s.accept, s.role, s.is_role_exact
  s.accept = plan.accept
  local ok, id, result = pcall(start, s, plan, member)
  s.accept, s.role, s.is_role_exact = accept, role, is_role_exact
  edits.close(s, outer)
  if not ok then
    error(id, 0)
  elseif not id then
    local failure = result --[[@as perigee.Failure?]]
    return nil, failure and failure.code or "answered"
  end
  ---@cast result perigee.Member
  ---@type perigee.LegRecord
  local record = {
    s = s,
    id = id,
    member = result,
    on_response = plan.on_response,
    on_chunk = plan.on_chunk,
    script = s.script,
    is_edited = (plan.body or plan.edits or plan.prepare or plan.model or plan.path or plan.role)
        ~= nil
      or result.model ~= s.model,
  }
  local leg = setmetatable({ [RECORD] = record, backend = result.view }, metatable)
  return leg
end

return M
