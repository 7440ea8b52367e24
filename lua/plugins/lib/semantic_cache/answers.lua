-- Decides whether an answer is whole and successful, and gives it the form in which it is stored.
local json = require("perigee").json
local stream = require("semantic_cache.stream")

local M = {}

-- Not "abort", "error" or "content_filter".
local GOOD_ENDS = { stop = true, length = true, tool_calls = true, function_call = true }
-- These describe one exchange, and not its answer.
local PASSING = { "id", "object", "created", "timings", "obfuscation", "kv_transfer_params" }

---@param value any
---@return boolean
local function has_substance(value)
  return type(value) == "string" and value ~= "" or type(value) == "table" and next(value) ~= nil
end

---@param choice any
---@return boolean
local function is_whole(choice)
  local message = type(choice) == "table" and GOOD_ENDS[choice.finish_reason] and choice.message
  if type(message) ~= "table" then
    return false
  end
  for _, call in pairs(type(message.tool_calls) == "table" and message.tool_calls or {}) do
    if type(call) ~= "table" then
      return false
    end
  end
  for name, value in pairs(message) do
    if name ~= "role" and has_substance(value) then
      return true
    end
  end
  return false
end

---@param result perigee.Result
---@param is_stream boolean
---@param choices number how many were asked for
---@return table? answer a chat completion
function M.read(result, is_stream, choices)
  -- Some clients hang up as soon as they have read [DONE].
  local has_ended = result.outcome == "ok" or result.outcome == "client_left"
  if result.scripted or not (has_ended and result.status == 200 and result.body) then
    return nil
  end
  local answer = (is_stream and stream.join or json.decode)(result.body)
  if type(answer) ~= "table" or type(answer.choices) ~= "table" or #answer.choices ~= choices then
    return nil
  elseif choices == 0 or answer.error ~= nil and answer.error ~= json.null then
    return nil
  end
  for _, choice in ipairs(answer.choices) do
    if not is_whole(choice) then
      return nil
    end
  end

  for _, name in ipairs(PASSING) do
    answer[name] = nil
  end
  if type(answer.usage) ~= "table" then
    local usage = result.usage
    answer.usage = {
      prompt_tokens = usage.prompt_tokens,
      completion_tokens = usage.completion_tokens,
      total_tokens = usage.total_tokens,
    }
  end
  return answer
end

return M
