-- `progress`: how far a broken answer got, for `on_interrupt`. See lua/types/perigee.lua.
local arguments = require("perigee.util.arguments")
local chunks = require("perigee.request.chunks")
local json = require("perigee.core.json")

local M = {}

local STATE = {}
local MAX_GIVEN_UP = 256

---@param progress any
---@return perigee.State
local function state_of(progress)
  local s = type(progress) == "table" and rawget(progress, STATE)
  if not s then
    error("call this method with a colon, as in progress:ids()", 0)
  end
  s.host.request.check(s)
  return s
end

-- How many of the ledger's last ids the next leg makes again.
---@param s perigee.State
---@param count? integer
function M.set_given_up(s, count)
  if count ~= s.given_up then
    s.given_up = count
    s.host.ledger.give_up(s, count or 0)
  end
end

local Progress = {}

function Progress:ids(from, to)
  local s = state_of(self)
  arguments.check("from", from, "number|nil")
  arguments.check("to", to, "number|nil")
  if not self.has_ids then
    return nil
  end
  local count = self.prompt_tokens + self.output_tokens
  local function position(given)
    return given < 0 and count + 1 + given or given
  end
  from, to = math.max(position(from or 1), 1), math.min(position(to or -1), count)
  return s.host.ledger.ids(s, math.min(from, count + 1), math.max(to, 0))
end

function Progress:give_up(count)
  local s = state_of(self)
  arguments.check("the count", count, "number")
  local most = self.has_ids and math.min(self.output_tokens, MAX_GIVEN_UP) or 0
  if count < 0 or count > most or count % 1 ~= 0 then
    error(("the count must be a whole number from 0 to %d"):format(most), 0)
  end
  M.set_given_up(s, (s.given_up or 0) + count)
  self.output_tokens = self.output_tokens - count
end

function Progress:finish(reason, usage)
  local s = state_of(self)
  arguments.check("the finish reason", reason, "string")
  arguments.check("the usage", usage, "table|nil")
  if not (s.has_ledger and s.sends_events and s.host.ledger.sent(s) > 0) then
    error("only a stream of completions that has begun can be finished", 0)
  end
  s.has_script_output = true
  chunks.close(s, reason, usage)
end

local metatable = {
  __index = function(progress, name)
    if name == "prompt_ids" then
      return progress:ids(1, progress.prompt_tokens)
    elseif name == "output_ids" then
      return progress:ids((progress.prompt_tokens or 0) + 1)
    end
    return Progress[name]
  end,
  __metatable = "progress",
}

---@param s perigee.State
---@return table
local function read_ledger(s)
  M.set_given_up(s, nil)
  local progress = s.host.ledger.read(s)
  local head = json.decode("{" .. progress.head:sub(1, -2) .. "}") or {}
  progress.id, progress.created, progress.model = head.id, head.created, head.model
  progress.logprobs = progress.logprobs and json.decode(progress.logprobs) or nil
  progress.head = nil
  return progress
end

---@param s perigee.State
---@param broken perigee.Break
---@return perigee.Progress
function M.new(s, broken)
  local progress
  if not s.sends_events and broken.reason == "recomputed" and not s.stream then
    progress = { output = "content", events = 0, body = s.host.leg.body(s, broken.leg) }
  elseif s.has_ledger then
    progress = read_ledger(s)
  else
    progress = { output = "other", events = s.host.leg.summary(s, broken.leg).output_events }
  end
  progress[STATE] = s
  progress.reason, progress.backend = broken.reason, broken.member.view
  progress.breaks = s.breaks or 0
  progress.status = select(2, s.host.leg.poll(s, broken.leg))
  progress.is_resumed, progress.is_scripted = broken.is_resumed == true, s.is_scripted == true
  return setmetatable(progress, metatable)
end

return M
