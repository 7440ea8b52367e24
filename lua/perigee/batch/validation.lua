-- What a batch's input file must be, and what is wrong with one that is not.
local hash = require("perigee.core.hash")
local json = require("perigee.core.json")
local text = require("perigee.util.text")

local M = {}

local MAX_ERRORS = 100
local MAX_CUSTOM_ID = 1024
local DIGEST_SIZE = 64
local ONE_PER_LINE = "a batch file is JSON Lines, with one object per line"

---@class perigee.BatchError
---@field code string
---@field message string
---@field param string|lightuserdata
---@field line integer|lightuserdata

---@param code string
---@param message string
---@param param? string
---@param line? integer
---@return perigee.BatchError
function M.error(code, message, param, line)
  message = line and ("Line %d: %s."):format(line, message) or message
  return { code = code, message = message, param = param or json.null, line = line or json.null }
end

---@param raw string? JSON
---@return string? value if it is a string
local function string_of(raw)
  return raw and raw:sub(1, 1) == '"' and json.decode(raw) or nil
end

-- For a line that is not an object.
---@param line string
---@param is_first boolean
---@return string message
---@return boolean is_hopeless every other line would be wrong for the same reason
local function describe_syntax(line, is_first)
  local is_json, cause = json.validate(line)
  if line:find("^%s*%[") then
    return "this is a JSON array, but " .. ONE_PER_LINE, is_first
  elseif line:find("^%s*{%s*$") then
    return "this object is spread over several lines, but " .. ONE_PER_LINE, true
  elseif line:find("^\31\139") or line:find("^PK\3\4") then
    return "the file is compressed, but " .. ONE_PER_LINE, true
  elseif line:find("^{%z") or line:find("^%z+{") then
    return "this looks like UTF-16 without a byte order mark; save the file as UTF-8", true
  elseif line:find("}\r+{") then
    return "the lines end in CR alone; save the file with LF or CRLF", true
  elseif line:find("^%s*```") or line:find("^%s*#") or line:find("^%s*//") then
    return "this is a comment or a code fence, but " .. ONE_PER_LINE, false
  elseif is_json then
    return "this is not an object, but " .. ONE_PER_LINE, false
  end
  return ("%s; %s"):format(cause, ONE_PER_LINE), false
end

---@param body string? JSON
---@return string? code
---@return string? message
---@return string? param
local function check_body(body)
  if not body then
    return "missing_required_parameter", "'body' is missing", "body"
  end
  local is_object, stream = json.pick(body, "stream")
  if not is_object then
    return "invalid_body", "'body' must be an object", "body"
  elseif stream and stream ~= "false" and stream ~= "null" then -- engines take 1 or "yes" for true
    return "streaming_unsupported", "a batch cannot stream; remove 'stream'", "body.stream"
  end
end

---@class perigee.Validation
---@field endpoint string
---@field seen table<string, integer> the line of each custom_id, or of a long one's digest

---@param self perigee.Validation
---@param raw string? JSON
---@param number integer
---@return string? code
---@return string? message
local function check_custom_id(self, raw, number)
  local id = string_of(raw)
  if not raw then
    return "missing_required_parameter", "'custom_id' is missing"
  elseif not id or id == "" or #id > MAX_CUSTOM_ID then
    return "invalid_custom_id",
      ("'custom_id' must be a string of 1 to %d bytes"):format(MAX_CUSTOM_ID)
  end
  local key = #id < DIGEST_SIZE and id or hash.digest(id)
  if self.seen[key] then
    local message = "the custom_id %s is on line %d too"
    return "duplicate_custom_id", message:format(text.quote(id), self.seen[key])
  end
  self.seen[key] = number
end

---@param self perigee.Validation
---@param line string
---@param number integer
---@param is_first boolean
---@return perigee.BatchError?
---@return boolean? is_hopeless
local function check(self, line, number, is_first)
  local is_object, id, method, url, body = json.pick(line, "custom_id", "method", "url", "body")
  if not is_object then
    local message, is_hopeless = describe_syntax(line, is_first)
    return M.error("invalid_json_line", message, nil, number), is_hopeless
  end
  local code, message = check_custom_id(self, id, number)
  if code and message then
    return M.error(code, message, "custom_id", number)
  elseif method and (string_of(method) or ""):upper() ~= "POST" then
    message = "'method' must be POST, not " .. text.quote(string_of(method) or method)
    return M.error("invalid_method", message, "method", number)
  elseif url and string_of(url) ~= self.endpoint then
    message = ("'url' must be the batch's endpoint, %s, not "):format(self.endpoint)
      .. text.quote(string_of(url) or url)
    return M.error("mismatched_url", message, "url", number)
  end
  local body_code, body_message, param = check_body(body)
  return body_code and M.error(body_code, assert(body_message), param, number)
end

-- Waits. Reads the whole file, unless it is hopeless or `is_stopped` says so.
---@param lines perigee.Lines
---@param rules { endpoint: string, max_lines: integer, max_size: integer }
---@param is_stopped fun(): boolean
---@return { total: integer, errors: perigee.BatchError[] }? verdict
---@return string? problem of the disk
---@return string? kind
function M.run(lines, rules, is_stopped)
  local self, errors, total = { endpoint = rules.endpoint, seen = {} }, {}, 0
  while #errors < MAX_ERRORS and not is_stopped() do
    local line, problem, kind = lines:next()
    if problem then
      return nil, problem, kind
    elseif line == nil then
      break
    end
    total = total + 1
    local fault, is_hopeless
    if total > rules.max_lines then
      local message = ("a batch has %d requests at most (--batch-max-lines)"):format(total - 1)
      fault, is_hopeless = M.error("too_many_tasks", message, nil, lines.number), true
    elseif not line then
      local message = ("this is longer than %d bytes; %s"):format(rules.max_size, ONE_PER_LINE)
      fault = M.error("line_too_long", message, nil, lines.number)
    else
      fault, is_hopeless = check(self, line, lines.number, total == 1)
    end
    errors[#errors + 1] = fault
    if is_hopeless then
      break
    end
  end
  if total == 0 then
    errors[1] = M.error("empty_file", "The input file has no requests.")
  end
  return { total = total, errors = errors }
end

return M
