-- Serves a request in stages: decides which it needs, runs them, and gives back the one leg that
-- the rest of the pipeline treats as any other. See docs/disaggregation.md.
local Attempt = require("perigee.split.attempt")
local answers = require("perigee.split.answers")
local choice = require("perigee.split.choice")
local dispatch = require("perigee.dispatch")
local edits = require("perigee.exchange.edits")
local encode = require("perigee.split.encode")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local handoff = require("perigee.split.handoff")
local health = require("perigee.fleet.health")

local M = {}

-- One way to hand a prompt's cache from a prefill engine to a decode engine.
---@class perigee.Protocol
---@field run fun(attempt: perigee.Attempt): perigee.Stage? the stage that has the answer
---@field takes_batches? boolean several prompts or choices in one request
---@field takes_prompts? boolean several prompts, with one choice for each
---@field decodes_alone? boolean a decode engine serves a request that has no hand-off
---@field error_types? table<string, string> by the role that has failed

---@type table<string, perigee.Protocol>
local protocols = setmetatable({}, {
  __index = function(loaded, name)
    loaded[name] = require("perigee.split.protocols." .. name)
    return loaded[name]
  end,
})

-- Before any script sees the request, so that one can still add hand-off members of its own.
---@param s perigee.State
---@return perigee.Failure?
function M.admit(s)
  s.splits = true
  return handoff.remove_from_request(s)
end

-- The stages share one body, so a script's `prepare` runs once, before any of them is routed.
---@param s perigee.State
---@param pool perigee.Pool
---@param plan perigee.LegPlan
---@return perigee.Failure?
local function prepare_once(s, pool, plan)
  local member = choice.likely_decoder(s, pool)
  if not member then
    return failures.no_backend(s.model)
  end
  local is_ready, reason = plan.prepare(s.req, member.view)
  return is_ready == false and failures.given_up(reason) or nil
end

---@param attempt perigee.Attempt
---@param protocol perigee.Protocol?
---@return perigee.Stage?
local function run(attempt, protocol)
  local s, pool = attempt.s, attempt.pool
  local way, refusal = choice.way(s, pool, protocol)
  if not way then
    return attempt:refuse(refusal)
  end
  local may_encode = pool.by_role.encode
    and s.split_wish ~= false
    and (way == "split" or choice.has(s, pool, way, health.LAST_RESORT))
  if may_encode and not encode.run(attempt) then
    return nil
  elseif way == "split" then
    return assert(protocol).run(attempt)
  end
  return attempt:start(way)
end

-- As `dispatch.place`. The leg is the stage that answers, or the one that has failed.
---@param s perigee.State
---@param may_wait boolean|"for_holds"
---@param plan? perigee.LegPlan
---@param is_needless? fun(): boolean gives up a hand-off that is under way
---@return integer? leg
---@return perigee.Member|perigee.Failure|nil
function M.place(s, may_wait, plan, is_needless)
  local pool, name = fleet.current.pools[s.model], s.version.settings.disaggregation
  if not pool then
    return dispatch.place(s, may_wait, plan)
  end
  local protocol, attempt = name and protocols[name], Attempt.new(s, pool, may_wait)
  local outer, stage = edits.open(s), nil
  attempt.is_needless = is_needless
  attempt.refusal = plan and plan.prepare and prepare_once(s, pool, plan)
  if not attempt.refusal then
    stage = run(attempt, protocol)
  end
  edits.close(s, outer)

  stage = stage or attempt:give_up()
  if not stage then
    return nil, attempt.refusal or nil
  end
  local prefill = stage.role == "decode" and attempt.prefill
  if s.dialect.generates[s.path] then
    answers.expect(s, stage.leg, prefill and prefill.leg or nil)
  end
  if protocol and protocol.error_types then
    s.error_type = protocol.error_types[stage.role]
  end
  return stage.leg, stage.member
end

return M
