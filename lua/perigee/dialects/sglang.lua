-- SGLang's own /generate. vllm.lua has that route, and hands it over by the body.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local json = require("perigee.core.json")

return dialects.new({
  name = "sglang",
  identity = { "model", "lora_path" },
  inputs = { "text", "input_ids" },
  answer = {
    { "output", "text" },
    { "prompt_tokens", "meta_info.prompt_tokens" },
    { "cached_tokens", "meta_info.cached_tokens" },
    { "completion_tokens", "meta_info.completion_tokens" },
    { "finish_reason", "meta_info.finish_reason.type" },
    { "ends", "", "[DONE]" },
    { "error", "error" },
  },
  admit = admission.by_default,

  error_body = function(_, _, message)
    return json.encode({ error = { message = message } })
  end,
})
