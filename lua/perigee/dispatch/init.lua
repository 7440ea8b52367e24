-- Starts a leg: on a given backend, or on one that routing chooses, after the queue if need be.
local additions = require("perigee.dispatch.additions")
local core_reading = require("perigee.core.reading")
local dialects = require("perigee.dialects")
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")
local ids = require("perigee.prompt.ids")
local json = require("perigee.core.json")
local prompt = require("perigee.prompt")
local routing = require("perigee.dispatch.routing")
local timeline = require("perigee.exchange.timeline")
local trace = require("perigee.exchange.trace")

local M = {}

-- A policy may be waiting for something other than load, and nothing announces that.
local RECHECK_SECONDS = 0.25
-- Between the choice and the start, a backend's last place can be taken, or its drain begin.
local MAX_LOST_RACES = 8

---@type perigee.LegPlan
local NO_PLAN = {}

-- Call within an edit scope.
---@param s perigee.State
---@param member perigee.Member
---@param plan perigee.LegPlan|perigee.Stage
---@return integer? leg 0 if it is detached
---@return perigee.Failure? failure
function M.start(s, member, plan)
  local detach = plan.detach
  if plan.prepare then
    local is_ready, reason = plan.prepare(s.req, member.view)
    if is_ready == false then
      return nil, failures.given_up(reason)
    end
  end
  -- Before the edits for this backend alone, so that the next request's prompt can match it.
  if not plan.side then
    prompt.tokens(s)
  end
  local stage_members = plan.complete and plan:complete(member)
  if member.key then
    edits.set_key(s, member.key)
  elseif s.fleet_key and not s.host.request.header(s, "authorization") then
    edits.set_header(s, "authorization", "Bearer " .. s.fleet_key)
  end
  if member.upstream_model then
    edits.set_raw(s, "model", json.encode(member.upstream_model))
  end
  if s.is_traced then
    trace.enter_leg(s, detach)
  end
  local target = s.query and s.path .. "?" .. s.query or s.path
  local generates = s.stream and not detach and s.dialect.generates[s.path]
  local added = generates and additions.add(s, member.profile) or nil
  local leg, refusal = s.host.leg.start(
    s,
    member.meter,
    not plan.side and member.capacity or nil,
    target,
    s.stream,
    detach,
    s.role,
    member.profile.always_finishes,
    plan.side,
    stage_members and stage_members .. (added or "") or added,
    s.is_role_exact
  )
  local dialect = s.path == s.entry_path and s.dialect or dialects.for_leg(s)
  if dialect.reading and leg and not detach and not s.version.services.host then
    core_reading.use(s, leg, dialect.reading, dialect.has_history)
  end
  if s.is_precise and leg and not plan.side then
    ids.count_dispatch(s, member)
  end
  s.prompt_tokens = false -- the leg has taken its blocks
  prompt.forget_match()
  if leg and added then
    additions.keep(s, leg)
  end
  return leg, refusal and failures[refusal]
end

---@param s perigee.State
---@param may_hold boolean
---@param plan? perigee.LegPlan|perigee.Stage
---@return integer? leg
---@return perigee.Member|perigee.Failure|perigee.Hold|nil
function M.try(s, may_hold, plan)
  if s.has_timeline then
    s.host.record.scheduling(s, s.role)
  end
  for _ = 1, MAX_LOST_RACES do
    local outer, leg = edits.open(s), nil
    prompt.forget_match()
    local member, otherwise = routing.choose(s, may_hold)
    if member then
      leg, otherwise = M.start(s, member, plan or NO_PLAN)
    end
    edits.close(s, outer)
    if leg or not member or otherwise ~= failures.full and otherwise ~= failures.draining then
      return leg, leg and member or otherwise
    end
  end
  return nil, failures.full
end

---@param result any from `try`
---@return boolean
local function can_wait(result)
  return result == failures.full or getmetatable(result) == routing.Hold
end

-- A request that expects room sooner than `timeout` must not take it from those before it.
---@param s perigee.State
---@param timeout number
---@param recheck number
local function await_turn(s, timeout, recheck)
  local exchange, deadline = s.host.exchange, s.host.now() + timeout
  exchange.wait(s, math.min(timeout, recheck))
  if recheck < timeout and not exchange.ask_for_turn(s) then
    exchange.wait(s, deadline - s.host.now())
  end
end

-- Waits in the queue, and routes again at each turn.
---@param s perigee.State
---@param result perigee.Failure|perigee.Hold why it could not go
---@param plan? perigee.LegPlan|perigee.Stage
---@return integer? leg
---@return perigee.Member|perigee.Failure|nil
local function wait(s, result, plan)
  local exchange, now = s.host.exchange, s.host.now
  local timeout, queued_before, since = s.version.settings.queue_timeout, s.queued, now()
  local leg, outcome = nil, result ---@type integer?, any
  local stage, attempt = s.is_role_exact and s.role or nil, plan and plan.attempt
  timeline.begin_wait(s, since)
  while not leg and can_wait(outcome) do
    local hold = outcome ~= failures.full and outcome
    local left = since + math.min(hold and hold.max_wait or timeout, timeout) - now()
    local rank = hold and hold.rank or 0
    if left <= 0 and not hold then
      outcome = failures.queue_timeout
    elseif left <= 0 then
      leg, outcome = M.try(s, false, plan)
    elseif not exchange.queue(s, s.model, s.priority, rank, M.others_may_go(s, hold), stage) then
      outcome = failures.queue_full
      if hold and hold.otherwise then
        leg, outcome = M.try(s, false, plan)
        outcome = outcome == failures.full and failures.queue_full or outcome
      end
    else
      await_turn(s, math.min(left, RECHECK_SECONDS), hold and hold.recheck or math.huge)
      s.queued = queued_before + now() - since
      if attempt and attempt:is_futile() then
        outcome = failures.queue_timeout
      elseif not (hold and exchange.is_out_of_turn(s)) then
        -- Room that another has been called for is not this one's to take on its timer.
        leg, outcome = M.try(s, true, plan)
      end
    end
  end
  exchange.unqueue(s)
  timeline.end_wait(s)
  return leg, outcome
end

-- Routes a leg and starts it.
---@param s perigee.State
---@param may_wait boolean|"for_holds" in the queue; the last is not for want of room
---@param plan? perigee.LegPlan|perigee.Stage
---@return integer? leg
---@return perigee.Member|perigee.Failure|nil
function M.place(s, may_wait, plan)
  local leg, result = M.try(s, true, plan)
  if leg or not can_wait(result) then
    return leg, result --[[@as perigee.Member]]
  elseif not may_wait or may_wait == "for_holds" and result == failures.full then
    return nil, failures.full
  end
  return wait(s, result --[[@as perigee.Hold]], plan)
end

-- Whether what keeps this request waiting may not apply to the next in line.
---@param s perigee.State
---@param hold perigee.Hold|false
---@return boolean
---@package
function M.others_may_go(s, hold)
  local is_narrowed = s.failed or s.pinned or s.accept or s.chain.filter or s.role ~= "both"
  return (is_narrowed or hold and not hold.blocks) and true or false
end

return M
