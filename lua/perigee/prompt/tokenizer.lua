-- Has an engine tokenize a request's prompt, once, before it is routed.
local breakers = require("perigee.prompt.breaker")
local exact = require("perigee.core.exact")
local fleet = require("perigee.fleet")
local health = require("perigee.fleet.health")
local ids = require("perigee.prompt.ids")
local json = require("perigee.core.json")
local log = require("perigee.util.log")
local metrics = require("perigee.metrics.precise")
local prompt = require("perigee.prompt")
local question = require("perigee.prompt.question")

local M = {}

local MAX_TOKENS = 2 ^ 21
-- Then the fault is not one backend's, and a large pool's are not tried one by one.
local POOL_TOLERANCE = 2
-- The engine has found fault with the request.
local REFUSALS = { [400] = true, [413] = true, [422] = true }

-- The result of tokenizing one version of a prompt.
---@class perigee.Asked
---@field stamp integer
---@field count? integer
---@field reason? string

---@type table<perigee.Member|perigee.Pool, perigee.Breaker> this thread's
local breaker_of = setmetatable({}, { __mode = "k" })
---@type table<perigee.Pool, integer>
local last_asked = setmetatable({}, { __mode = "k" })

---@param key perigee.Member|perigee.Pool
---@param tolerance integer
---@return perigee.Breaker
local function breaker(key, tolerance)
  breaker_of[key] = breaker_of[key] or breakers.new(tolerance)
  return breaker_of[key]
end

-- In turn, of those whose events we get: without any, ids would be of little use.
---@param s perigee.State
---@param pool perigee.Pool
---@param now number
---@return perigee.Member? member
---@return string? reason
local function choose(s, pool, now)
  local members, reason = pool.members, "disconnected"
  local start = last_asked[pool] or math.random(#members)
  for step = 1, #members do
    local position = (start + step - 1) % #members + 1
    local member = members[position]
    if
      (s.pinned and s.pinned == member.url or not (s.pinned or member.fallback_only))
      and member.load[2] <= health.WARMING
      and exact.state(member.handle) ~= "disconnected"
    then
      if breaker(member, 0):allows(now) then
        last_asked[pool] = position
        return member
      end
      reason = "tokenizer_resting"
    end
  end
  return nil, reason
end

---@param problem integer|string
---@param member perigee.Member
---@return string reason
---@return string? fault the tokenizer's, if it is one
local function explain(problem, member)
  if problem == "no_room" then
    return "too_large"
  elseif problem == "timeout" then
    return "tokenize_timeout", "no answer in time (--tokenize-timeout)"
  elseif REFUSALS[problem] or (problem == 401 or problem == 403) and not member.key then
    return "tokenize_refused"
  elseif problem == "not_ids" then
    return "tokenize_failed", "the answer has no list of tokens"
  end
  return "tokenize_failed", type(problem) == "number" and "status " .. problem or tostring(problem)
end

---@param s perigee.State
---@param pool perigee.Pool
---@param members string of the body
---@return integer? count
---@return string? reason
local function ask(s, pool, members)
  local began, of_pool = s.host.now(), breaker(pool, POOL_TOLERANCE)
  local member, reason = choose(s, pool, began)
  if not (of_pool:allows(began) and member) then
    return nil, reason or "tokenizer_resting"
  end
  of_pool:begin(began)
  breaker(member, 0):begin(began)
  local model = member.upstream_model or s.model
  local body = '{"model":' .. json.encode(model) .. members .. "}"
  local key = member.key and "Bearer " .. member.key
    or s.host.request.header(s, "authorization")
    or s.fleet_key and "Bearer " .. s.fleet_key
    or nil
  local timeout = s.version.settings.tokenize_timeout
  local count, problem = s.host.tokens.ask(s, model, ids.salt(s), member.handle, body, key, timeout)
  local now, fault = s.host.now(), nil
  metrics.observe_tokenizing(now - began)
  if s.has_timeline then
    s.host.record.note(s, "tokenize_seconds", now - began)
  end
  if problem then
    reason, fault = explain(problem, member)
  end
  if fault then
    breaker(member, 0):fail(began, now)
    of_pool:fail(began, now)
    local message = "%s: cannot tokenize, so prompts are estimated for a while: %s"
    log.seldom("tokenize", "warning", message:format(member.url, fault))
  elseif count then
    breaker(member, 0):succeed()
    of_pool:succeed()
  end
  return count, reason
end

-- May wait. Does nothing if this version of the prompt has had its turn, or needs none.
---@param s perigee.State
function M.prepare(s)
  local estimate, pool = prompt.tokens(s), fleet.current.pools[s.model]
  if s.inexact ~= "edited" or not pool then
    return
  end
  local members = estimate <= MAX_TOKENS and question.members(s)
  if not members then
    s.inexact = members == false and "too_large" or "unsupported"
    return
  end
  local count, reason = ask(s, pool, members)
  s.asked, s.inexact = { stamp = ids.stamp(s, members), count = count, reason = reason }, reason
  if count then
    ids.attach(s, count)
    prompt.forget_match()
  end
end

return M
