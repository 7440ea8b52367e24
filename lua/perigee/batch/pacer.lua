-- Decides when a batch's line may start: only on room that live traffic leaves, and with the batch
-- that has the fewest lines running first.
local fleet = require("perigee.fleet")
local health = require("perigee.fleet.health")
local lifecycle = require("perigee.threads.lifecycle")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

-- So that the engines have less to do while clients wait for them, and not just the same.
local PLACES_PER_LIVE_REQUEST = 2
-- Of a backend's `capacity`. The rest is for live requests that arrive meanwhile.
local SHARE_OF_CAPACITY = 0.75
-- Live load is remembered for one to two of these, since clients pause between requests.
local MEMORY_SECONDS = 0.5
-- Nothing announces that live load has changed.
local POLL_SECONDS = 0.02
local MAX_RUNNING = 1024
local MAX_RUNNING_BYTES = 16 * 2 ^ 20
local NONE = {}

---@class perigee.PacedLine
---@field model? string
---@field body string
---@field state? perigee.State of its exchange, once that has begun

-- A batch, as the pacer sees it.
---@class perigee.Contender
---@field running table<perigee.PacedLine, true>
---@field running_count integer
---@field turn? integer when it last started a line
---@field peek fun(self: perigee.Contender): perigee.PacedLine? the line that it would start
---@field start fun(self: perigee.Contender, line: perigee.PacedLine)

---@type table<perigee.Contender, true>
local contenders = {}
local changed, is_pacing = task.signal(), false
local running_count, running_bytes, turn = 0, 0, 0

-- The most live requests seen, by pool, in this period and in the one before.
---@type table<string, integer>, table<string, integer>
local peaks, earlier_peaks = {}, {}
local period_end = 0

---@param pool perigee.Pool
---@param role string
---@return boolean
local function has_healthy(pool, role)
  for _, member in ipairs(pool.by_role[role] or NONE) do
    if health.takes_requests(member.load[2]) then
      return true
    end
  end
  return false
end

---@param pool perigee.Pool
---@return boolean # whether it has a healthy backend for each stage of a request
function M.is_served(pool)
  return has_healthy(pool, "both") or has_healthy(pool, "prefill") and has_healthy(pool, "decode")
end

---@param model? string
---@return string # the model whose pool will serve it, or "" if only a script can tell
local function pool_name(model)
  local aliases = fleet.current.aliases
  model = aliases and aliases[model] or model
  local pool = fleet.current.pools[model]
  return pool and M.is_served(pool) and pool.model or ""
end

-- The backends that take requests, by URL, but for encoders, which a request only passes through.
-- Those for fallback count only if there is no other.
---@param name string
---@return table<string, perigee.Member>
local function backends_of(name)
  local usual, spare = {}, {}
  for _, model in ipairs(name == "" and fleet.current.models or { name }) do
    for _, member in ipairs(fleet.current.pools[model].members) do
      if member.role ~= "encode" and health.takes_requests(member.load[2]) then
        (member.fallback_only and spare or usual)[member.url] = member
      end
    end
  end
  return next(usual) and usual or spare
end

-- Where a line is at work. Until its hand-off is over, that is at both ends of it.
---@param s? perigee.State
---@return perigee.Member?
---@return perigee.Member?
local function members_of(s)
  local pair = s and s.pair
  if s and pair and not (pair.decode_leg and pair.decode_leg == s.leg) then
    return pair.prefill, pair.decode
  end
  return s and s.member
end

---@param name string
---@param backends table<string, perigee.Member>
---@return integer lines that are on these backends, may yet come, or have gone elsewhere instead
---@return integer legs of theirs on these backends
local function count_lines(name, backends)
  local function count(member)
    return member and backends[member.url] and 1 or 0
  end
  local lines, legs = 0, 0
  for contender in pairs(contenders) do
    for line in pairs(contender.running) do
      local first, second = members_of(line.state)
      local here = count(first) + count(second)
      if here > 0 or name == "" or pool_name(line.model) == name then
        lines, legs = lines + 1, legs + here
      end
    end
  end
  return lines, legs
end

-- How many more lines the pool can take now.
---@param name string
---@param concurrency integer
---@return integer
local function room_in(name, concurrency)
  local backends, by_role, inflight = backends_of(name), { both = 0, prefill = 0, decode = 0 }, 0
  for _, member in pairs(backends) do
    local share = math.max(math.floor((member.capacity or math.huge) * SHARE_OF_CAPACITY), 1)
    by_role[member.role] = by_role[member.role] + math.min(share, concurrency)
    inflight = inflight + member.load[0] + member.load[1]
  end
  -- A line that is split needs a place at each stage, so the narrower one decides.
  local places = by_role.both + math.min(by_role.prefill, by_role.decode)
  local lines, legs = count_lines(name, backends)
  peaks[name] = math.max(peaks[name] or 0, inflight - legs)
  local live = math.max(peaks[name], earlier_peaks[name] or 0)
  -- With no backend one line goes all the same: a script may answer it, or wake an engine.
  return math.max(places, 1) - live * PLACES_PER_LIVE_REQUEST - lines
end

---@param a perigee.Contender
---@param b? perigee.Contender
---@return boolean
local function goes_before(a, b)
  if not b or a.running_count ~= b.running_count then
    return not b or a.running_count < b.running_count
  end
  return (a.turn or 0) < (b.turn or 0)
end

---@param concurrency integer
local function start_lines(concurrency)
  local room = {} ---@type table<string, integer>
  while running_count < MAX_RUNNING and running_bytes < MAX_RUNNING_BYTES do
    local first, first_line, first_pool
    for contender in pairs(contenders) do
      local line = contender:peek()
      if line and goes_before(contender, first) then
        local name = pool_name(line.model)
        room[name] = room[name] or room_in(name, concurrency)
        if room[name] > 0 then
          first, first_line, first_pool = contender, line, name
        end
      end
    end
    if not first then
      return
    end
    -- Pools may share backends, so the others are looked at anew.
    room = { [first_pool] = room[first_pool] - 1 }
    turn, running_count, running_bytes =
      turn + 1, running_count + 1, running_bytes + #first_line.body
    first.turn, first.running_count, first.running[first_line] = turn, first.running_count + 1, true
    first:start(first_line)
  end
end

---@param concurrency integer
local function pace(concurrency)
  while next(contenders) do
    local now = system.monotonic()
    if now >= period_end then
      earlier_peaks = now < period_end + MEMORY_SECONDS and peaks or {}
      peaks, period_end = {}, now + MEMORY_SECONDS
    end
    if not lifecycle.is_stopping then
      start_lines(concurrency)
    end
    changed:wait(POLL_SECONDS)
  end
  is_pacing = false
end

---@param contender perigee.Contender
---@param concurrency integer lines at once on an idle backend
function M.join(contender, concurrency)
  contenders[contender] = true
  if not is_pacing then
    is_pacing = true
    task.spawn(pace, concurrency)
  end
end

---@param contender perigee.Contender
function M.leave(contender)
  contenders[contender] = nil
end

-- A contender has a new line.
function M.wake()
  changed:notify()
end

---@param contender perigee.Contender
---@param line perigee.PacedLine
function M.release(contender, line)
  contender.running[line], contender.running_count = nil, contender.running_count - 1
  running_count, running_bytes = running_count - 1, running_bytes - #line.body
  changed:notify()
end

return M
