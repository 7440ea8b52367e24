-- Answers that Perigee or a script makes, rather than an engine.
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local M = {}

local JSON_HEADERS = { ["content-type"] = "application/json" }
local EVENT_HEADERS = { ["content-type"] = "text/event-stream", ["cache-control"] = "no-cache" }

-- A whole answer. Its content type is JSON unless `headers` has one.
---@param s perigee.State
---@param status integer
---@param body string
---@param headers? table<string, string|number>
function M.send(s, status, body, headers)
  local fields = JSON_HEADERS
  if headers then
    fields = tables.copy(headers)
    local has_type = false
    for name in pairs(headers) do
      has_type = has_type or tostring(name):lower() == "content-type"
    end
    if not has_type then
      fields["content-type"] = "application/json"
    end
  end
  s.host.exchange.set_head(s, status, fields)
  s.answered = true
  s.host.exchange.write(s, body, true)
end

-- Every line gets its own field, so no text can begin another event.
---@param data string
---@return string event
function M.frame(data)
  return "data: " .. data:gsub("\r\n?", "\n"):gsub("\n", "\ndata: ") .. "\n\n"
end

-- Writes stream bytes, and waits while the client is behind.
---@param s perigee.State
---@param text string
function M.write(s, text)
  local exchange = s.host.exchange
  local congested = exchange.write(s, text)
  while congested do
    exchange.wait(s)
    congested = exchange.congested(s)
  end
end

-- Sends one event, beginning a stream if there is no answer yet.
---@param s perigee.State
---@param data string
function M.emit(s, data)
  local committed, ended, status = s.host.exchange.progress(s)
  if ended or (committed and not s.sends_events) then
    error(ended and "the answer is over" or "the answer is not a stream of events", 0)
  end
  if status == 0 or not s.sends_events then
    s.host.exchange.set_head(s, 200, EVENT_HEADERS)
  end
  s.answered, s.sends_events = true, true
  if s.broken and data == "[DONE]" then
    s.broken = nil -- the script has ended the stream in its own way
  end
  M.write(s, M.frame(data))
end

---@class perigee.Failure
---@field outcome perigee.Outcome
---@field status integer
---@field code string
---@field message string
---@field plain? boolean the body is production-stack's, {"error": message}
---@field headers? table<string, string>
---@field body? string the engine's own
---@field is_backends? boolean a leg has failed

-- Ends the answer with an error, in the clearest form that is still possible.
---@param s perigee.State
---@param failure perigee.Failure
function M.fail(s, failure)
  local committed, ended = s.host.exchange.progress(s)
  if ended then
    return
  end
  s.answered, s.outcome, s.error_code = true, failure.outcome, failure.code
  local dialect = s.dialect
  local body = failure.body
    or failure.plain and dialect.has_plain_errors and json.encode({ error = failure.message })
    or dialect.error_body(failure.status, failure.code, failure.message)
  if s.error_type and dialect.has_plain_errors and failure.is_backends and not failure.body then
    body = json.set_raw(body, { "error", "type" }, json.encode(s.error_type))
  end
  if not committed then
    M.send(s, failure.status, body, failure.headers)
  elseif s.sends_events then
    -- No [DONE] follows: the SDKs raise on this event, and simpler clients miss the marker.
    local event = dialect.error_event
      and dialect.error_event(failure.status, failure.code, failure.message)
    s.host.exchange.write(s, event or M.frame(body), true)
  else
    s.host.exchange.cut(s)
  end
end

return M
