-- Reads one engine's entries of finished requests, on the router's clock.
local engine_call = require("perigee.fleet.call")
local json = require("perigee.core.json")
local log = require("perigee.util.log")
local profiles = require("perigee.profiles")
local system = require("perigee.core.system")

local M = {}

local CLOCK_TIMEOUT = 3
local ENTRIES_TIMEOUT = 10
local MAX_CLOCK_BYTES = 64 * 1024
local MAX_ENTRIES_BYTES = 64 * 2 ^ 20
local MAX_ENTRY_BYTES = 2 ^ 20
local NO_SUCH_ROUTE = { [404] = true, [405] = true, [501] = true }

---@param value any
---@return boolean
local function is_finite(value)
  return type(value) == "number" and value - value == 0
end

-- The engine adds the offset to its entries as it hands them over. So doing this before each read
-- is right for one that is new, has restarted or has drifted.
---@param call fun(path: string, ...): perigee.core.FetchResponse?, string?
---@param path string
---@return string? problem
---@return boolean? is_silent
local function align_clock(call, path)
  local sent = system.monotonic()
  local reply, problem = call(path, CLOCK_TIMEOUT, MAX_CLOCK_BYTES)
  local answered = system.monotonic()
  if not reply then
    return problem, true
  elseif reply.status ~= 200 then
    return "status " .. reply.status
  end
  local clock = json.decode(reply.body)
  if
    not (type(clock) == "table" and is_finite(clock.receive_ts) and is_finite(clock.transmit_ts))
  then
    return "the answer lacks receive_ts or transmit_ts"
  end
  local offset = (sent - clock.receive_ts) / 2 + (answered - clock.transmit_ts) / 2
  reply, problem = call(path, CLOCK_TIMEOUT, MAX_CLOCK_BYTES, json.encode({ offset = offset }))
  return problem or reply and reply.status ~= 200 and "status " .. reply.status or nil
end

---@param text string
---@param profile perigee.PerfProfile
---@param entries perigee.PerfEntries
local function add_entry(text, profile, entries)
  local key = #text <= MAX_ENTRY_BYTES and json.get_raw(text, profile.key)
  if key and key ~= "null" then
    local arrival = json.get(text, profile.arrival)
    entries:add({ key = key, text = text, arrival = is_finite(arrival) and arrival or 0 })
  end
end

-- Waits.
---@param backend perigee.BackendEntry
---@param settings perigee.Settings
---@param entries perigee.PerfEntries gets them
---@param pause fun()
---@return perigee.PerfReading
function M.read(backend, settings, entries, pause)
  local profile = profiles.of(backend.engine_kind).perf
  if not profile then
    return "none"
  end
  local function call(path, timeout, max_size, body)
    local request = { path = path, body = body, timeout = timeout, max_size = max_size }
    return engine_call.send(backend, settings, request)
  end
  local function warn(what, problem)
    local topic = ("%s: %s"):format(backend.url, what)
    log.seldom(topic, "warning", ("%s: %s"):format(topic, problem))
  end
  local function fail(problem)
    warn("cannot read " .. profile.path, problem)
    return "failed"
  end

  local clock_problem, is_silent = align_clock(call, profile.clock_path)
  if is_silent then
    return fail(clock_problem)
  end
  local reply, problem = call(profile.path, ENTRIES_TIMEOUT, MAX_ENTRIES_BYTES)
  if reply and NO_SUCH_ROUTE[reply.status] then
    return "none"
  elseif not reply or reply.status ~= 200 then
    return fail(reply and "status " .. reply.status or problem)
  end
  local next_entry, fault = json.each_raw(reply.body)
  if not next_entry then
    return fail(fault)
  elseif clock_problem then
    warn(
      "its times are on its own clock, because " .. profile.clock_path .. " failed",
      clock_problem
    )
  end
  for text in next_entry do
    add_entry(text, profile, entries)
    pause()
  end
  return "read"
end

return M
