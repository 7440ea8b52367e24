-- Passes a stream on event by event through Lua. Streams that no script watches never come here.
-- The leg's own `on_chunk` goes first, then the ledger, and then the scripts, which therefore see
-- what the client is to get.
local answer = require("perigee.exchange.answer")
local arguments = require("perigee.util.arguments")
local core_ledger = require("perigee.core.ledger")
local hooks = require("perigee.exchange.hooks")
local json = require("perigee.core.json")
local json_methods = require("perigee.request.json_methods")
local result = require("perigee.exchange.result")

local M = {}

local FORM = {}
local ANY = "string|number|boolean|table|userdata"
local FORM_FIELDS = { id = ANY, object = "string", created = ANY, model = ANY }

local Chunk = {}
local metatable = { __index = Chunk, __metatable = "chunk" }

json_methods.add(Chunk, function(chunk)
  return chunk.data
end, function(chunk, text)
  chunk.data = text
end)

function Chunk:drop()
  self.dropped = true
end

function Chunk:interrupt(reason)
  arguments.check("the reason", reason, "string")
  self.interrupted = reason
end

function Chunk:recast(form)
  arguments.check_fields("chunk:recast", form, FORM_FIELDS)
  local encoded = json.encode(form)
  local data = core_ledger.recast(self.data, encoded)
  if data then
    self.data, self[FORM] = data, encoded
  end
  return data ~= nil
end

-- The event with other data, and its other fields as they were.
---@param event string
---@param data string
---@return string
local function with_data(event, data)
  local lines = {}
  for line in event:gmatch("[^\r\n]+") do
    lines[#lines + 1] = line:sub(1, 5) ~= "data:" and line .. "\n" or nil
  end
  return table.concat(lines) .. answer.frame(data)
end

---@param s perigee.State
---@param script perigee.LoadedScript
---@param data string
---@param fn? function
---@return string? data nil if it is dropped
---@return string? form that it was recast in
local function show(s, script, data, fn)
  local chunk = setmetatable({ data = data }, metatable)
  -- Within a script's `leg:relay()`, each event still has a time for waiting of its own.
  local waited = s.waited
  s.waited = nil
  local ok, returned = hooks.call(s, script, "on_chunk", chunk, fn)
  s.waited = waited
  if not ok then
    return data
  end
  local interrupted = rawget(chunk, "interrupted")
  if fn and type(interrupted) == "string" then
    s.interruption = interrupted
  end
  if interrupted and not fn then
    hooks.blame(s, script, "on_chunk", "only a leg's own on_chunk can interrupt it")
  elseif returned == false or rawget(chunk, "dropped") then
    return nil
  elseif type(rawget(chunk, "data")) ~= "string" then
    hooks.blame(s, script, "on_chunk", "chunk.data must stay a string")
  else
    return chunk.data, rawget(chunk, FORM)
  end
  return data
end

---@param data string?
---@return boolean
local function is_done(data)
  return data ~= nil and data:sub(1, 6) == "[DONE]"
end

---@param s perigee.State
---@param events string
---@param keep_open? boolean
local function send(s, events, keep_open)
  local scripts = s.chain.on_chunk
  if not scripts and not keep_open then
    return events ~= "" and answer.write(s, events)
  end
  for _, event, data in core_ledger.next_event, events, 0 do
    local shown = data ---@type string?
    for _, script in ipairs(data and not is_done(data) and scripts or {}) do
      shown = shown and not s.outcome and show(s, script, shown) or nil
    end
    if not (data and not shown or keep_open and is_done(data)) then
      answer.write(s, shown == data and event or with_data(event, shown))
    end
  end
end

-- Returns when the leg is over and all its events are passed on, or when the answer has ended.
---@param s perigee.State
---@param leg integer
---@param options perigee.Delivery
---@return string? reason why it was left before that
function M.pump(s, leg, options)
  local host = s.host
  local has_ledger = s.has_ledger and select(2, host.leg.poll(s, leg)) == 200
  local may_recast, form = has_ledger and not s.chain.on_chunk, nil
  while not select(2, host.exchange.progress(s)) do
    local event, data = host.leg.next_event(s, leg)
    if not event then
      if host.leg.poll(s, leg) then
        return nil
      elseif options.is_movable and host.leg.hold_to_move(s, leg) then
        return "evacuate"
      elseif form and may_recast then
        host.leg.recast(s, leg, form)
      end
      host.exchange.wait(s)
    elseif data and options.on_chunk and not is_done(data) then
      local shown, its_form = show(s, options.script, data, options.on_chunk)
      form = form or its_form
      event = shown and (shown == data and event or with_data(event, shown))
    end

    local has_stopped
    if event and has_ledger then
      event, has_stopped = host.ledger.pass(s, leg, event)
    end
    if event then
      send(s, event, options.keep_open)
    end
    if has_stopped or s.interruption then
      host.leg.cancel(s, leg)
      return s.interruption or "stop_string"
    end
  end
end

-- Ends a stream that no engine will: the finish reason if it lacks one, the usage, and [DONE].
---@param s perigee.State
---@param finish_reason string
---@param usage? { prompt_tokens?: number, completion_tokens?: number } if the engine has not said
---@param keep_open? boolean
function M.close(s, finish_reason, usage, keep_open)
  local estimate = result.of(s).usage
  local prompt_tokens = tonumber(usage and usage.prompt_tokens) or estimate.prompt_tokens
  local output_tokens = tonumber(usage and usage.completion_tokens) or estimate.completion_tokens
  send(s, s.host.ledger.close(s, finish_reason, prompt_tokens, output_tokens), keep_open)
  s.host.exchange.write(s, "", not keep_open)
end

return M
