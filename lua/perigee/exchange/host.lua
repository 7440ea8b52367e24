-- The C core as a host. What every request calls several times is direct (see PG_DIRECT in
-- core/script/bind.h), and gets its checks and its usual signature here.
local core_prompt = require("perigee.core.prompt")
local core_record = require("perigee.core.record")
local core_request = require("perigee.core.request")
local tables = require("perigee.util.tables")

local running, set_note = core_request.running, core_record.set_note

-- What carries an exchange out: the C core or, under perigee.testing, a stand-in.
---@class perigee.Host
---@field request perigee.RequestHost
---@field exchange perigee.core.exchange
---@field leg perigee.core.leg
---@field record perigee.RecordHost
---@field ledger perigee.core.ledger
---@field prompt perigee.PromptHost
---@field tokens? perigee.core.tokens only where precise mode can be on
---@field now fun(): number monotonic seconds

---@class perigee.RequestHost: perigee.core.request
local request = tables.copy(core_request)

-- Does nothing but raise for a stale state.
---@param s perigee.State
local function check(s)
  if running() ~= s[1] then
    error("this req is stale: it belongs to another request", 0)
  end
end
request.check = check

---@class perigee.RecordHost: perigee.core.record
local record = tables.copy(core_record)
local NUMBER, BOOLEAN, TEXT, NONE = record.NUMBER, record.BOOLEAN, record.TEXT, record.NONE

---@param s perigee.State
---@param key string
---@param value string|number|boolean|nil
---@param url? string of the backend that it is about
function record.note(s, key, value, url)
  check(s)
  url = url or ""
  if type(value) == "number" then
    set_note(key, #key, url, #url, NUMBER, value, "", 0)
  elseif type(value) == "string" then
    set_note(key, #key, url, #url, TEXT, 0, value, #value)
  else
    set_note(key, #key, url, #url, value == nil and NONE or BOOLEAN, value and 1 or 0, "", 0)
  end
end

-- The search for the next leg's backend begins, unless it is under way.
---@param s perigee.State
---@param role string
function record.scheduling(s, role)
  check(s)
  core_record.begin_scheduling(core_record.role_numbers[role])
end

---@class perigee.PromptHost
local prompt = { blocks = core_prompt.blocks }

-- Hashes the body as it is now. The legs that start from here on are charged with the result.
---@param s perigee.State
---@param layout perigee.core.PromptLayout
---@param meter? perigee.core.Meter any of the model's, for what it has learnt of its tokenizer
---@return integer tokens
function prompt.read(s, layout, meter)
  check(s)
  return (core_prompt.read_running(layout, meter))
end

---@param s perigee.State
---@param matched ffi.cdata* uint32_t[], which gets the leading blocks that each slot has cached
---@param slots integer its length
---@return number block_tokens
function prompt.match(s, matched, slots)
  check(s)
  return (core_prompt.match(nil, matched, slots))
end

---@type perigee.Host
return {
  request = request,
  exchange = require("perigee.core.exchange"),
  leg = require("perigee.core.leg"),
  record = record,
  ledger = require("perigee.core.ledger"),
  prompt = prompt,
  tokens = require("perigee.core.tokens"),
  now = require("perigee.core.system").monotonic,
}
