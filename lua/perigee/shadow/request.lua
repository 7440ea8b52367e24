-- A copy of a request's state for a shadow policy, on a host that reads the real exchange, undoes
-- every edit at the end, and sends nothing.
local backends = require("perigee.shadow.backends")
local opaque = require("perigee.exchange.opaque")
local prompt = require("perigee.prompt")
local requests = require("perigee.request.req")
local tables = require("perigee.util.tables")

local M = {}

-- Of `req.ctx`. A script may keep a large table of its own there.
local MAX_COPIED_TABLES = 64

---@class perigee.ShadowState: perigee.State
---@field original perigee.State
---@field real_marks integer how many it has put on the real request

-- Whatever is not allowed below is refused.
---@param part string
---@return table
local function new_part(part)
  return setmetatable({}, {
    __index = function(_, name)
      error(("a shadow policy cannot do that (%s.%s)"):format(part, name), 0)
    end,
  })
end

local host = {}
for _, part in ipairs({ "request", "exchange", "leg", "record", "ledger", "prompt", "tokens" }) do
  host[part] = new_part(part)
end

for part, names in pairs({
  request = "check header body get get_raw get_start len remote_addr",
  exchange = "progress",
  prompt = "read match",
  tokens = "use has_fixed_tokens cached",
}) do
  for name in names:gmatch("%S+") do
    host[part][name] = function(copy, ...)
      return copy.original.host[part][name](copy.original, ...)
    end
  end
end

---@param copy perigee.ShadowState
local function mark(copy)
  copy.original.host.request.mark(copy.original)
  copy.real_marks = copy.real_marks + 1
end

---@param copy perigee.ShadowState
local function undo(copy)
  copy.original.host.request.undo(copy.original)
  copy.real_marks = copy.real_marks - 1
end

-- The first mark is the host's own, and outlasts the copy's scopes.
for _, name in ipairs({ "set_header", "set_raw", "insert_raw", "mark" }) do
  host.request[name] = function(copy, ...)
    if copy.real_marks == 0 then
      mark(copy)
    end
    if name == "mark" then
      return mark(copy)
    end
    return copy.original.host.request[name](copy.original, ...)
  end
end
host.request.undo = undo

local function nothing() end
host.exchange.set_head, host.exchange.write, host.record.note = nothing, nothing, nothing

-- The ids of a prompt that it has edited must not replace the real request's.
function host.tokens.read()
  return nil, "not_ids"
end

---@param value any
---@param copies table<table, table> so far, and at 0 their number
---@return any
local function copy_of(value, copies)
  if type(value) ~= "table" then
    return value
  elseif copies[value] or getmetatable(value) or copies[0] == MAX_COPIED_TABLES then
    return copies[value] or backends.stand_in(value) or value
  end
  local copy = {}
  copies[value], copies[0] = copy, copies[0] + 1
  for key, item in next, value do
    copy[copy_of(key, copies)] = copy_of(item, copies)
  end
  return copy
end

---@param s perigee.State
---@param version perigee.Version the shadow's
---@return perigee.ShadowState
function M.open(s, version)
  prompt.tokens(s) -- once for both
  local copy = setmetatable(tables.copy(s), version.state_class) --[[@as perigee.ShadowState]]
  copy.original, copy.real_marks, copy.host, copy.chain = s, 0, host, version.chain
  copy.scope, copy.marks, copy.chosen_policy, copy.on_trial = 0, nil, nil, nil
  copy.is_precise = s.is_precise
  if s.stand_in then
    opaque.adopt(copy, s.stand_in, nothing)
  end
  copy.req, copy.ctx = requests.new(copy), copy_of(s.ctx, { [0] = 0 })
  return copy
end

---@param copy perigee.ShadowState
function M.close(copy)
  if copy.real_marks > 0 then
    prompt.forget(copy.original) -- what was read last may have been the edited one
  end
  while copy.real_marks > 0 do
    undo(copy)
  end
end

return M
