-- OpenAI's API, with the routes that vLLM adds to it. responses.lua has /v1/responses.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local json = require("perigee.core.json")
local url = require("perigee.util.url")

local M = dialects.new({
  name = "openai",
  has_plain_errors = true,
  generates = { ["/v1/chat/completions"] = true, ["/v1/completions"] = true },
  takes_messages = { ["/v1/chat/completions"] = true },
  -- An adapter is a model here, but to SGLang's own API. The template's arguments change its
  -- output.
  identity = { "model", "lora_path", "cache_salt", "chat_template", "chat_template_kwargs" },
  preamble = { "tools", "functions" },
  inputs = { "messages", "prompt", "input", "query", "documents", "text_1", "text_2" },
  also_shape = {
    "add_generation_prompt",
    "add_special_tokens",
    "continue_final_message",
    "prompt_embeds",
    "reasoning_effort",
    "truncate_prompt_tokens",
  },

  admit = function(s)
    local model, stream = s.host.request.index(s)
    if not model then
      return admission.by_member(s, true)
    end
    s.original_model, s.model, s.stream = model, model, stream == true
  end,

  error_body = function(status, code, message)
    local kind = status == 429 and "rate_limit_error"
      or status < 500 and "invalid_request_error"
      or "server_error"
    local template = '{"error":{"message":%s,"type":"%s","param":null,"code":%s}}'
    return template:format(json.encode(message), kind, json.encode(code))
  end,
})

-- Tokenizing, speech and images: routed by their model, with no prompt that an engine caches.
local uncached =
  { is_uncached = true, generates = {}, takes_messages = {}, admit = admission.by_member }
local other = dialects.variant(M, uncached)

local form = dialects.variant(other, {
  admit = admission.by_form,
  answer = {
    { "output", "text" },
    { "output", "delta" },
    { "output", "choices.*.delta.content" },
    { "prompt_tokens", "usage.prompt_tokens" },
    { "prompt_tokens", "usage.input_tokens" },
    { "completion_tokens", "usage.completion_tokens" },
    { "completion_tokens", "usage.output_tokens" },
    { "error", "error" },
  },
})

---@param s perigee.State
---@param model string
local function put_in_query(s, model)
  s.query = s.query
    and ("&" .. s.query)
      :gsub("&model=[^&]*", function()
        return "&model=" .. url.escape(model)
      end)
      :sub(2)
end

local voices = dialects.variant(other, {
  admit = function(s)
    return admission.without_body(s, url.parameter(s.query, "model"), put_in_query)
  end,
})

---@type perigee.DialectRoutes
M.routes = {
  ["/v1/chat/completions"] = { POST = M },
  ["/v1/completions"] = { POST = M },
  ["/v1/embeddings"] = { POST = M },
  ["/v1/rerank"] = { POST = M },
  ["/rerank"] = { POST = M },
  ["/v1/score"] = { POST = M },
  ["/score"] = { POST = M },
  ["/tokenize"] = { POST = other },
  ["/detokenize"] = { POST = other },
  ["/v1/audio/speech"] = { POST = other },
  ["/v1/images/generations"] = { POST = other },
  ["/v1/audio/transcriptions"] = { POST = form },
  ["/v1/audio/translations"] = { POST = form },
  ["/v1/images/edits"] = { POST = form },
  ["/v1/audio/voices"] = { GET = voices },
}

return M
