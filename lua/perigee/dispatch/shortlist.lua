-- The few backends of a large pool that are worth a policy's look: those with the longest prefixes
-- of the prompt, and as many others in turn. Looking at a thousand takes some 300 µs.
local ffi = require("ffi")
local fleet = require("perigee.fleet")
local hooks = require("perigee.exchange.hooks")
local members = require("perigee.fleet.member")
local new_table = require("table.new")
local prompt = require("perigee.prompt")
local system = require("perigee.core.system")

local HALF = 8

local M = { MAX_WHOLE_POOL = 64 }

-- A prime, so that its steps reach every member of a pool that is not a multiple of it. Neighbours
-- by URL are often alike, and are better not sampled together.
local STRIDE = 1000003

local draws = 0
-- The leading holders so far, from the longest match down, by their places in the pool.
local places, lengths = ffi.new("int32_t[?]", HALF), ffi.new("uint32_t[?]", HALF)

---@param pool perigee.Pool
---@return integer[] # by the members' places, from 0; a member's own table is too slow to reach
local function slots_of(pool)
  if not pool.slots then
    pool.slots = ffi.new("int32_t[?]", #pool.members)
    for i, member in ipairs(pool.members) do
      pool.slots[i - 1] = member.slot
    end
  end
  return pool.slots
end

---@param member perigee.Member
---@param offer perigee.Offer
---@return boolean
local function has_room(member, offer)
  local load = member.load
  return load[2] <= offer.worst
    and fleet.is_offered(offer, member)
    and load[0] + load[1] < (member.capacity or math.huge)
end

---@param found integer
---@param place integer
---@param length integer
---@return integer found
local function rank(found, place, length)
  local at = math.min(found, HALF - 1)
  while at > 0 and lengths[at - 1] < length do
    places[at], lengths[at], at = places[at - 1], lengths[at - 1], at - 1
  end
  places[at], lengths[at] = place, length
  return math.min(found + 1, HALF)
end

-- Fills `places`. Equals take turns, since the search begins where the sample ended.
---@param pool perigee.Pool
---@param matched integer[]
---@param least integer blocks that a holder must exceed
---@return integer found
local function find_holders(pool, matched, least)
  local slots, count, found = slots_of(pool), #pool.members, 0
  for lap = 0, 1 do
    for place = lap == 0 and pool.turn or 0, (lap == 0 and count or pool.turn) - 1 do
      local length = matched[slots[place]]
      if length > least then
        found = rank(found, place, length)
        least = found == HALF and lengths[HALF - 1] or least
      end
    end
  end
  return found
end

---@param s perigee.State
---@param pool perigee.Pool
---@param offer perigee.Offer
---@return perigee.Backend[]? # nil if too few have room to choose among
local function draw(s, pool, offer)
  local all, matched, now = pool.members, prompt.matched_blocks(s), system.monotonic()
  local views, count, least = new_table(2 * HALF, 0), 0, math.huge
  -- Or a policy that takes equals by position would only ever come to some of the pool.
  local shift = math.random(HALF)
  draws = draws + 1
  for _ = 1, #all do
    pool.turn = ((pool.turn or 0) + STRIDE) % #all
    local member = all[pool.turn + 1]
    if has_room(member, offer) then
      members.refresh(member, now)
      count, least = count + 1, math.min(least, matched[member.slot])
      views[(count + shift) % HALF + 1], member.drawn = member.view, draws
      if count == HALF then
        break
      end
    end
  end
  if count < HALF then
    return nil
  end
  for i = 0, find_holders(pool, matched, least) - 1 do
    local member = all[places[i] + 1]
    if member.drawn ~= draws and has_room(member, offer) then
      members.refresh(member, now)
      count = count + 1
      views[count] = member.view
    end
  end
  return views
end

-- As fleet.candidates, for a pool of over MAX_WHOLE_POOL.
---@param s perigee.State
---@param pool perigee.Pool
---@param offer perigee.Offer
---@param policy perigee.LoadedScript?
---@return perigee.Backend[] with_room
---@return boolean some_full
function M.candidates(s, pool, offer, policy)
  -- Fakes have no place in the prefix index.
  if policy and policy.shortlist and pool.members[1].slot then
    local _, is_enough = hooks.call(s, policy, "route", nil, policy.shortlist)
    local views = is_enough and draw(s, pool, offer)
    if views then
      return views, false
    end
  end
  return fleet.candidates(pool, offer)
end

return M
