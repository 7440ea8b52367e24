-- This thread's picture of the fleet: for each model, the pool of backends that serve it.
local members = require("perigee.fleet.member")
local new_table = require("table.new")
local system = require("perigee.core.system")

local M = {}

---@class perigee.Pool
---@field model string
---@field members perigee.Member[] sorted by URL
---@field by_role table<string, perigee.Member[]?>
---@field has_fallback boolean
---@field rings table<string, perigee.core.Ring>
---@field ring_count? integer
---@field slots? integer[] see perigee.dispatch.shortlist
---@field turn? integer likewise
---@field shadow? perigee.Pool its stand-in; see perigee.shadow.backends

-- What the control thread tells every thread.
---@class perigee.FleetDescription
---@field entries perigee.BackendEntry[]
---@field first_seen table<string, integer> when each model that was ever served appeared
---@field has_had_roles? boolean the stages' metrics are counted
---@field is_stale? boolean discovery has died
---@field failing? table<string, table<string, string>> each failed check, by URL and model
---@field aliases? table<string, string>
---@field dynamic_config? table for /health

---@class perigee.Fleet
---@field pools table<string, perigee.Pool>
---@field models string[] those with a backend now, in the order of the backends
---@field first_seen table<string, integer>
---@field is_stale? boolean
---@field entries perigee.BackendEntry[]
---@field aliases? table<string, string>
---@field dynamic_config? table
---@field has_encoders? boolean
---@field slots integer above that of every backend in the prefix index

---@param all perigee.Member[]
---@param first_seen table<string, integer>
---@return perigee.Fleet
function M.new(all, first_seen)
  local fleet = { pools = {}, models = {}, entries = {}, first_seen = first_seen, slots = 0 }
  for _, member in ipairs(all) do
    local model = member.model
    if not fleet.pools[model] then
      fleet.pools[model] =
        { model = model, members = {}, by_role = {}, has_fallback = false, rings = {} }
      table.insert(fleet.models, model)
    end
    local pool = fleet.pools[model]
    member.pool, fleet.slots = pool, math.max(fleet.slots, (member.slot or 0) + 1)
    pool.has_fallback = pool.has_fallback or member.fallback_only
    table.insert(pool.members, member)
    pool.by_role[member.role] = pool.by_role[member.role] or {}
    table.insert(pool.by_role[member.role], member)
    fleet.has_encoders = fleet.has_encoders or member.role == "encode"
  end
  for _, pool in pairs(fleet.pools) do
    table.sort(pool.members, function(a, b)
      return a.url < b.url
    end)
  end
  return fleet
end

M.current = M.new({}, {})

---@param description perigee.FleetDescription
---@param entry perigee.BackendEntry
---@return string[]
local function passing_models(description, entry)
  local failing, models = description.failing and description.failing[entry.url], {}
  for _, model in ipairs(entry.models or {}) do
    models[#models + 1] = not (failing and failing[model]) and model or nil
  end
  return models
end

-- A backend that stays keeps its table, so scripts can use it as a key.
---@param description perigee.FleetDescription
function M.install(description)
  local known, all = {}, {}
  for model, pool in pairs(M.current.pools) do
    for _, member in ipairs(pool.members) do
      known[member.url .. " " .. model] = member
    end
  end
  for _, entry in ipairs(description.entries) do
    for _, model in ipairs(passing_models(description, entry)) do
      local name = entry.url .. " " .. model
      local member = known[name]
      known[name] = nil
      if member then
        members.describe(member, entry)
      end
      all[#all + 1] = member or members.new(entry, model)
    end
  end
  for _, departed in pairs(known) do
    departed.meter:leave()
  end
  M.current = M.new(all, description.first_seen)
  M.current.is_stale = description.is_stale
  M.current.entries, M.current.aliases = description.entries, description.aliases
  M.current.dynamic_config = description.dynamic_config
end

-- Undoes what scripts have written on the backends' tables.
function M.wipe_views()
  for _, pool in pairs(M.current.pools) do
    for _, member in ipairs(pool.members) do
      members.describe(member, member.entry)
    end
  end
end

-- Which of a pool's backends may take one leg, if they have room.
---@class perigee.Offer
---@field role string
---@field is_exact? boolean those that can do both do not stand in for that role
---@field fallback boolean offers the `fallback_only` backends instead of the others
---@field worst integer the highest state of health that will do
---@field is_final? boolean a backend in its slow start may not decline
---@field failed? table<string, true> by URL
---@field allowed? table<perigee.Member, true>

-- Health is left out, as room is: either may change while a script decides.
---@param offer perigee.Offer
---@param member perigee.Member
---@return boolean
function M.is_offered(offer, member)
  local failed, allowed = offer.failed, offer.allowed
  return member.fallback_only == offer.fallback
    and (member.role == offer.role or member.role == "both" and not offer.is_exact)
    and not (failed and failed[member.url])
    and (not allowed or allowed[member] == true)
end

-- A new list, which the caller may give away, of the offered backends with fresh load.
---@param pool perigee.Pool
---@param offer perigee.Offer
---@return perigee.Backend[] with_room
---@return boolean some_full
function M.candidates(pool, offer)
  local all, is_offered, refresh = pool.members, M.is_offered, members.refresh
  local views, count, some_full, worst = new_table(#all, 0), 0, false, offer.worst
  local now = system.monotonic()
  for i = 1, #all do
    local member = all[i]
    if member.load[2] <= worst and is_offered(offer, member) then
      local inflight, capacity = refresh(member, now), member.capacity
      if capacity and inflight >= capacity then
        some_full = true
      else
        count = count + 1
        views[count] = member.view
      end
    end
  end
  return views, some_full
end

---@param model? string all models, if nil
---@return perigee.Backend[]
function M.backends(model)
  local views = {}
  for _, name in ipairs(model and { model } or M.current.models) do
    local pool = M.current.pools[name]
    for _, member in ipairs(pool and pool.members or {}) do
      members.refresh(member)
      views[#views + 1] = member.view
    end
  end
  return views
end

-- One of each backend's tables, which is enough for what does not depend on the model.
---@return table<string, perigee.Backend>
function M.backends_by_url()
  local by_url = {}
  for _, view in ipairs(M.backends()) do
    by_url[members.of[view].url] = view
  end
  return by_url
end

-- For a metric's label. A client must not make a value, so a backend has to have served the model.
---@param model string?
---@return string
function M.model_label(model)
  return M.current.first_seen[model] and model or "(unknown)"
end

return M
