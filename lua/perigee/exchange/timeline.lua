-- What only the runtime knows of a request's timeline, and its handing over to the history.
local context = require("perigee.traces.context")
local record = require("perigee.core.record")
local trace = require("perigee.exchange.trace")

local M = {}

---@param s perigee.State
---@return boolean
local function is_exported(s)
  return s.version.settings.access_log or s.trace ~= nil and context.is_sampled(s.trace)
end

---@param s perigee.State
---@param is_draft? boolean
function M.publish(s, is_draft)
  record.publish(
    s,
    is_draft or false,
    is_exported(s),
    s.leg,
    s.version.number,
    s.stream,
    s.queued,
    s.waits,
    s.entry_path,
    s.original_model,
    s.model,
    s.policy and s.policy.name or nil,
    s.trace,
    s.error_code,
    s.parent_id
  )
end

-- Before `on_finish`, which may still be waiting when the process stops.
---@param s perigee.State
function M.draft(s)
  if s.has_timeline and is_exported(s) then
    M.publish(s, true)
  end
end

-- For a request that found no route.
---@param s perigee.State
function M.publish_refusal(s)
  if s.has_timeline then
    record.conclude(s, nil, s.outcome)
    M.publish(s)
  end
end

---@param s perigee.State
---@param since number
function M.begin_wait(s, since)
  s.open_wait = { since = since, queued_before = s.queued }
end

---@param s perigee.State
function M.end_wait(s)
  local wait = assert(s.open_wait)
  s.open_wait = nil
  if s.queued > wait.queued_before then
    s.waits = s.waits or {}
    local ended = wait.since + s.queued - wait.queued_before
    table.insert(s.waits, { started = wait.since, ended = ended })
  end
end

-- The request has ended, perhaps in the queue, where its time is counted only now and then.
---@param s perigee.State
function M.cut_wait(s)
  local wait = s.open_wait
  if wait then
    s.queued = wait.queued_before + select(2, s.host.exchange.times(s)) - wait.since
    M.end_wait(s)
  end
end

-- Starts a leg whose backend a script has given. A search that is under way is another leg's.
---@generic A, B
---@param s perigee.State
---@param start fun(s: perigee.State, ...): A, B
---@return A
---@return B
function M.unrouted(s, start, ...)
  if not s.has_timeline then
    return start(s, ...)
  end
  local since = record.swap_scheduling(s, 0)
  local leg, failure = start(s, ...)
  record.swap_scheduling(s, since)
  return leg, failure
end

---@param caller perigee.Context
---@param tag perigee.SubrequestTag
---@param headers table<string, string> by lower-case name
function M.link_subrequest(caller, tag, headers)
  local s = caller --[[@as perigee.State]]
  if s.has_timeline then
    tag.parent_id = s.host.request.header(s, "x-request-id")
  end
  if s.trace then
    trace.pass_on(s, headers)
  end
end

return M
