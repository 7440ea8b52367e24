-- Makes a leg's answer the client's.
local chunks = require("perigee.request.chunks")
local hooks = require("perigee.exchange.hooks")
local json = require("perigee.core.json")
local log = require("perigee.util.log")
local response = require("perigee.request.response")
local split_answers = require("perigee.split.answers")
local tables = require("perigee.util.tables")

local M = {}

---@class perigee.Delivery
---@field res? perigee.Response if a script has seen it already
---@field on_chunk? function the leg's own
---@field script? perigee.LoadedScript the one that started the leg
---@field keep_open? boolean more will follow, so the answer does not end and [DONE] is dropped
---@field on_response? function the leg's own
---@field resumes? boolean it is from `on_interrupt`, so any status but 200 is a failure
---@field may_retry? boolean an engine's "busy" is a failure, and its answer is kept back
---@field is_movable? boolean the runtime relays it, and can put another in its place

-- A leg's failure.
---@class perigee.Break
---@field reason string
---@field cause string
---@field report? string the engine's own error
---@field leg integer
---@field member perigee.Member
---@field options perigee.Delivery
---@field is_resumed? boolean the leg was from `on_interrupt`
---@field is_scripts? boolean the leg's `on_chunk` has ended it
---@field is_faultless? boolean its backend has done nothing wrong

---@type perigee.Delivery
M.ATTEMPT = { may_retry = true, is_movable = true }

local BUSY = tables.set_of({ 429, 502, 503 })
local FAULTLESS =
  tables.set_of({ "cancelled", "evacuate", "hung", "recomputed", "stale", "stop_string" })

-- Whether another backend may do better. A stage's 500 is mostly a transfer that has failed.
---@param s perigee.State
---@param status integer?
---@return boolean
function M.is_busy(s, status)
  return BUSY[status] == true or s.has_stages == true and (status or 0) >= 500
end

-- The backend has failed this request, and is not offered to it again.
---@param s perigee.State
---@param member perigee.Member
function M.rule_out(s, member)
  s.failed = s.failed or {}
  s.failed[member.url] = true
end

-- Waits for the leg's head.
---@param s perigee.State
---@param leg integer
---@param timeout? number
---@param is_movable? boolean the reason is then "hung" if its backend is, and the leg goes on
---@return integer? status
---@return string? reason "pending" when time is up and the leg goes on
---@return string? cause
function M.await_head(s, leg, timeout, is_movable)
  local host = s.host
  local deadline = timeout and host.now() + timeout
  while true do
    local over, status, _, _, seems_hung = host.leg.poll(s, leg)
    if status then
      return status
    elseif over then
      return nil, host.leg.failure(s, leg)
    elseif seems_hung and is_movable and host.leg.hold_to_move(s, leg) then
      return nil, "hung"
    end
    local left = deadline and deadline - host.now()
    if left and left <= 0 then
      return nil, "pending", "no answer yet"
    end
    host.exchange.wait(s, left)
  end
end

---@param status any
---@return boolean
local function is_final_status(status)
  return type(status) == "number" and status >= 200 and status < 600 and status % 1 == 0
end

---@param s perigee.State
---@param res perigee.Response
---@param status integer
---@param options perigee.Delivery
---@return integer status
local function run_on_response(s, res, status, options)
  if options.on_response then
    hooks.call(s, options.script, "on_response", res, options.on_response)
  end
  status = is_final_status(rawget(res, "status")) and res.status or status
  for _, script in ipairs(s.chain.on_response or {}) do
    hooks.call(s, script, "on_response", res)
    if is_final_status(rawget(res, "status")) then
      status = res.status
    else
      res.status = status
      hooks.blame(s, script, "on_response", "res.status must be a number from 200 to 599")
    end
    if select(2, s.host.exchange.progress(s)) then
      break
    end
  end
  response.pass_on(res)
  return status
end

---@param s perigee.State
---@param leg integer
---@param member perigee.Member
---@param status integer
---@param options perigee.Delivery
local function use_head(s, leg, member, status, options)
  local host, res = s.host, options.res
  if s.version.settings.debug_headers then
    host.leg.set_header(s, leg, "x-perigee-backend", member.url)
    host.leg.set_header(s, leg, "x-perigee-policy", s.policy and s.policy.name or nil)
  end
  if res or options.on_response or s.chain.on_response then
    status = run_on_response(s, res or response.new(s, leg, member, status), status, options)
  end
  host.leg.use_head(s, leg, status)
end

-- Leaves the leg to C until it is over, or is to move.
---@param s perigee.State
---@param leg integer
---@param options perigee.Delivery
---@return string? reason
local function await_relay(s, leg, options)
  local host = s.host
  while not host.leg.poll(s, leg) do
    if options.is_movable and s.chain.on_interrupt and host.leg.hold_to_move(s, leg) then
      return "evacuate"
    end
    host.exchange.wait(s)
  end
end

-- Takes the leg's head for the answer's, or checks that the leg can join the answer.
---@param s perigee.State
---@param leg integer
---@param member perigee.Member
---@param options perigee.Delivery
---@return string? reason
---@return string? cause
local function take_head(s, leg, member, options)
  local host = s.host
  local is_movable = options.may_retry or options.resumes and s.sends_events
  local status, reason, cause = M.await_head(s, leg, nil, is_movable)
  if reason == "hung" and options.resumes then
    return "evacuate"
  elseif not status then
    return reason, cause
  elseif M.is_busy(s, status) and (options.may_retry or options.resumes) then
    return "busy", ("the engine answered %d"):format(status)
  end
  local is_events = select(4, host.leg.poll(s, leg))
  split_answers.amend(s, leg)
  if status == 200 and s.dialect.before_relay then
    s.dialect.before_relay(s, leg, member)
  end
  local committed, ended = host.exchange.progress(s)
  local fits = not committed or is_events and s.sends_events
  if not ended and (not fits or status ~= 200 and (committed or options.resumes)) then
    host.leg.cancel(s, leg)
    return "bad_answer", ("status %d, or not a stream, cannot join a stream"):format(status)
  end
  s.leg, s.member = leg, member
  if not committed and not ended then
    use_head(s, leg, member, status, options)
  elseif options.res then
    response.pass_on(options.res)
  end
  if not select(2, host.exchange.progress(s)) then
    s.sends_events = is_events
  end
end

---@param s perigee.State
---@param leg integer
---@param options perigee.Delivery
---@param is_relayed? boolean C has begun to
---@return string? reason
---@return string? cause
---@return string? report
local function pass_body(s, leg, options, is_relayed)
  local host = s.host
  local reason
  local through_lua = s.sends_events and (s.chain.on_chunk or options.on_chunk or options.keep_open)
  if select(2, host.exchange.progress(s)) then
    return nil
  elseif through_lua then
    reason = chunks.pump(s, leg, options)
  else
    if not is_relayed then
      host.leg.relay(s, leg)
    end
    reason = await_relay(s, leg, options)
  end

  if reason or select(2, host.exchange.progress(s)) then
    return reason, reason
  elseif select(3, host.leg.poll(s, leg)) then
    host.exchange.drop_head(s)
    return host.leg.failure(s, leg)
  elseif not through_lua then
    return "stop_string", "stop_string" -- all that keeps C from ending a complete answer
  end
  host.exchange.write(s, "", not options.keep_open)
end

---@param s perigee.State
---@param leg integer
---@param member perigee.Member
---@param options perigee.Delivery
---@return string? reason
---@return string? cause
---@return string? report
local function pass_on(s, leg, member, options)
  local host, chain = s.host, s.chain
  if
    options == M.ATTEMPT
    and not (
      chain.on_response
      or chain.on_chunk
      or s.retries
      or s.version.settings.debug_headers
      or s.dialect.before_relay
    )
  then
    split_answers.amend(s, leg)
    local relayed, complete, is_events = host.leg.forward(s, leg)
    while relayed == nil do
      relayed, complete, is_events = host.leg.forward(s, leg)
    end
    if relayed then
      s.sends_events = is_events
      if complete then
        return nil
      end
      return pass_body(s, leg, options, true)
    end
  end
  local reason, cause = take_head(s, leg, member, options)
  if reason then
    return reason, cause
  end
  return pass_body(s, leg, options)
end

---@param s perigee.State
---@param leg integer
---@param member perigee.Member
---@param options perigee.Delivery
---@param reason string?
---@param cause string?
---@param report string?
---@return perigee.Break?
local function break_of(s, leg, member, options, reason, cause, report)
  if not reason then
    return nil
  end
  ---@type perigee.Break
  local broken = {
    reason = reason,
    cause = cause or reason,
    report = report and json.validate(report),
    leg = leg,
    member = member,
    options = options,
    is_resumed = options.resumes,
    is_scripts = s.interruption ~= nil,
    is_faultless = s.interruption ~= nil or FAULTLESS[reason],
  }
  s.interruption = nil
  if not broken.is_faultless then
    M.rule_out(s, member)
    local id = s.host.request.header(s, "x-request-id")
    local message = ("%s: %s (request %s)"):format(member.url, cause, id)
    log.seldom(member.url, "warning", message, s.version.services.log)
  end
  return broken
end

-- Returns when the leg is over, or is to move. If it failed, its backend is not offered to this
-- request again, and the answer is left open for the caller to mend.
---@param s perigee.State
---@param leg integer
---@param member perigee.Member
---@param options perigee.Delivery
---@return perigee.Break?
function M.deliver(s, leg, member, options)
  local reason, cause, report = pass_on(s, leg, member, options)
  return reason and break_of(s, leg, member, options, reason, cause, report)
end

-- For a leg that was to move, and has not.
---@param s perigee.State
---@param held perigee.Break
---@return perigee.Break?
function M.go_on(s, held)
  if s.leg ~= held.leg then -- it had no head yet
    return M.deliver(s, held.leg, held.member, held.options)
  end
  return break_of(s, held.leg, held.member, held.options, pass_body(s, held.leg, held.options))
end

return M
