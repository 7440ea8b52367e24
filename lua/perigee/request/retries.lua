-- Whether a request that has had no output may try another backend, and the pause before it does.
local backoff = require("perigee.util.backoff")
local counts = require("perigee.metrics.recovery")
local fleet = require("perigee.fleet")
local health = require("perigee.fleet.health")
local members = require("perigee.fleet.member")
local server = require("perigee.core.server")
local tables = require("perigee.util.tables")

local M = {}

local MAX_BACKOFF = 2
-- A request may be what kills engines, so it is given this many.
local MAX_DEATHS = 2
local DEATHS = tables.set_of({ "reset", "eof", "stall", "error" })
local RETRIED = tables.set_of({
  "reset",
  "eof",
  "stall",
  "error",
  "abort",
  "garbled",
  "unreachable",
  "busy",
  "bad_handoff",
  "stale",
})

-- The pause is random, so that the requests of a dead engine do not all come back at once.
---@param s perigee.State
---@param earlier integer how many pauses it has had in a row
function M.back_off(s, earlier)
  local longest = backoff.doubled(s.version.settings.retry_backoff, MAX_BACKOFF, earlier)
  if longest > 0 then
    s.version.services.sleep(longest * math.random())
  end
end

---@param s perigee.State
---@return boolean has_other
---@return integer inflight on all of the model's backends
local function survey(s)
  local pool, has_other, inflight = fleet.current.pools[s.model], false, 0
  for _, member in ipairs(pool and pool.members or {}) do
    local has_failed = s.failed and s.failed[member.url]
    has_other = has_other or not has_failed and member.load[2] <= health.LAST_RESORT
    inflight = inflight + members.refresh(member)
  end
  return has_other, inflight
end

---@param s perigee.State
---@param deaths integer
---@return string? refusal
local function find_refusal(s, deaths)
  local settings = s.version.settings
  local has_other, inflight = survey(s)
  if deaths >= MAX_DEATHS then
    return "two_deaths"
  elseif (s.retries or 0) + 1 >= settings.max_attempts then
    return "attempts"
  elseif not has_other then
    return "no_backend"
  end
  local is_real = not s.version.services.host
  if is_real and not server.take_retry(settings.retry_budget, settings.retry_floor, inflight) then
    return "budget"
  end
end

-- Returns after the pause, if the request may go again.
---@param s perigee.State
---@param reason string why its leg failed
---@return boolean
function M.allow(s, reason)
  if not RETRIED[reason] then
    return false
  end
  s.deaths = (s.deaths or 0) + (DEATHS[reason] and 1 or 0)
  local refusal = find_refusal(s, s.deaths)
  if refusal then
    counts.add(s, "retries_refused", refusal)
    return false
  end
  counts.add(s, "retries", reason)
  M.back_off(s, s.retries or 0)
  s.retries = (s.retries or 0) + 1
  return true
end

-- For a request that still waits on a hung backend. That is a death only once it is left.
---@param s perigee.State
---@return boolean
function M.allow_rival(s)
  if find_refusal(s, (s.deaths or 0) + 1) then
    return false
  end
  counts.add(s, "retries", "hung")
  s.retries = (s.retries or 0) + 1
  return true
end

-- Whether a further engine's death would be this request's last.
---@param s perigee.State
---@return boolean
function M.is_on_last_engine(s)
  return (s.deaths or 0) + 1 >= MAX_DEATHS
end

return M
