-- One go at a batch's line, as a subrequest, and whether its answer is the line's result.
local backoff = require("perigee.util.backoff")
local fleet = require("perigee.fleet")
local hash = require("perigee.core.hash")
local http_date = require("perigee.util.http_date")
local json = require("perigee.core.json")
local lifecycle = require("perigee.threads.lifecycle")
local pacer = require("perigee.batch.pacer")
local server = require("perigee.core.server")
local system = require("perigee.core.system")

local M = {}

local PRIORITY = -1000
-- A line may be what breaks an engine, so it gets only this many goes that end so on a healthy
-- fleet. That is one more than it takes, by default, to eject a backend that breaks every answer.
local MAX_FAULTS = 4
local FIRST_PAUSE, LONGEST_PAUSE, LONGEST_ASKED_PAUSE = 0.1, 5, 60
local NO_CALLERS = {}

---@class perigee.BatchLine: perigee.PacedLine
---@field number integer in the input file
---@field custom_id string as JSON
---@field batch_id string
---@field goes integer
---@field faults integer
---@field due? number monotonic

---@class perigee.LineResult
---@field number integer
---@field is_failed boolean
---@field text string its line in the output file or the error file

---@param batch_id string
---@param number integer
---@param source string a line that has passed validation
---@return perigee.BatchLine? # nil if the file has been damaged since
function M.parse(batch_id, number, source)
  local _, custom_id, body = json.pick(source, "custom_id", "body")
  if not (custom_id and body) then
    return nil
  end
  local _, model = json.pick(body, "model")
  return {
    batch_id = batch_id,
    number = number,
    custom_id = custom_id,
    body = body,
    model = model and model:sub(1, 1) == '"' and json.decode(model) or nil,
    goes = 0,
    faults = 0,
  }
end

-- The same at each go, and after a restart.
---@param line perigee.BatchLine
---@return string
local function request_id(line)
  return "batch_req_" .. hash.digest(line.batch_id .. ":" .. line.number):sub(1, 32)
end

-- The result of a line that has no HTTP answer.
---@param line perigee.BatchLine
---@param code string
---@param message string
---@return perigee.LineResult
function M.unanswered(line, code, message)
  local template = '{"id":"%s","custom_id":%s,"response":null,"error":%s}\n'
  local fault = json.encode({ code = code, message = message })
  local text = template:format(request_id(line), line.custom_id, fault)
  return { number = line.number, is_failed = true, text = text }
end

---@param line perigee.BatchLine
---@param id string
---@param status integer
---@param body string
---@return perigee.LineResult
local function answered(line, id, status, body)
  local value = json.validate(body) or json.encode(body)
  if value:find("\n", 1, true) or value:find("\r", 1, true) then
    value = value:gsub("[\r\n]", " ") -- in valid JSON they are only ever white space
  end
  local template = '{"id":"%s","custom_id":%s,"response":'
    .. '{"status_code":%d,"request_id":"%s","body":%s},"error":null}\n'
  local text = template:format(id, line.custom_id, status, id, value)
  return { number = line.number, is_failed = status >= 300, text = text }
end

-- After a restart, a model whose backends are all down looks like one that does not exist.
---@param batch perigee.BatchRecord
---@param model string
---@return boolean
local function may_appear(batch, model)
  for _, known in ipairs(json.decode(batch.known_models)) do
    if known == model then
      return true
    end
  end
  for _, entry in ipairs(fleet.current.entries) do
    if not (entry.models and entry.models[1]) then
      return true
    end
  end
  return false
end

-- Why the line is to wait, if the answer says nothing about the line itself.
---@param batch perigee.BatchRecord
---@param s perigee.State?
---@param status integer?
---@param problem any if there is no status
---@return string?
local function reason_to_wait(batch, s, status, problem)
  local code = s and s.error_code
  if status == 429 then
    return (code == "full" or code == "queue_full") and "busy" or "rate_limited"
  elseif status == 503 or status == 502 and (not code or code == "attempts_spent") then
    return "unavailable"
  elseif s and code == "unknown_model" and may_appear(batch, s.model) then
    return "unknown_model"
  elseif not status and (problem == "cancelled" or problem:find("max-buffered-size", 1, true)) then
    return "busy"
  elseif lifecycle.is_stopping and (status or 500) >= 500 then
    return "unavailable"
  end
end

-- The models that healthy backends can serve.
---@return table<string, true>
local function served_models()
  local served = {}
  for model, pool in pairs(fleet.current.pools) do
    served[model] = pacer.is_served(pool) or nil
  end
  return served
end

---@param line perigee.BatchLine
---@param headers any
---@return number seconds
local function pause_for(line, headers)
  local header = type(headers) == "table" and headers["retry-after"] or nil
  local asked = tonumber(header) or http_date.seconds_until(header) or 0
  local own = backoff.jittered(FIRST_PAUSE, LONGEST_PAUSE, line.goes - 1)
  return asked > own and math.min(asked, LONGEST_ASKED_PAUSE) or own
end

-- Waits. Without a result, the line is to go again at `line.due`.
---@param batch perigee.BatchRecord
---@param line perigee.BatchLine
---@param version perigee.Version
---@return perigee.LineResult? result
---@return string? reason
function M.run(batch, line, version)
  local id = request_id(line)
  ---@type perigee.SubrequestTag
  local tag = { version = version, callers = NO_CALLERS, depth = 0, priority = PRIORITY }
  tag.batch_line, tag.identity, tag.parent_caller = line, batch.identity, batch.caller
  local fields = { ["content-type"] = "application/json", ["x-request-id"] = id }
  local was_served = served_models()
  local status, headers, body = server.subrequest(tag, "POST", batch.endpoint, fields, line.body)
  local reason = reason_to_wait(batch, line.state, status, headers)
  local member = line.state and line.state.member
  line.state, line.goes = nil, line.goes + 1
  if not reason and (status or 500) >= 500 and status ~= 501 then
    local is_fleets_fault = member and not was_served[member.model]
    line.faults = line.faults + (is_fleets_fault and 0 or 1)
    reason = is_fleets_fault and "unavailable" or line.faults < MAX_FAULTS and "failed" or nil
  end
  if reason then
    line.due = system.monotonic() + pause_for(line, headers)
    return nil, reason
  elseif not status then
    return M.unanswered(line, "request_failed", ("The request failed: %s."):format(headers))
  end
  return answered(line, id, status, assert(body))
end

return M
