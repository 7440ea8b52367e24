-- One try at a request in stages: its legs, and the waiting for them. A method that returns nil has
-- noted why, and the protocol has only to return.
local Stage = require("perigee.split.stage")
local additions = require("perigee.dispatch.additions")
local choice = require("perigee.split.choice")
local core_split = require("perigee.core.split")
local dispatch = require("perigee.dispatch")
local edits = require("perigee.exchange.edits")

-- For a prefill's reply, which has the cached tokens, once the decode no longer needs the prefill.
-- The reply is due by then, but may lose the race. A stream's first token is waiting meanwhile.
-- So it waits only if its client is to get the usage.
local GRACE_SECONDS, STREAM_GRACE_SECONDS = 1, 0.25
local INCLUDE_USAGE = { "stream_options", "include_usage" }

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
---@field prefill perigee.Stage|false
---@field embeddings? string the encoders' hand-off, as JSON
---@field refusal? perigee.Failure|false why a stage could not start
---@field failed? perigee.Stage
---@field is_needless? fun(): boolean another leg has answered meanwhile
---@field private stages perigee.Stage[]
---@field private may_wait boolean|"for_holds"
---@field private deadline number|false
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
    deadline = false,
    prefill = false,
    refusal = false,
    limit = is_first_token and "first_token_timeout" or "handoff_timeout",
  }, Attempt)
end

---@param refusal perigee.Failure?
---@return nil
function Attempt:refuse(refusal)
  self.refusal = refusal
end

-- Routes the stage and starts its leg.
---@param stage perigee.Stage
---@return perigee.Stage?
---@private
function Attempt:place(stage)
  local s, pool, role = self.s, self.pool, stage.role
  local pinned, outer_role, was_exact = s.pinned, s.role, s.is_role_exact
  s.role, s.is_role_exact = role, pool.by_role[role] ~= nil
  s.pinned = pinned and choice.pin_applies(pool, pinned, role) and pinned or nil
  local leg, member = dispatch.place(s, self.may_wait, stage)
  s.pinned, s.role, s.is_role_exact = pinned, outer_role, was_exact
  if not leg then
    return self:refuse(member --[[@as perigee.Failure?]])
  end

  ---@cast member perigee.Member
  stage.leg, stage.member = leg, member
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

-- A stage whose answer is the client's.
---@param role string
---@param request? perigee.StageRequest
---@return perigee.Stage?
function Attempt:start(role, request)
  return self:place(Stage.new(self, role, request, false))
end

-- A stage whose reply is for the router.
---@param role "encode"|"prefill"
---@param request perigee.StageRequest
---@return perigee.Stage?
function Attempt:ask(role, request)
  local stage = self:place(Stage.new(self, role, request, true))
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

-- Whether a stage that waits in the queue would do so in vain.
---@return boolean
function Attempt:is_futile()
  self:look_for_failure()
  return self.failed ~= nil or self.deadline and self.s.host.now() >= self.deadline
end

-- Waits until the condition holds, every stage is over, one fails or time is up.
---@param condition? fun(attempt: perigee.Attempt, ...): boolean?
---@param ... any for the condition
---@return boolean is_well
function Attempt:await(condition, ...)
  local s = self.s
  while true do
    local laggard = self:look_for_failure()
    if self.failed or self.is_needless and self.is_needless() then
      return false
    elseif not laggard or condition and condition(self, ...) then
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

-- Waits for the replies to `ask`, and reads members of that stage's.
---@param stage perigee.Stage?
---@param ... string two at most
---@return boolean? is_there
---@return string? first as JSON
---@return string? second
function Attempt:read(stage, ...)
  if not (stage and self:await()) then
    return nil
  end
  local is_object, first, second = core_split.pick_reply(self.s, stage.leg, ...)
  if not is_object then
    return self:reject(stage, ("the %s engine's reply is not a JSON object"):format(stage.role))
  end
  return true, first, second
end

---@param decode perigee.Stage
---@return boolean
function Attempt:is_answering(decode)
  -- A stream that has broken is resumed from what it had.
  local _, status, failed, is_events = self.s.host.leg.poll(self.s, decode.leg)
  return status == 200 and (is_events or not failed) and core_split.has_output(self.s, decode.leg)
end

---@param attempt perigee.Attempt
---@param prefill perigee.Stage
---@param decode perigee.Stage
---@return boolean
local function is_independent(attempt, prefill, decode)
  return attempt:is_over(prefill) or attempt:is_over(decode) or attempt:is_answering(decode)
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
  local is_through = self:await(is_independent, prefill, decode)
  local grace = not s.stream and GRACE_SECONDS
    or s.host.request.get_raw(s, INCLUDE_USAGE) == "true" and STREAM_GRACE_SECONDS
    or 0
  local until_then = s.host.now() + grace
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
