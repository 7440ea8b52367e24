-- Gets a broken answer finished: by itself if only the closing events are missing, and otherwise
-- by a leg from a script's `on_interrupt`.
local answer = require("perigee.exchange.answer")
local chunks = require("perigee.request.chunks")
local compiler = require("perigee.request.compiler")
local core_host = require("perigee.exchange.host")
local counts = require("perigee.metrics.recovery")
local delivery = require("perigee.request.delivery")
local failures = require("perigee.exchange.failures")
local health = require("perigee.fleet.health")
local hooks = require("perigee.exchange.hooks")
local legs = require("perigee.request.leg")
local progresses = require("perigee.request.progress")
local retries = require("perigee.request.retries")
local tables = require("perigee.util.tables")

local M = {}

-- This bounds scripts that always ask for another go.
local MAX_LEGS = 32
-- The leg that was to continue the answer never began to.
local FALSE_STARTS = tables.set_of({ "unreachable", "busy", "bad_answer", "bad_handoff", "stale" })

---@param s perigee.State
---@return boolean
local function is_over(s)
  return (select(2, s.host.exchange.progress(s)))
end

-- Asks each script in turn for the leg that goes on.
---@param s perigee.State
---@param broken perigee.Break
---@return perigee.LegRecord?
---@return string? refusal the last script's reason
local function ask_scripts(s, broken)
  local refusal
  for _, script in ipairs(s.chain.on_interrupt or {}) do
    local ok, leg, reason = hooks.call(s, script, "on_interrupt", progresses.new(s, broken))
    local record = legs.record_of(leg)
    if is_over(s) then
      break
    elseif record and record.s == s and record.id ~= 0 and not record.relayed then
      record.resumes = true
      return record
    elseif ok and leg ~= nil then
      hooks.blame(s, script, "on_interrupt", "must return a new leg, or nil and a reason")
    end
    refusal = type(reason) == "string" and reason or refusal
  end
  return nil, refusal
end

-- A backend that has failed this request is still better than none, for an answer that has begun.
---@param s perigee.State
---@param broken perigee.Break
---@return perigee.LegRecord?
---@return string? refusal
local function find_leg(s, broken)
  s.attempt = s.attempt + 1
  local record, refusal = ask_scripts(s, broken)
  if refusal == "no_backend" and s.failed and not is_over(s) then
    s.failed = nil
    record, refusal = ask_scripts(s, broken)
  end
  s.attempt = s.attempt - (record and 0 or 1)
  return record, refusal
end

-- Ends the answer with the error, or with the engine's own report of it.
---@param s perigee.State
---@param broken perigee.Break
---@param refusal? string why it cannot go on
function M.fail(s, broken, refusal)
  local failure = failures.leg_failed(broken.reason, broken.cause, refusal)
  if broken.report then
    failure.outcome, failure.code, failure.body = "engine_error", "engine_error", broken.report
  end
  answer.fail(s, failure)
end

-- What one stream's recovery has been through.
---@class perigee.Recovery
---@field cause perigee.Break the last break that was not a false start
---@field pauses integer
---@field false_starts integer in a row
---@field failed_moves integer in a row

-- The old leg is held meanwhile, and goes on unless a new one has answered. Each try is a pause for
-- the client, so they are few. Leaving a hung backend counts as a break or a death, since the
-- request may be what hangs engines.
---@param s perigee.State
---@param recovery perigee.Recovery
---@param held perigee.Break
---@param has_output boolean
---@return perigee.Break?
local function move(s, recovery, held, has_output)
  local settings, record = s.version.settings, nil
  local is_hung = health.has(held.member.load[2], health.EJECTED)
  local breaks, given_up = s.breaks, s.given_up
  local is_last = is_hung and not has_output and retries.is_on_last_engine(s)
  if recovery.failed_moves < settings.max_attempts and not is_last then
    s.is_moving, s.breaks = true, (breaks or 0) + (is_hung and has_output and 1 or 0)
    s.attempt = s.attempt + 1 -- or a policy would take it for a newcomer, which can wait
    record = ask_scripts(s, held)
    s.is_moving, s.attempt = nil, s.attempt - 1
  end
  if is_over(s) then
    return nil
  elseif record and delivery.await_head(s, record.id, settings.connect_timeout) == 200 then
    recovery.failed_moves = 0
    s.host.leg.cancel(s, held.leg)
    s.deaths = (s.deaths or 0) + (is_hung and not has_output and 1 or 0)
    counts.add(s, "resumes", is_hung and "hung" or held.reason)
    return legs.relay(record)
  elseif record then
    recovery.failed_moves = recovery.failed_moves + 1
    s.host.leg.cancel(s, record.id)
  end
  s.breaks = breaks
  progresses.set_given_up(s, given_up) -- the old leg may have sent nothing yet
  return delivery.go_on(s, held)
end

-- Decides whether there will be another leg, and waits until it may start.
---@param s perigee.State
---@param recovery perigee.Recovery
---@param broken perigee.Break
---@param has_output boolean
---@return boolean
local function may_go_again(s, recovery, broken, has_output)
  if not has_output and not broken.is_faultless then
    return retries.allow(s, broken.reason)
  elseif recovery.false_starts >= s.version.settings.max_attempts then
    return false
  elseif not broken.is_scripts then
    if recovery.pauses > 0 then
      retries.back_off(s, recovery.pauses - 1)
    end
    recovery.pauses = recovery.pauses + 1
  end
  return true
end

---@param s perigee.State
---@param recovery perigee.Recovery
---@param broken perigee.Break
---@param has_output boolean
---@return perigee.Break? # the next leg's
local function replace(s, recovery, broken, has_output)
  local since = s.host.now()
  recovery.false_starts = FALSE_STARTS[broken.reason] and recovery.false_starts + 1 or 0
  local is_loss = recovery.false_starts == 0 and not broken.is_scripts
  if is_loss or recovery.cause.reason == "evacuate" then
    recovery.cause = broken
  end
  s.breaks = (s.breaks or 0) + (is_loss and has_output and 1 or 0)

  local record, refusal = nil, "no_backend" ---@type perigee.LegRecord?, string?
  if may_go_again(s, recovery, broken, has_output) then
    record, refusal = find_leg(s, broken)
  elseif not has_output then
    return M.fail(s, recovery.cause)
  end
  if is_loss and has_output and (record or is_over(s)) then
    counts.add(s, "resumes", broken.reason)
    counts.observe_pause(s.host.now() - since)
  end
  if record then
    return legs.relay(record)
  elseif not is_over(s) then
    counts.add(s, "resumes_refused", refusal or "no_script")
    M.fail(s, recovery.cause, refusal)
  end
end

-- Returns when the answer is over.
---@param s perigee.State
---@param first perigee.Break
function M.resume(s, first)
  local recovery = { cause = first, pauses = 0, false_starts = 0, failed_moves = 0 }
  local broken = first ---@type perigee.Break?
  local legs_left = s.sends_events and MAX_LEGS or 0
  if s.host == core_host then -- the stand-ins have no loop to end the rest
    compiler.rest()
  end
  while broken and legs_left > 0 do
    if is_over(s) then
      return
    end
    -- An evacuation asks for as long as the stream stays, which must not use up its legs.
    local is_held = broken.reason == "evacuate" and not broken.is_scripts
    legs_left = legs_left - (is_held and 0 or 1)
    local _, has_output, is_finished, has_error = 0, true, false, false
    if s.has_ledger then
      _, has_output, is_finished, has_error = s.host.ledger.sent(s)
    end
    if is_held and (is_finished or has_error) then
      broken = delivery.go_on(s, broken)
    elseif is_held then
      broken = move(s, recovery, broken, has_output)
    elseif has_error then
      s.outcome = "engine_error" -- the client has had it
      s.host.exchange.write(s, "", true)
    elseif is_finished then
      chunks.close(s, "stop")
    else
      broken = replace(s, recovery, broken, has_output)
    end
  end
  if broken then
    M.fail(s, recovery.cause)
  end
end

-- For a whole answer that an engine has evicted. Returns the break that is left, if there is one.
---@param s perigee.State
---@param broken perigee.Break?
---@return perigee.Break?
function M.complete(s, broken)
  for breaks = 1, MAX_LEGS do
    s.breaks = breaks
    local record = broken and broken.reason == "recomputed" and ask_scripts(s, broken)
    if not record then
      break
    end
    counts.add(s, "resumes", "recomputed")
    broken = legs.relay(record)
  end
  return not is_over(s) and broken or nil
end

return M
