-- Chooses the backend for one leg: the pool, the plugins' filters, then the policy.
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local health = require("perigee.fleet.health")
local hooks = require("perigee.exchange.hooks")
local members = require("perigee.fleet.member")
local shortlist = require("perigee.dispatch.shortlist")
local slow_start = require("perigee.fleet.slow_start")
local split_options = require("perigee.options.split")

local M = {}

-- The metatable of what `req:hold` returns.
M.Hold = {}

-- The worst state of health in each kind of offer.
local HEALTHY, LAST_RESORT = health.WARMING, health.LAST_RESORT

---@type table<string, perigee.Offer> to backends of exactly that role
local USUAL_OFFERS = {}
for _, role in ipairs(split_options.ROLES) do
  USUAL_OFFERS[role] = { role = role, is_exact = true, fallback = false, worst = HEALTHY }
end

---@param value any
---@return string
local function describe(value)
  local member = members.of[value]
  if member then
    return ("%s, which was not offered"):format(member.url)
  elseif type(value) == "string" or type(value) == "number" then
    return ("the %s %s"):format(type(value), tostring(value):sub(1, 80))
  end
  return (value == nil or type(value) == "boolean") and tostring(value) or "a " .. type(value)
end

---@param pool perigee.Pool
---@param offer perigee.Offer
---@param view any
---@return perigee.Member?
local function offered_member(pool, offer, view)
  local member = members.of[view]
  return member and member.model == pool.model and fleet.is_offered(offer, member) and member or nil
end

---@param pool perigee.Pool
---@param offer perigee.Offer
---@param kept any a filter's result
---@return table<perigee.Member, true>? allowed
---@return string? problem
local function read_filtered(pool, offer, kept)
  if type(kept) ~= "table" or members.of[kept] then
    return nil,
      "must return a list of backends, not " .. (members.of[kept] and "one" or describe(kept))
  end
  local allowed = {}
  for _, view in next, kept do
    local member = offered_member(pool, offer, view)
    if not member then
      return nil, "returned a list with " .. describe(view)
    end
    allowed[member] = true
  end
  return allowed
end

-- Narrows `offer` to what the filters allow.
---@param s perigee.State
---@param pool perigee.Pool
---@param offer perigee.Offer
---@return perigee.Backend[] candidates
---@return boolean some_full
local function filter(s, pool, offer)
  local views, some_full = fleet.candidates(pool, offer)
  for _, plugin in ipairs(s.chain.filter or {}) do
    if #views == 0 or s.answered then
      break
    end
    local ok, kept = hooks.call(s, plugin, "filter", views)
    if ok then
      -- One that returns nothing may have taken backends out of the list that it was given.
      local allowed, problem = read_filtered(pool, offer, kept == nil and views or kept)
      offer.allowed = allowed or offer.allowed
      if problem then
        hooks.blame(s, plugin, "filter", problem)
      end
    end
    local filled
    views, filled = fleet.candidates(pool, offer)
    some_full = some_full or filled
  end
  return views, some_full
end

---@param s perigee.State
---@param pool perigee.Pool
---@param fallback boolean
---@param worst integer
---@return perigee.Offer
---@return perigee.Backend[] candidates
---@return boolean some_full
local function make_offer(s, pool, fallback, worst)
  local is_narrowed = s.failed or s.pinned or s.accept or s.chain.filter
  local is_exact = s.role == "both" or s.is_role_exact
  if is_exact and not (is_narrowed or fallback or worst ~= HEALTHY) then
    local usual = USUAL_OFFERS[s.role]
    if #pool.members > shortlist.MAX_WHOLE_POOL then
      return usual, shortlist.candidates(s, pool, usual, M.policy_for(s))
    end
    return usual, fleet.candidates(pool, usual)
  end
  local offer = { role = s.role, fallback = fallback, worst = worst, failed = s.failed }
  offer.is_exact = is_exact
  if s.pinned or s.accept then
    offer.allowed = {}
    for _, member in ipairs(pool.members) do
      local is_allowed = (s.pinned or member.url) == member.url
        and (not s.accept or s.accept(member.view))
      offer.allowed[member] = is_allowed and true or nil
    end
  end
  return offer, filter(s, pool, offer)
end

-- The `fallback_only` backends are offered when the others leave none.
---@param s perigee.State
---@param pool perigee.Pool
---@param worst integer
---@return perigee.Offer
---@return perigee.Backend[] candidates
---@return boolean some_full
local function offer_either(s, pool, worst)
  local offer, views, some_full = make_offer(s, pool, false, worst)
  if #views == 0 and pool.has_fallback and not s.answered then
    local fallback_full
    offer, views, fallback_full = make_offer(s, pool, true, worst)
    some_full = some_full or fallback_full
  end
  return offer, views, some_full
end

---@param pool perigee.Pool
---@return boolean
local function has_last_resort(pool)
  for _, member in ipairs(pool.members) do
    if member.load[2] > HEALTHY and member.load[2] <= LAST_RESORT then
      return true
    end
  end
  return false
end

-- Serves when a policy cannot. Ties are broken at random.
---@param pool perigee.Pool
---@param offer perigee.Offer
---@return perigee.Member?
local function least_loaded(pool, offer)
  local best, lowest, ties = nil, math.huge, 0
  for _, view in ipairs((fleet.candidates(pool, offer))) do
    local member = members.of[view]
    local load = (view.inflight + 1) / member.weight
    if load <= lowest then
      ties = load < lowest and 1 or ties + 1
      lowest = load
      best = math.random(ties) == 1 and member or best
    end
  end
  return best
end

-- The policy for the request as it is now. A policy never routes its own subrequest.
---@param s perigee.State
---@return perigee.LoadedScript?
function M.policy_for(s)
  local version = s.version
  local policy = s.chosen_policy or version.model_policies[s.model] or version.default_policy
  return not (s.callers and s.callers[policy.name]) and policy or nil
end

-- Once the model is settled, since a backend that does not serve that cannot be returned to. A pin
-- of a script's own stays.
---@param s perigee.State
function M.pin_to_home(s)
  local pool, is_there = fleet.current.pools[s.model], false
  for _, member in ipairs(pool and pool.members or {}) do
    is_there = is_there or member.url == s.home
  end
  if (s.pinned or s.home) == s.home then
    s.pinned = is_there and s.home or nil
  end
end

---@param status any
---@return boolean
local function is_error_status(status)
  return status == nil
    or type(status) == "number" and status >= 400 and status < 600 and status % 1 == 0
end

-- The script may have written on what `req:hold` gave it.
---@param value any
---@return boolean
local function is_hold(value)
  return getmetatable(value) == M.Hold
    and type(value.rank) == "number"
    and type(value.max_wait or 0) == "number"
    and type(value.recheck or 0) == "number"
end

-- Call within an edit scope, which then holds the edits of the filters and the policy. Without
-- `may_hold`, a policy that wants to wait is overruled.
---@param s perigee.State
---@param may_hold boolean
---@return perigee.Member? member
---@return perigee.Failure|perigee.Hold|nil otherwise nil if a script has answered
function M.choose(s, may_hold)
  local was_answered, pool = s.answered, fleet.current.pools[s.model]
  if not pool then
    local first_seen = fleet.current.first_seen
    local is_unknown = next(first_seen) and not first_seen[s.model]
    return nil, is_unknown and failures.unknown_model(s.model) or failures.no_backend(s.model)
  end

  -- A leg in the middle of an answer is routed too, so only a new answer stops the routing.
  if was_answered then
    s.answered = nil
  end
  local offer, views, some_full = offer_either(s, pool, HEALTHY)
  if #views == 0 and not (some_full or s.answered or s.is_moving) and has_last_resort(pool) then
    offer, views, some_full = offer_either(s, pool, LAST_RESORT)
  end
  local member, otherwise
  if #views == 0 then
    otherwise = some_full and failures.full or failures.no_backend(pool.model)
  elseif not s.answered then
    local shadow = s.version.shadow
    local its_choice = shadow and shadow:decide(s, views)
    member, otherwise = M.ask_policy(s, pool, offer, views, may_hold)
    if shadow and its_choice then
      shadow:compare(s, its_choice, member, otherwise)
    end
  end
  if s.answered then
    return nil
  elseif was_answered then
    s.answered = was_answered
  end
  return member, otherwise
end

---@param offer perigee.Offer
---@param worst integer
---@return perigee.Offer # in which no backend may decline
local function amended(offer, worst)
  return {
    role = offer.role,
    is_exact = offer.is_exact,
    fallback = offer.fallback,
    failed = offer.failed,
    allowed = offer.allowed,
    worst = worst,
    is_final = true,
  }
end

-- The offer without its warming backends, if the chosen one of them declines the request.
---@param pool perigee.Pool
---@param offer perigee.Offer
---@param member perigee.Member
---@return perigee.Offer? narrower
---@return perigee.Backend[]? candidates
local function after_slow_start(pool, offer, member)
  if offer.worst ~= HEALTHY or offer.is_final or member.load[2] ~= health.WARMING then
    return nil
  end
  local narrower = amended(offer, 0)
  local others = fleet.candidates(pool, narrower)
  if slow_start.declines(member, others) then
    return narrower, others
  end
end

-- A slow start never makes a request wait or fail, so the policy's first choice may yet stand.
---@param s perigee.State
---@param pool perigee.Pool
---@param offer perigee.Offer
---@param narrower perigee.Offer
---@param others perigee.Backend[]
---@param may_hold boolean
---@return perigee.Member? member
---@return perigee.Failure|perigee.Hold|nil otherwise
local function ask_again(s, pool, offer, narrower, others, may_hold)
  local member = M.ask_policy(s, pool, narrower, others, may_hold)
  if member or s.answered then
    return member
  end
  local final = amended(offer, HEALTHY)
  local views = fleet.candidates(pool, final)
  if #views == 0 then
    return nil, failures.full
  end
  return M.ask_policy(s, pool, final, views, may_hold)
end

---@param s perigee.State
---@param pool perigee.Pool
---@param offer perigee.Offer
---@param views perigee.Backend[]
---@param may_hold boolean
---@return perigee.Member? member
---@return perigee.Failure|perigee.Hold|nil otherwise
---@package
function M.ask_policy(s, pool, offer, views, may_hold)
  local policy = not s.pinned and M.policy_for(s)
  if policy then
    local outer = edits.open(s)
    local ok, choice, reason, status = hooks.call(s, policy, "route", views)
    if not may_hold and is_hold(choice) then
      choice = choice.otherwise or choice
    end
    local member = ok and offered_member(pool, offer, choice)
    if member and member.load[2] == 0 then
      return member
    end
    local narrower, others
    if member and member.load[2] <= offer.worst then
      narrower, others = after_slow_start(pool, offer, member)
      if not narrower then
        return member
      end
    end
    edits.close(s, outer)
    if narrower and others and not s.answered then
      return ask_again(s, pool, offer, narrower, others, may_hold)
    elseif is_hold(choice) then
      if may_hold then
        return nil, choice
      end
    elseif ok and choice == nil and type(reason) == "string" and is_error_status(status) then
      return nil, failures.refused(reason, status)
    elseif ok and not member and not s.answered then -- a backend may have just gone down
      local wrong = type(reason) == "string" and choice == nil and "the status " .. describe(status)
      local problem = "returned %s; expected one of `backends`, req:hold{} or nil, reason[, status]"
      hooks.blame(s, policy, "route", problem:format(wrong or describe(choice)))
    end
  end
  local member = least_loaded(pool, offer)
  return member, not member and failures.full or nil
end

return M
