-- Hugging Face's Text Generation Inference.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local json = require("perigee.core.json")

local M = dialects.new({
  name = "tgi",
  inputs = { "inputs" },
  answer = {
    { "output", "token.text" },
    { "ends", "generated_text" },
    { "prompt_tokens", "details.input_length" },
    { "prompt_tokens", "details.prompt_tokens" }, -- MindIE's name
    { "completion_tokens", "details.generated_tokens" },
    { "finish_reason", "details.finish_reason" },
    { "finish_reason", "details.finish_reason", '"eos_token"', "stop" },
    { "finish_reason", "details.finish_reason", '"stop_sequence"', "stop" },
    { "error", "error" },
    { "whole_output", "generated_text" },
  },

  admit = function(s)
    return admission.by_default(s, s.path == "/generate_stream")
  end,

  -- Its clients choose their exception by `error_type`.
  error_body = function(status, _, message)
    local kind = (status == 429 or status == 503) and "overloaded"
      or status < 500 and "validation"
      or "generation"
    return json.encode({ error = message, error_type = kind })
  end,
})

-- vllm.lua has /generate, and hands it over when the body has `inputs`.
---@type perigee.DialectRoutes
M.routes = { ["/generate_stream"] = { POST = M } }

return M
