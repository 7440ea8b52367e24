-- Anthropic's Messages API.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local json = require("perigee.core.json")

local ERROR_TYPES = {
  [401] = "authentication_error",
  [403] = "permission_error",
  [404] = "not_found_error",
  [413] = "request_too_large",
  [429] = "rate_limit_error",
  [503] = "overloaded_error",
  [504] = "timeout_error",
}

---@param status integer
---@param message string
---@return string
local function error_body(status, _, message)
  local kind = ERROR_TYPES[status] or status < 500 and "invalid_request_error" or "api_error"
  return ('{"type":"error","error":{"type":"%s","message":%s}}'):format(kind, json.encode(message))
end

local ANSWER = {
  { "output", "content.*.text" },
  { "output", "content.*.thinking" },
  { "output", "content.*.input" },
  { "output", "delta.text" },
  { "output", "delta.thinking" },
  { "output", "delta.partial_json" },
  { "ends", "type", '"message_stop"' },
  { "error", "type", '"error"' },
}
for _, within in ipairs({ "", "message." }) do
  -- `input_tokens` leaves out what was cached.
  for _, rule in ipairs({
    { "prompt_tokens", "input_tokens" },
    { "prompt_tokens", "cache_creation_input_tokens" },
    { "prompt_tokens", "cache_read_input_tokens" },
    { "cached_tokens", "cache_read_input_tokens" },
    { "completion_tokens", "output_tokens" },
  }) do
    table.insert(ANSWER, { rule[1], within .. "usage." .. rule[2] })
  end
end
for _, place in ipairs({ "stop_reason", "delta.stop_reason" }) do
  table.insert(ANSWER, { "finish_reason", place })
  for theirs, ours in pairs({
    end_turn = "stop",
    stop_sequence = "stop",
    max_tokens = "length",
    tool_use = "tool_calls",
    refusal = "content_filter",
  }) do
    table.insert(ANSWER, { "finish_reason", place, '"' .. theirs .. '"', ours })
  end
end

local M = dialects.new({
  name = "anthropic",
  identity = { "model", "cache_salt", "chat_template_kwargs" },
  preamble = { "tools" },
  inputs = { "system", "messages" },
  answer = ANSWER,
  admit = admission.by_member,
  error_body = error_body,
  error_event = function(status, code, message)
    return "event: error\ndata: " .. error_body(status, code, message) .. "\n\n"
  end,
})

---@type perigee.DialectRoutes
M.routes = {
  ["/v1/messages"] = { POST = M },
  ["/v1/messages/count_tokens"] = { POST = dialects.variant(M, { is_uncached = true }) },
}

return M
