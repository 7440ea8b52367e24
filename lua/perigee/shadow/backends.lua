-- Stand-ins for the backends, which read the real ones and keep what a shadow policy writes. They
-- have members and pools of their own, so that rings and `req` take them as they do the real ones.
local clear = require("table.clear")
local fleet = require("perigee.fleet")
local members = require("perigee.fleet.member")
local stores = require("perigee.shadow.stores")

local M = {}

---@param member perigee.Member
---@return table # what a stand-in has in place of the real one's
local function new_overrides(member)
  local store = stores.overlay(member.url .. " ", function(name)
    return member.view.state[name]
  end)
  local state = setmetatable({}, {
    __index = function(_, name)
      return store.get(name)
    end,
    __newindex = function(_, name, value)
      members.check_state(name, value)
      store.set(name, value)
    end,
    __metatable = "backend.state",
  })
  local function incr(_, name, by)
    members.check_state(name, by)
    return store.incr(name, by)
  end
  return setmetatable({ state = state, incr = incr }, { __index = member.view })
end

---@param member perigee.Member
---@return perigee.Member
local function new_stand_in(member)
  local view = setmetatable({}, {
    __index = new_overrides(member),
    __tostring = function()
      return member.url
    end,
    __metatable = "backend",
  })
  local stand_in = setmetatable({ view = view, original = member }, { __index = member })
  members.of[view] = stand_in
  return stand_in
end

-- A pool lasts until the fleet changes, and a member for as long as its backend stays.
---@param pool perigee.Pool
local function add_stand_ins(pool)
  pool.shadow =
    { model = pool.model, members = {}, by_role = {}, has_fallback = pool.has_fallback, rings = {} }
  for i, member in ipairs(pool.members) do
    member.shadow = member.shadow or new_stand_in(member)
    member.shadow.pool, pool.shadow.members[i] = pool.shadow, member.shadow
  end
end

---@param view any
---@return perigee.Backend? # nil if it is no backend
function M.stand_in(view)
  local member = members.of[view]
  if member and member.pool and not member.pool.shadow then
    add_stand_ins(member.pool)
  end
  return member and member.shadow and member.shadow.view
end

-- Without what was written on them, which would hide the real figures.
---@param views perigee.Backend[]
---@return perigee.Backend[]
function M.stand_ins(views)
  local list = {}
  for i, view in ipairs(views) do
    list[i] = M.stand_in(view)
    clear(list[i])
  end
  return list
end

---@param member perigee.Member a stand-in
---@return perigee.Backend?
function M.original_of(member)
  return member.original and member.original.view
end

-- The shadow's `perigee.backends`.
---@param model? string
---@return perigee.Backend[]
function M.of_model(model)
  local views = fleet.backends(model)
  for i, view in ipairs(views) do
    views[i] = M.stand_in(view)
  end
  return views
end

return M
