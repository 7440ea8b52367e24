-- One try at a request in stages: its legs, and the waiting for them. A method that returns nil has
-- noted why, and the protocol has only to return.
local additions = require("perigee.request.additions")
local choice = require("perigee.split.choice")
local core_split = require("perigee.core.split")
local dispatch = require("perigee.request.dispatch")
local edits = require("perigee.request.edits")
local json = require("perigee.core.json")
local members = require("perigee.fleet.member")

-- For a prefill's reply, which has the cached tokens, once the decode no longer needs the prefill.
-- The reply is due by then, but may lose the race. A stream's first token is waiting meanwhile.
local GRACE_SECONDS, STREAM_GRACE_SECONDS = 1, 0.25

---@class perigee.Stage
---@field role string
---@field leg integer
---@field member perigee.Member

-- The latest attempt's, for the metrics.
---@class perigee.Pair
---@field prefill? perigee.Member
---@field prefill_leg? integer
---@field decode? perigee.Member
---@field decode_leg? integer
---@field key? string what both engines call the request, as JSON

---@class perigee.Attempt
---@field s perigee.State
---@field pool perigee.Pool
---@field prefill? perigee.Stage
---@field embeddings? string the encoders' hand-off, as JSON
---@field refusal? perigee.Failure|perigee.Hold why a stage could not start
---@field failed? perigee.Stage
---@field is_needless? fun(): boolean another leg has answered meanwhile
---@field private stages perigee.Stage[]
---@field private may_wait boolean|"for_holds"
---@field private deadline? number
---@field private limit string the flag that sets it
local Attempt = {}
Attempt.__index = Attempt

---@param s perigee.State
---@param pool perigee.Pool
---@param may_wait boolean|"for_holds"
---@return perigee.Attempt
function Attempt.new(s, pool, may_wait)
  local settings = s.version.settings
  local first_token = s.stream and settings.first_token_timeout or 0
  local is_first_token = first_token > 0 and first_token < settings.handoff_timeout
  if s.pair and s.pair.prefill_leg then
    s.host.leg.cancel(s, s.pair.prefill_leg) -- if it is open, its decode got by without the reply
  end
  s.pair, s.has_stages = nil, nil
  return setmetatable({
    s = s,
    pool = pool,
    stages = {},
    may_wait = may_wait,
    limit = is_first_token and "first_token_timeout" or "handoff_timeout",
  }, Attempt)
end

---@param refusal perigee.Failure|perigee.Hold|nil
---@return nil
function Attempt:refuse(refusal)
  self.refusal = refusal
end

---@param role string
---@param edit? fun(s: perigee.State, member: perigee.Member)
---@return perigee.OwnPlan
---@private
function Attempt:plan_for(role, edit)
  local s, embeddings = self.s, role ~= "decode" and self.embeddings
  return {
    is_futile = self.deadline and function()
      self:look_for_failure()
      return self.failed ~= nil or s.host.now() >= self.deadline
    end,
    prepare = function(_, view)
      if embeddings then
        edits.set_raw(s, "ec_transfer_params", embeddings)
      end
      if edit then
        edit(s, members.of[view])
      end
    end,
  }
end

-- Routes a stage and starts its leg. `edit` reaches that leg alone, and the policy does not see it.
---@param role string
---@param edit? fun(s: perigee.State, member: perigee.Member)
---@return perigee.Stage?
function Attempt:start(role, edit)
  local s, pool = self.s, self.pool
  local outer, pinned = edits.open(s), s.pinned
  edits.set_role(s, role, pool.by_role[role] ~= nil)
  s.pinned = pinned and choice.pin_applies(pool, pinned, role) and pinned or nil
  local leg, member = dispatch.place(s, self.may_wait, self:plan_for(role, edit))
  s.pinned = pinned
  edits.close(s, outer)
  if not leg then
    return self:refuse(member --[[@as perigee.Failure?]])
  end

  ---@cast member perigee.Member
  local stage = { role = role, leg = leg, member = member }
  -- A decode that fails with its prefill is not to blame, so it is looked at last.
  table.insert(self.stages, role == "decode" and #self.stages + 1 or 1, stage)
  self.may_wait = self.may_wait and true -- an engine has work invested now
  self.deadline = self.deadline or s.host.now() + s.version.settings[self.limit]
  s.has_stages = s.has_stages or role ~= "both" and s.dialect.generates[s.path]
  if s.has_stages and (role == "prefill" or role == "decode") then
    core_split.send_once(s, leg) -- the engine may have used the hand-off up
  end
  if role == "prefill" and s.has_stages then
    self.prefill, s.pair = stage, s.pair or {}
    s.pair.prefill, s.pair.prefill_leg = member, leg
  elseif role == "decode" then
    s.pair = s.pair or {}
    s.pair.decode, s.pair.decode_leg = member, leg
  end
  return stage
end

-- A stage whose reply is for the router, and not for the client.
---@param role "encode"|"prefill"
---@param edit? fun(s: perigee.State, member: perigee.Member)
---@return perigee.Stage?
function Attempt:ask(role, edit)
  local stage = self:start(role, function(s, member)
    if s.host.request.get_raw(s, "stream_options") then
      edits.set_raw(s, "stream_options", nil)
    end
    edits.set_raw(s, "stream", "false")
    if edit then
      edit(s, member)
    end
  end)
  if stage then
    self.s.host.leg.collect(self.s, stage.leg)
  end
  return stage
end

---@param stage perigee.Stage
---@param cause string
---@param reason? "timeout"|"stall" "bad_handoff" if nil
---@return nil
function Attempt:reject(stage, cause, reason)
  core_split.reject(self.s, stage.leg, reason or "bad_handoff", cause)
  self.failed = stage
end

---@param stage perigee.Stage
---@return boolean
function Attempt:is_over(stage)
  return (self.s.host.leg.poll(self.s, stage.leg))
end

-- A backend that seems hung may be only slow, so it is left only for one that is well.
---@param stage perigee.Stage
---@private
function Attempt:leave_if_possible(stage)
  local s = self.s
  if choice.has_healthy_way(s, self.pool, stage.role) then
    return self:reject(stage, ("the %s engine seems hung"):format(stage.role), "stall")
  end
  s.host.leg.hold_to_move(s, stage.leg)
  if stage.role ~= "decode" then
    s.host.leg.collect(s, stage.leg)
  end
end

---@return perigee.Stage? laggard the first that is still open
---@private
function Attempt:look_for_failure()
  local s, laggard = self.s, nil
  for _, stage in ipairs(self.stages) do
    local over, status, failed, _, seems_hung = s.host.leg.poll(s, stage.leg)
    if failed or status and status ~= 200 then
      self.failed = stage
    elseif seems_hung then
      self:leave_if_possible(stage)
    end
    if self.failed then
      return nil
    end
    laggard = laggard or not over and stage or nil
  end
  return laggard
end

-- Waits until the condition holds, a stage fails or time is up.
---@param condition fun(): boolean?
---@return boolean held
function Attempt:await(condition)
  local s = self.s
  while true do
    local laggard = self:look_for_failure()
    if self.failed or self.is_needless and self.is_needless() then
      return false
    elseif condition() or not laggard then
      return true
    end
    local left = self.deadline - s.host.now()
    if left <= 0 then
      local cause = "the %s engine did not hand over in time (--%s)"
      self:reject(laggard, cause:format(laggard.role, (self.limit:gsub("_", "-"))), "timeout")
      return false
    end
    s.host.exchange.wait(s, left)
  end
end

-- Waits for the whole reply to `ask`.
---@param stage perigee.Stage?
---@return string? reply a JSON object
function Attempt:reply_of(stage)
  local function is_over()
    return self:is_over(assert(stage))
  end
  if not (stage and self:await(is_over)) then
    return nil
  end
  local reply = json.validate(self.s.host.leg.body(self.s, stage.leg))
  if not reply or reply:sub(1, 1) ~= "{" then
    return self:reject(stage, ("the %s engine's reply is not a JSON object"):format(stage.role))
  end
  return reply
end

---@param decode perigee.Stage
---@return boolean
function Attempt:is_answering(decode)
  -- A stream that has broken is resumed from what it had.
  local _, status, failed, is_events = self.s.host.leg.poll(self.s, decode.leg)
  return status == 200 and (is_events or not failed) and core_split.has_output(self.s, decode.leg)
end

-- For stages that run at once: waits until the decode no longer depends on the prefill.
---@param prefill perigee.Stage?
---@param decode perigee.Stage?
---@return perigee.Stage? decode
function Attempt:join(prefill, decode)
  if not (prefill and decode) then
    return nil
  end
  local s = self.s
  local is_through = self:await(function()
    return self:is_over(prefill) or self:is_over(decode) or self:is_answering(decode)
  end)
  local until_then = s.host.now() + (s.stream and STREAM_GRACE_SECONDS or GRACE_SECONDS)
  while self:is_answering(decode) and not self:is_over(prefill) and s.host.now() < until_then do
    s.host.exchange.wait(s, until_then - s.host.now())
  end
  if self:is_answering(decode) then
    self.failed = nil
  elseif not is_through then
    return nil
  else
    -- If the prefill is open, the decode has refused or failed, and would be awaited in vain.
    s.host.leg.cancel(s, prefill.leg)
  end
  return decode
end

-- Makes a stage that was asked for a whole reply the answer to a stream.
---@param stage perigee.Stage
---@param events string
function Attempt:answer_as_stream(stage, events)
  local s, leg = self.s, stage.leg
  local outer = edits.open(s)
  additions.add(s, stage.member.profile)
  additions.keep(s, leg)
  edits.close(s, outer)
  s.host.leg.set_body(s, leg, events)
  s.host.leg.set_header(s, leg, "content-type", "text/event-stream")
  core_split.as_events(s, leg)
end

-- Cancels the legs.
---@return perigee.Stage? failed the one that is left, to say what went wrong
function Attempt:give_up()
  for _, stage in ipairs(self.stages) do
    if stage ~= self.failed then
      self.s.host.leg.cancel(self.s, stage.leg)
    end
  end
  return self.failed
end

return Attempt
