-- The members that both trace formats have.
local json = require("perigee.core.json")
local recording_format = require("perigee.export.recording_format")
local text = require("perigee.util.text")

local M = {}

local MAX_TOKENS = recording_format.MAX_TOKENS
local MAX_MILLISECONDS = 1e14

---@param name string
---@param expected string
---@param value any
---@return string problem
function M.wrong(name, expected, value)
  if value == nil then
    return name .. " is missing"
  end
  local is_number = type(value) == "number"
  local shown = is_number and ("%.14g"):format(value)
    or type(value) == "string" and text.quote(value)
    or type(value) == "table" and "a list or an object"
    or json.encode(value)
  return ("%s must be %s, not %s"):format(name, expected, shown)
end

---@param line table
---@param name string
---@param least integer
---@return string? problem
local function check_length(line, name, least)
  local value = line[name]
  if type(value) ~= "number" or value % 1 ~= 0 or value < least or value > MAX_TOKENS then
    return M.wrong(name, ("a whole number from %d to %d"):format(least, MAX_TOKENS), value)
  end
end

-- A null member is an absent one.
---@param line table
---@param name string
---@return any
function M.optional(line, name)
  if line[name] ~= json.null then
    return line[name]
  end
end

---@param line table
---@return perigee.simulation.Row? row with no ids yet
---@return string? problem
function M.read(line)
  local at, stream, session = line.timestamp, M.optional(line, "stream"), line.session_id
  local problem = check_length(line, "input_length", 1) or check_length(line, "output_length", 0)
  if type(at) ~= "number" or math.abs(at) > MAX_MILLISECONDS then
    problem = M.wrong("timestamp", "a number of milliseconds", at)
  elseif stream ~= nil and type(stream) ~= "boolean" then
    problem = M.wrong("stream", "true or false", stream)
  end
  if problem then
    return nil, problem
  end
  return {
    at = at / 1000,
    input = line.input_length,
    output = math.max(line.output_length, 1),
    ids = {},
    stream = stream,
    session = type(session) == "string" and session
      or type(session) == "number" and ("%.17g"):format(session)
      or nil,
  }
end

return M
