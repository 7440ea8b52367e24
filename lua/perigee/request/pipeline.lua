-- The life of a proxied request: on_request, routing, the relay, recovery, and on_finish.
local answer = require("perigee.exchange.answer")
local closers = require("perigee.exchange.closers")
local delivery = require("perigee.request.delivery")
local dispatch = require("perigee.dispatch")
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local hooks = require("perigee.exchange.hooks")
local naming = require("perigee.exchange.naming")
local prompt = require("perigee.prompt")
local recording = require("perigee.export.recording")
local recovery = require("perigee.request.recovery")
local req = require("perigee.request.req")
local request_metrics = require("perigee.metrics.requests")
local result = require("perigee.exchange.result")
local retries = require("perigee.request.retries")
local rival = require("perigee.request.rival")
local routing = require("perigee.dispatch.routing")
local stage_metrics = require("perigee.split.metrics")
local split = require("perigee.split")
local timeline = require("perigee.exchange.timeline")
local tokenizer = require("perigee.prompt.tokenizer")
local trace = require("perigee.exchange.trace")

local M = {}

-- These bound scripts that always ask for another go.
local MAX_REROUTES = 8
local MAX_EVICTIONS = 8
local NONE = {}

-- A policy's on_request may change the model, and with it the policy.
---@param s perigee.State
local function settle_policy(s)
  repeat
    s.policy = routing.policy_for(s)
  until not (s.policy and hooks.adopt(s, s.policy)) or s.answered
end

-- Once every `on_request` has had its say, the policy's too.
---@param s perigee.State
local function before_route(s)
  for _, script in ipairs(s.chain.before_route) do
    if not s.answered then
      hooks.on_request(s, script, "before_route")
    end
    if not s.answered then
      settle_policy(s)
    end
  end
end

-- Whether a script wants the request routed again.
---@param s perigee.State
---@param failure perigee.Failure
---@return boolean
local function offer_to_scripts(s, failure)
  for _, script in ipairs(s.chain.on_unavailable or {}) do
    local model = s.model
    local _, again = hooks.call(s, script, "on_unavailable", failure.code)
    if s.answered then
      break
    elseif again == true then
      s.failed, s.retries = s.model ~= model and s.failed or nil, s.retries and 0
      return true
    end
  end
  return false
end

-- Whether the client has had more than a stream's head, which any engine's stream can follow.
---@param s perigee.State
---@return boolean
local function has_begun(s)
  local committed, _, _, is_empty = s.host.exchange.progress(s)
  if not committed or s.sends_events and not s.has_ledger and is_empty then
    return false
  end
  return not (s.sends_events and s.has_ledger) or s.host.ledger.sent(s) > 0
end

-- An engine has evicted the request, which is no failure. Starting again is exact, so that comes
-- first. But under lasting pressure it would never end, so then the scripts may go on from there.
---@param s perigee.State
---@param broken perigee.Break
---@return boolean goes_again
local function after_eviction(s, broken)
  s.evictions, s.retries = (s.evictions or 0) + 1, s.retries or 0
  if s.evictions > 1 and not s.stream and not recovery.complete(s, broken) then
    return false
  elseif s.evictions > MAX_EVICTIONS then
    answer.fail(s, failures.evicted)
    return false
  end
  return true
end

-- No further backend will be tried. An engine's own answer is better than one of ours.
---@param s perigee.State
---@param broken perigee.Break?
---@param busy? perigee.Break
---@return perigee.Failure?
local function give_up(s, broken, busy)
  if busy and not s.host.exchange.progress(s) then
    broken = delivery.deliver(s, busy.leg, busy.member, NONE)
  end
  if broken and broken.reason == "unreachable" and not s.host.exchange.progress(s) then
    return failures.leg_failed(broken.reason, broken.cause)
  end
  return broken and recovery.fail(s, broken)
end

-- Tries backends until one answers. Returns what stood in the way, if that is still open.
---@param s perigee.State
---@param may_wait boolean for a backend to have room
---@return perigee.Failure?
local function forward(s, may_wait)
  local place = s.splits and split.place or dispatch.place
  local broken, busy
  repeat
    local leg, chosen = place(s, may_wait or broken ~= nil or "for_holds")
    if not leg and broken and chosen then
      break
    elseif not leg then
      return chosen --[[@as perigee.Failure?]]
    end

    ---@cast chosen perigee.Member
    s.leg, s.member = leg, chosen
    broken = delivery.deliver(s, leg, chosen, delivery.ATTEMPT)
    broken = broken and rival.settle(s, broken)
    if not broken then
      return nil
    elseif broken.reason == "evacuate" or has_begun(s) then
      recovery.resume(s, broken)
      return nil
    elseif broken.reason == "recomputed" then
      if not after_eviction(s, broken) then
        return nil
      end
    else
      s.attempt, busy = s.attempt + 1, broken.reason == "busy" and broken or busy
    end
  until broken.reason ~= "recomputed" and not retries.allow(s, broken.reason)
  return give_up(s, broken, busy)
end

---@param s perigee.State
local function route_and_relay(s)
  local failure
  for reroutes = 0, MAX_REROUTES do
    settle_policy(s)
    if s.chain.before_route and reroutes == 0 then
      before_route(s)
    end
    if s.home then
      routing.pin_to_home(s)
    end
    if s.answered then
      return
    elseif s.is_precise then
      tokenizer.prepare(s)
    end
    -- Scripts hear of a full pool before the request waits, so that they can spill it over.
    failure = forward(s, not s.chain.on_unavailable)
    local again = failure and offer_to_scripts(s, failure)
    if failure == failures.full and not again and not s.answered then
      failure = forward(s, true)
      again = failure and offer_to_scripts(s, failure)
    end
    if not again then
      break
    end
  end
  if failure and not s.answered then
    answer.fail(s, failure)
  end
end

-- Ends a stream that a script has left open, but never as if a broken one were whole.
---@param s perigee.State
local function close_answer(s)
  if s.broken and not select(2, s.host.exchange.progress(s)) then
    recovery.resume(s, s.broken)
  end
  s.host.exchange.write(s, "", true)
end

-- The metrics do not wait for `on_finish`. The timeline does, for its notes.
---@param s perigee.State
local function finish(s)
  local record, leg = s.host.record, s.leg
  if s.closers then
    closers.run(s)
  end
  local outcome = record.conclude(s, leg, s.outcome)
  if not outcome then
    local usage = result.of(s).usage
    outcome = record.conclude(s, leg, s.outcome, usage.prompt_tokens, usage.completion_tokens)
  end
  request_metrics.count_end(s.original_model, outcome --[[@as perigee.Outcome]])
  if s.counts_stages then
    stage_metrics.count_end(s, outcome --[[@as perigee.Outcome]])
  end

  if s.recorder and leg then
    recording.add(s, s.recorder)
  end
  local scripts = s.req and s.chain.on_finish
  if scripts then
    s.finished = true
    timeline.draft(s)
    for _, script in ipairs(scripts) do
      hooks.call(s, script, "on_finish", result.of(s))
    end
    closers.run(s) -- they may have started legs
  end
  if s.has_timeline then
    timeline.publish(s)
  end
  prompt.forget_match()
end

-- Runs in place of the rest of `serve` when the client left, time is up, or `serve` raised.
---@param s perigee.State
---@param why perigee.Abandonment
function M.abandon(s, why)
  s.script, s.phase, s.waited, s.role = nil, nil, nil, "both"
  timeline.cut_wait(s)
  closers.run(s)
  if s.leg and not s.answered then
    s.sends_events = select(4, s.host.leg.poll(s, s.leg)) -- C may have begun the answer alone
  end
  if why == "client_left" then
    s.outcome = "client_left"
  else
    answer.fail(s, failures[why])
  end
  if s.req and not s.finished then
    edits.close(s, 0)
    finish(s)
  end
end

-- Reads the body, and gives the state its `req`.
---@param s perigee.State
---@return perigee.Failure?
function M.admit(s)
  local refusal = s.dialect.admit(s)
  if not refusal then
    s.req = req.new(s)
  end
  return refusal
end

---@param s perigee.State
function M.serve(s)
  if s.is_traced then
    trace.begin(s)
  end
  local refusal = M.admit(s)
  if fleet.current.aliases and not refusal then
    naming.resolve_alias(s, fleet.current.aliases)
  end
  if s.counts_stages then
    stage_metrics.count_arrival(s, not refusal)
  end
  if refusal then
    answer.fail(s, refusal)
    return finish(s)
  end
  request_metrics.count_arrival(s.model)
  local version = s.version
  local may_split = s.has_protocol or fleet.current.has_encoders and not version.services.host
  refusal = s.query and naming.pin(s) or may_split and split.admit(s) or nil
  if refusal then
    answer.fail(s, refusal)
    return finish(s)
  end
  if version.trials_left > 0 then
    version.trials_left, s.on_trial = version.trials_left - 1, true
    version.report_trial("began")
  end

  local plugins = s.chain.on_request or NONE
  for i = 1, #plugins do
    hooks.on_request(s, plugins[i])
    if s.answered then
      break
    end
  end
  if not s.answered then
    route_and_relay(s)
  end
  if s.answered then
    close_answer(s)
  end
  finish(s)
end

return M
