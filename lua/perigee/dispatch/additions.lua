-- What Perigee adds to a streamed generation's body on its own account, and has the ledger take
-- out of the answer again. docs/resuming.md lists it all.
local clear = require("table.clear")
local core_ledger = require("perigee.core.ledger")
local edits = require("perigee.exchange.edits")
local tables = require("perigee.util.tables")

local M = {}

local INCLUDE_USAGE = { "stream_options", "include_usage" }
local FIRST_PROMPT = { "prompt", 1 }
local MAX_STOPS = 64
---@type perigee.core.Wishes
local NO_WISHES = { keeps = false, wants_usage = false, choices = 1 }

-- Of the call that is running, which never waits. Reused, to make no garbage for each stream.
local added, WISHES = "", {}

---@param raw string?
---@return boolean
local function is_off(raw)
  return raw == nil or raw == "null" or raw == "false"
end

-- As the engines read it, which is not only `true`.
---@param s perigee.State
---@param place perigee.Place
---@return boolean
local function is_on(s, place)
  local raw = s.host.request.get_raw(s, place)
  return not is_off(raw) and raw ~= "[]"
end

---@param s perigee.State
---@param name string
---@return number?
local function number_of(s, name)
  local value = s.host.request.get(s, name)
  return type(value) == "number" and value or nil
end

---@param s perigee.State
---@return number
local function count_choices(s)
  local first = s.host.request.get_raw(s, FIRST_PROMPT)
  local prompts = first and first:find('^["[]') and s.host.request.len(s, "prompt") or 1
  return (number_of(s, "n") or 1) * prompts
end

---@param s perigee.State
---@param profile perigee.Profile
---@return boolean asked
local function ask_for_usage(s, profile)
  -- What such an engine counts by itself is no longer the request's, once that is resumed.
  local is_needed = not profile.counts_unasked or s.phase == "on_interrupt"
  if not profile.stream_usage or not is_needed or s.version.settings.no_stream_usage then
    return false
  end
  local given = s.host.request.get_raw(s, "stream_options")
  if not given or given == "null" then
    added = edits.set_member(s, "stream_options", profile.stream_usage, added)
  elseif given:sub(1, 1) == "{" then
    edits.set_raw(s, INCLUDE_USAGE, "true")
  else
    return false -- the engine's to take or refuse
  end
  return true
end

-- The stop strings, if the ledger can match them as the engine would.
---@param s perigee.State
---@return string[]?
local function read_stops(s)
  local stops = s.host.request.get(s, "stop")
  stops = type(stops) == "string" and { stops } or stops
  if type(stops) ~= "table" or #stops == 0 or #stops > MAX_STOPS then
    return nil
  end
  for _, stop in ipairs(stops) do
    if type(stop) ~= "string" or #stop == 0 or #stop > core_ledger.max_stop_size then
      return nil
    end
  end
  return stops
end

-- Told to keep stop strings, the engine also keeps the text of a token that stops it. That is none,
-- unless the request has such tokens, or shows special ones, as tool parsers make it do.
---@param s perigee.State
---@return boolean
local function shows_stop_tokens(s)
  local get_raw = s.host.request.get_raw
  return is_on(s, "stop_token_ids")
    or (s.host.request.len(s, "tools") or 0) > 0
    or get_raw(s, "skip_special_tokens") == "false"
end

---@param s perigee.State
---@param profile perigee.Profile
---@param wishes perigee.core.Wishes
---@param may_ask boolean? the engine to leave them to the ledger
local function divide_stops(s, profile, wishes, may_ask)
  local member = profile.keep_stop_member
  local stops = read_stops(s)
  wishes.keeps_stop = member ~= nil and is_on(s, member)
  wishes.stops = stops
  local may_keep = wishes.keeps_stop or may_ask and not shows_stop_tokens(s)
  if stops and profile.keeping_ends_lag and may_keep then
    added = edits.set_member(s, member --[[@as string]], "true", added)
  else
    wishes.engine_stops = true
  end
end

---@param s perigee.State
---@param profile perigee.Profile
---@param wishes perigee.core.Wishes
local function ask_for_ids(s, profile, wishes)
  local wants_ids = is_on(s, "return_token_ids")
  wishes.sees_tokens = wants_ids or is_on(s, "logprobs")
  -- With ids, vLLM leaves an echoed prompt's text out.
  local is_plain = wishes.choices == 1
    and not is_on(s, "use_beam_search")
    and (s.path ~= "/v1/completions" or not is_on(s, "echo"))
  local has_ids = is_plain and profile.streams_ids ~= nil and profile.streams_ids[s.path]
  local asks = has_ids and not s.version.settings.no_token_ids
  if asks and not wants_ids then
    added = edits.set_member(s, "return_token_ids", "true", added)
    wishes.hides_ids = true
  end
  if (has_ids or wants_ids and is_plain) and is_on(s, "stop") then
    divide_stops(s, profile, wishes, asks)
  end
end

-- Call within an edit scope, for a streamed request on a route that generates.
---@param s perigee.State
---@param profile perigee.Profile
---@return string added members that are still to go at the end of the body
function M.add(s, profile)
  local wishes = WISHES --[[@as perigee.core.Wishes]]
  clear(wishes)
  added = ""
  wishes.keeps, wishes.wants_usage = s.chain.on_interrupt ~= nil, is_on(s, INCLUDE_USAGE)
  wishes.choices, wishes.min_tokens = count_choices(s), number_of(s, "min_tokens")
  wishes.hides_usage = not wishes.wants_usage and ask_for_usage(s, profile)
  if wishes.keeps then
    ask_for_ids(s, profile, wishes)
  end
  if not (s.script or s.is_moving) then
    s.host.ledger.expect(s, wishes)
  elseif not s.has_ledger then
    s.host.ledger.expect(s, NO_WISHES) -- this leg may never be the answer
  end
  s.has_ledger = true
  return added
end

-- Right after `add`: remembers the leg's wishes, if a script may relay it or read its body.
---@param s perigee.State
---@param leg integer
function M.keep(s, leg)
  if s.script or s.is_moving or s.chain.on_response then
    s.wishes = s.wishes or {}
    s.wishes[leg] = tables.copy(WISHES)
  end
end

-- A script's leg, or a rival, is about to be relayed.
---@param s perigee.State
---@param leg integer
function M.expect(s, leg)
  local wishes = s.wishes and s.wishes[leg]
  if wishes then
    s.host.ledger.expect(s, wishes)
  end
end

-- A stream's body for a script to read, without what the client is not to get.
---@param s perigee.State
---@param leg integer
---@param events string
---@return string
function M.without(s, leg, events)
  local wishes = s.wishes and s.wishes[leg]
  if not wishes then
    return events
  end
  local ledger = core_ledger.new()
  core_ledger.expect(ledger, wishes)
  return (core_ledger.pass(ledger, 1, events))
end

return M
