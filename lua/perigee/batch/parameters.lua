-- The body of POST /v1/batches.
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")

local M = {}

local ENDPOINTS = {
  "/v1/chat/completions",
  "/v1/completions",
  "/v1/embeddings",
  "/v1/responses",
  "/v1/messages",
  "/v1/rerank",
  "/v1/score",
  "/v1/images/generations",
  "/rerank",
  "/score",
}
local SECONDS = { s = 1, m = 60, h = 3600, d = 86400 }
local LONGEST_WINDOW = 30 * SECONDS.d
local MAX_PAIRS, MAX_KEY, MAX_VALUE = 16, 64, 512

---@class perigee.BatchParameters
---@field input_file_id string
---@field endpoint string
---@field completion_window string
---@field window_seconds number 0 if none was given
---@field metadata? string JSON

---@param utf8 string
---@return integer
local function characters(utf8)
  return select(2, utf8:gsub("[^\128-\191]", ""))
end

---@param raw string JSON
---@return boolean
local function is_metadata(raw)
  if raw:sub(1, 1) ~= "{" then
    return false
  end
  local count = 0
  for key, value in pairs(json.decode(raw)) do
    count = count + 1
    if type(value) ~= "string" or characters(key) > MAX_KEY or characters(value) > MAX_VALUE then
      return false
    end
  end
  return count <= MAX_PAIRS
end

---@param window any
---@return number?
local function seconds_of(window)
  local count, unit = (type(window) == "string" and window or ""):match("^([1-9]%d*)([smhd])$")
  local seconds = count and tonumber(count) * SECONDS[unit]
  return seconds and seconds <= LONGEST_WINDOW and seconds or nil
end

---@param body string
---@return perigee.BatchParameters?
---@return string? code
---@return string? message
function M.read(body)
  local names = { "input_file_id", "endpoint", "completion_window", "metadata" }
  local picked, given = { json.pick(body, unpack(names)) }, {}
  if not picked[1] then
    return nil, "invalid_body", "The request body must be a JSON object."
  end
  for i, name in ipairs(names) do
    given[name] = picked[i + 1] ~= "null" and picked[i + 1] or nil
    if i <= 2 and not given[name] then
      return nil, "missing_parameter", ("Missing required parameter '%s'"):format(name)
    end
  end
  local file_id, endpoint = json.decode(given.input_file_id), json.decode(given.endpoint)
  local window = given.completion_window and json.decode(given.completion_window)
  local complaint
  if type(file_id) ~= "string" then
    complaint = "'input_file_id' must be a string."
  elseif not tables.index_of(ENDPOINTS, endpoint) then
    local spelled = text.quote(type(endpoint) == "string" and endpoint or given.endpoint)
    complaint = ("'endpoint' must be one of %s, not %s."):format(
      table.concat(ENDPOINTS, ", "),
      spelled
    )
  elseif given.completion_window and not seconds_of(window) then
    complaint = "'completion_window' must be a time such as \"24h\", of 30 days at most."
  elseif given.metadata and not is_metadata(given.metadata) then
    complaint = "'metadata' must be an object of up to %d strings, with keys of up to %d characters"
      .. " and values of up to %d."
    complaint = complaint:format(MAX_PAIRS, MAX_KEY, MAX_VALUE)
  end
  if complaint then
    return nil, "invalid_parameter", complaint
  end
  return {
    input_file_id = file_id,
    endpoint = endpoint,
    completion_window = window or "24h",
    window_seconds = seconds_of(window) or 0,
    metadata = given.metadata and json.encode(json.decode(given.metadata)),
  }
end

return M
