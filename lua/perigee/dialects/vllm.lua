-- vLLM's /generate. Each line of a stream has all the text so far, and nothing has a count or marks
-- the end. SGLang's route of that name passes as this too.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local json = require("perigee.core.json")
local tgi = require("perigee.dialects.tgi")

local M = dialects.new({
  name = "vllm",
  inputs = { "prompt", "text", "input_ids" },
  answer = {
    { "output", "text" },
    { "prompt_tokens", "meta_info.prompt_tokens" },
    { "cached_tokens", "meta_info.cached_tokens" },
    { "completion_tokens", "meta_info.completion_tokens" },
  },
  streams_lines = true,
  echoes_prompt = true,

  admit = function(s)
    local is_valid = not admission.index(s)
    if is_valid and s.host.request.get_raw(s, "inputs") then
      s.dialect = tgi
      return tgi.admit(s)
    end
    return admission.by_default(s)
  end,

  error_body = function(_, _, message)
    return json.encode({ error = message })
  end,
})

---@type perigee.DialectRoutes
M.routes = { ["/generate"] = { POST = M } }

return M
