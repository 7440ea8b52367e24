-- One backend as it serves one model: the runtime's record, and the plain table that scripts get.
-- The runtime never reads that table back, so a script that writes on it misleads only itself.
local backend = require("perigee.core.backend")
local backends = require("perigee.options.backends")
local engines = require("perigee.fleet.engine")
local ffi = require("ffi")
local health = require("perigee.fleet.health")
local profiles = require("perigee.profiles")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")

local max, min = math.max, math.min

local M = {}

---@class perigee.Member
---@field view perigee.Backend
---@field handle perigee.core.Backend
---@field meter perigee.core.Meter
---@field profile perigee.Profile
---@field load integer[] requests in prefill at 0 and in decode at 1, and the health's state at 2
---@field work? number[] see core/fleet/work.h; a fake has neither this nor a slot
---@field slot? integer in the prefix index
---@field url string
---@field model string
---@field role string
---@field weight number
---@field capacity? integer
---@field fallback_only boolean
---@field key? string
---@field upstream_model? string
---@field entry perigee.BackendEntry
---@field pool? perigee.Pool
---@field draw? number the slow start's, for the key that a ring has just given it
---@field drawn? integer the last shortlist whose sample it was in
---@field warmth? number in place of the slow start's own, for a fake
---@field shadow? perigee.Member its stand-in; see perigee.shadow.backends
---@field original? perigee.Member of a stand-in

-- The fleet keeps its members alive. A view that a script kept from an older fleet finds none.
---@type table<perigee.Backend, perigee.Member>
M.of = setmetatable({}, { __mode = "kv" })

-- Set while scripts load, so that a version that is then rejected has changed nothing.
---@type function[]?
M.staged_writes = nil

---@type table<string, integer>
local slots = {}

---@param name any
---@param add boolean
---@return integer?
local function slot_of(name, add)
  if not slots[name] then
    if type(name) ~= "string" then
      error("a name in backend.state must be a string, not " .. type(name), 0)
    end
    slots[name] = backend.state_slot(name, add)
    if add and not slots[name] then
      local advice = "backend.state holds %d names at most; use perigee.shared for %q"
      error(advice:format(backend.max_state_names, name), 0)
    end
  end
  return slots[name]
end

---@param name string
---@param value any
function M.check_state(name, value)
  if value ~= nil and (type(value) ~= "number" or value ~= value) then
    error(("backend.state.%s must be a number, not %s"):format(name, tostring(value)), 0)
  end
end

---@param handle perigee.core.Backend
---@param write fun(handle: perigee.core.Backend, slot: integer, value: number?): number?
---@param name string
---@param value any
---@return number?
local function write_state(handle, write, name, value)
  M.check_state(name, value)
  local slot = assert(slot_of(name, true))
  if not M.staged_writes then
    return write(handle, slot, value)
  end
  table.insert(M.staged_writes, function()
    write(handle, slot, value)
  end)
  return value
end

---@param handle perigee.core.Backend
---@return table<string, number>
local function new_state(handle)
  return setmetatable({}, {
    __index = function(_, name)
      local slot = slot_of(name, false)
      return slot and handle:get_state(slot)
    end,
    __newindex = function(_, name, value)
      write_state(handle, handle.set_state, name, value)
    end,
    __metatable = "backend.state",
  })
end

-- Figures that cost more than a load are worked out only when a script asks.
---@param handle perigee.core.Backend
---@param load integer[]
---@param work number[]
---@param url string
---@return table
local function new_view_metatable(handle, load, work, url)
  local function incr(_, name, by)
    return write_state(handle, handle.add_state, name, by or 1)
  end
  return {
    __index = function(view, field)
      local figure = backend.figures[field]
      if figure then
        return handle:figure(figure)
      elseif field == "healthy" then
        return health.takes_requests(load[2])
      elseif field == "health" then
        return health.name(load[2])
      elseif field == "watched_tokens" then
        return work[4]
      elseif field == "ttft_floor" then
        return work[5] > 0 and work[5] or nil
      elseif field == "engine" then
        view.engine = engines.follow(handle, url)
        return view.engine
      elseif field == "abilities" and M.of[view] then
        view.abilities = tables.copy(M.of[view].profile.abilities)
        return view.abilities
      elseif field == "incr" then
        return incr
      end
    end,
    __tostring = function()
      return url
    end,
    __metatable = "backend",
  }
end

-- Takes on `entry`, and wipes whatever scripts have written on the view.
---@param member perigee.Member
---@param entry perigee.BackendEntry
function M.describe(member, entry)
  member.entry, member.role, member.weight = entry, entry.role, entry.weight
  member.capacity, member.fallback_only = entry.capacity, entry.fallback_only
  member.key, member.upstream_model = entry.key, entry.upstream_model
  member.profile = profiles.of(entry.engine_kind)

  local view = member.view
  for field in pairs(view) do
    view[field] = nil
  end
  view.url, view.model, view.role = member.url, member.model, entry.role
  view.labels = backends.labels_of(entry, member.model)
  view.weight, view.capacity = entry.weight, entry.capacity
  view.engine_kind, view.fallback_only = entry.engine_kind, entry.fallback_only
  view.upstream_model, view.context_length = entry.upstream_model, entry.context_length
  view.state = new_state(member.handle)
  M.refresh(member)
end

-- Copies the load that all threads share into the view.
---@param member perigee.Member
---@param now? number
---@return integer inflight
function M.refresh(member, now)
  local view, load, work = member.view, member.load, member.work
  local in_prefill, in_decode = load[0], load[1]
  if work then
    local rate, left = work[2], work[3] - (now or system.monotonic())
    view.pending_tokens, view.active_tokens = work[0], work[1]
    -- As wait_at in work.c, but without a branch for the compiler to follow both ways.
    view.prefill_wait = max(left, -left * min(work[4], 1))
    if rate > 0 then
      view.prefill_rate = rate
    end
  end
  view.inflight, view.in_prefill, view.in_decode = in_prefill + in_decode, in_prefill, in_decode
  return in_prefill + in_decode
end

-- The backend that all threads share.
---@param entry perigee.BackendEntry
---@return perigee.core.Backend handle
---@return integer[] load valid for as long as the handle is held
function M.open(entry)
  local handle =
    backend.open(entry.url, entry.host, entry.port, entry.tls, entry.authority, entry.prefix)
  return handle, ffi.cast("const volatile int32_t *", handle:load_address()) --[[@as integer[] ]]
end

---@param entry perigee.BackendEntry
---@param model string
---@return perigee.Member
function M.new(entry, model)
  local url = entry.url
  local handle, load = M.open(entry)
  local work = ffi.cast("const volatile double *", handle:work_address()) --[[@as number[] ]]
  local member = {
    view = setmetatable({}, new_view_metatable(handle, load, work, url)),
    handle = handle,
    meter = handle:join(model),
    load = load,
    work = work,
    slot = handle:cache_slot(),
    url = url,
    model = model,
  }
  M.of[member.view] = member
  M.describe(member, entry)
  return member
end

return M
