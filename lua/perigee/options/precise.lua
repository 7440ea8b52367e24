-- The options of precise mode: what switches it on, and where each backend's KV events are.
local profiles = require("perigee.profiles")
local url = require("perigee.util.url")

local M = {}

-- production-stack's name for routing by the engines' real caches. It is no script.
M.ALIAS = "kvaware"

local MAX_PORT = 65535
local MAX_IPC_PATH = 100
local OWN_FLAGS = { "kv_events_port", "kv_replay_port", "kv_ranks" }

---@class perigee.KvEndpoints
---@field events string
---@field replay? string

---@param given string|integer a port, or an endpoint
---@param host string the backend's
---@param rank integer is added to the port, as vLLM does
---@return string? endpoint
local function resolve(given, host, rank)
  local text = tostring(given)
  local path = text:match("^ipc://([^%c]+)$")
  if path then
    return rank == 0 and #path <= MAX_IPC_PATH and text or nil
  end
  local named, digits = text:match("^tcp://%[([%x:.]+)%]:(%d+)$")
  if not named then
    named, digits = text:match("^tcp://([^:]+):(%d+)$")
  end
  local port = tonumber(digits or text:match("^%d+$") or "") or 0
  host = named or host
  if port >= 1 and port + rank <= MAX_PORT and url.is_host(host) then
    return (host:find(":", 1, true) and "tcp://[%s]:%d" or "tcp://%s:%d"):format(host, port + rank)
  end
end

-- What is wrong with a backend's `kv_events` or `kv_replay`.
---@param given string?
---@param ranks integer?
---@return string? cause
function M.check_endpoint(given, ranks)
  if not given or given == "off" then
    return nil
  elseif not resolve(given, "host", 0) then
    return "expected a port, tcp://HOST:PORT, ipc://PATH or off, not " .. url.quote(given)
  elseif not resolve(given, "host", (ranks or 1) - 1) then
    return ("%d ranks need as many TCP ports in a row"):format(ranks)
  end
end

-- The flags are for engines of a kind that publishes, and a backend's own endpoint replaces both.
---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return perigee.KvEndpoints[]? by_rank
function M.endpoints_of(entry, settings)
  local events, replay = entry.kv_events, entry.kv_replay ---@type any, any
  if not events and profiles.of(entry.engine_kind).publishes_kv_events then
    events, replay = settings.kv_events_port, replay or settings.kv_replay_port
  end
  local ranks = {}
  for rank = 0, (entry.kv_ranks or settings.kv_ranks) - 1 do
    local endpoint = events and resolve(events, entry.host, rank)
    if not endpoint then
      break
    end
    ranks[rank + 1] = { events = endpoint, replay = replay and resolve(replay, entry.host, rank) }
  end
  return ranks[1] and ranks or nil
end

---@param settings perigee.Settings
---@return boolean
local function names_alias(settings)
  for _, policy in pairs(settings.model_policy) do
    if policy == M.ALIAS then
      return true
    end
  end
  return settings.routing_logic == M.ALIAS or settings.shadow_policy == M.ALIAS
end

-- After the backends have been filled in.
---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@return string? cause
function M.fill(settings, given)
  settings.precise = settings.precise or names_alias(settings)
  for _, key in ipairs(OWN_FLAGS) do
    if given[key] and given[key].value and not settings.precise then
      return given[key].origin .. ": needs --precise"
    end
  end
  local events, replay = settings.kv_events_port, settings.kv_replay_port
  if math.max(events, replay or 0) + settings.kv_ranks - 1 > MAX_PORT then
    return "--kv-ranks: the last rank's port would be above " .. MAX_PORT
  elseif replay and math.abs(replay - events) < settings.kv_ranks then
    return given.kv_replay_port.origin .. ": the events have that port, or a rank of theirs has"
  end

  local warnings = settings.warnings
  for _, entry in ipairs(not settings.precise and settings.backends or {}) do
    if entry.kv_events and entry.kv_events ~= "off" then
      warnings[#warnings + 1] = ("backend %s: kv_events needs --precise"):format(entry.url)
      break
    end
  end
end

return M
