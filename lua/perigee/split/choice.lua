-- Whether a request is split, or else which one role serves it whole.
local bodies = require("perigee.split.bodies")
local failures = require("perigee.exchange.failures")
local health = require("perigee.fleet.health")
local prompt = require("perigee.prompt")

local M = {}

local HEALTHY, LAST_RESORT = health.WARMING, health.LAST_RESORT
local NONE = {}

---@param s perigee.State
---@param member perigee.Member
---@param worst integer
---@return boolean
local function is_usable(s, member, worst)
  return member.load[2] <= worst
    and not (s.failed and s.failed[member.url])
    and not (member.fallback_only and member.role == "both")
    and (not s.accept or s.accept(member.view))
end

-- A model that has no decode backend decodes on those that can do both.
---@param pool perigee.Pool
---@param role string
---@return perigee.Member[]
local function members_for(pool, role)
  return pool.by_role[role] or role == "decode" and pool.by_role.both or NONE
end

---@param s perigee.State
---@param pool perigee.Pool
---@param role string
---@param worst? integer healthy, if nil
---@return boolean
function M.has(s, pool, role, worst)
  for _, member in ipairs(members_for(pool, role)) do
    if is_usable(s, member, worst or HEALTHY) then
      return true
    end
  end
  return false
end

local has = M.has

---@param s perigee.State
---@param pool perigee.Pool
---@param worst integer
---@return boolean
local function has_pair(s, pool, worst)
  return has(s, pool, "prefill", worst) and has(s, pool, "decode", worst)
end

-- Whether a request could do without a backend of that role which has been ejected.
---@param s perigee.State
---@param pool perigee.Pool
---@param role string
---@return boolean
function M.has_healthy_way(s, pool, role)
  return role == "encode" or has(s, pool, role) or has(s, pool, "both")
end

-- The least loaded of those that may come to generate the answer.
---@param s perigee.State
---@param pool perigee.Pool
---@return perigee.Member?
function M.likely_decoder(s, pool)
  local best, lowest = nil, math.huge
  for _, member in ipairs(pool.members) do
    local decodes = member.role == "decode" or member.role == "both"
    local load, state = member.load[0] + member.load[1], member.load[2]
    local rank = load + (state > HEALTHY and 2 ^ 40 or member.fallback_only and 2 ^ 32 or 0)
    if
      decodes
      and rank < lowest
      and state <= (s.is_moving and HEALTHY or LAST_RESORT)
      and not (s.failed and s.failed[member.url])
      and (not s.accept or s.accept(member.view))
    then
      best, lowest = member, rank
    end
  end
  return best
end

---@param pool perigee.Pool
---@param url string
---@return string? role
local function role_at(pool, url)
  for _, member in ipairs(pool.members) do
    if member.url == url then
      return member.role
    end
  end
end

-- A pin binds the stage that its backend serves, and leaves the others free.
---@param pool perigee.Pool
---@param url string
---@param role string
---@return boolean
function M.pin_applies(pool, url, role)
  local its_role = role_at(pool, url)
  return its_role == role or not its_role or its_role == "both" and role == "decode"
end

-- Whether a backend that can do both has room, and so little to read that a hand-off costs more.
---@param s perigee.State
---@param pool perigee.Pool
---@return boolean
local function is_light(s, pool)
  local least = s.version.settings.split_min_tokens
  for _, member in ipairs(pool.by_role.both or NONE) do
    if
      is_usable(s, member, HEALTHY)
      and member.load[0] + member.load[1] < (member.capacity or math.huge)
      and (prompt.tokens(s) < least or prompt.tokens(s) - prompt.cached_tokens(s, member) < least)
    then
      return true
    end
  end
  return false
end

-- For a request that the protocol cannot carry.
---@param s perigee.State
---@param pool perigee.Pool
---@param protocol perigee.Protocol
---@return string? role
---@return perigee.Failure?
local function whole_way(s, pool, protocol)
  local dialect = s.dialect
  local is_generation = dialect.generates[s.path] or dialect.answer and not dialect.is_uncached
  if s.pinned and not dialect.generates[s.path] then
    return role_at(pool, s.pinned) or "both"
  elseif has(s, pool, "both") then
    return "both"
  elseif not is_generation then
    return has(s, pool, "prefill", LAST_RESORT) and "prefill" or "both"
  elseif protocol.decodes_alone and has(s, pool, "decode", LAST_RESORT) then
    return "decode"
  elseif pool.by_role.both or protocol.decodes_alone then
    return "both" -- for its error, or as the last resort
  end
  return nil, failures.unsplittable
end

---@param s perigee.State
---@param pool perigee.Pool
---@param protocol perigee.Protocol?
---@return string? way "split", or a role
---@return perigee.Failure?
function M.way(s, pool, protocol)
  if not protocol or s.pinned and role_at(pool, s.pinned) == "both" then
    return "both"
  elseif
    not s.dialect.generates[s.path]
    or not protocol.takes_batches and bodies.is_batch(s, protocol.takes_prompts)
  then
    return whole_way(s, pool, protocol)
  elseif not has_pair(s, pool, HEALTHY) then
    local is_last_resort = not has(s, pool, "both") and has_pair(s, pool, LAST_RESORT)
    return is_last_resort and "split" or "both"
  elseif s.split_wish == false then
    return has(s, pool, "both") and "both" or "split"
  end
  local is_bound = s.split_wish or s.pinned and role_at(pool, s.pinned) ~= "encode"
  return not is_bound and is_light(s, pool) and "both" or "split"
end

return M
