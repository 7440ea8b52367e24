-- vLLM's /generate. Each line of a stream has all the text so far, and nothing has a count or marks
-- the end. TGI and SGLang have routes of that name too.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local json = require("perigee.core.json")
local sglang = require("perigee.dialects.sglang")
local tgi = require("perigee.dialects.tgi")

local M ---@type perigee.Dialect

---@param s perigee.State
---@return perigee.Dialect
local function by_body(s)
  local function has(name) -- without copying it
    return s.host.request.get_start(s, name, 0) or s.host.request.len(s, name)
  end
  return has("inputs") and tgi or (has("text") or has("input_ids")) and sglang or M
end

M = dialects.new({
  name = "vllm",
  inputs = { "prompt" },
  answer = { { "output", "text" } },
  streams_lines = true,
  echoes_prompt = true,
  by_body = by_body,

  admit = function(s)
    s.dialect = admission.index(s) and M or by_body(s)
    return (s.dialect == M and admission.by_default or s.dialect.admit)(s)
  end,

  error_body = function(_, _, message)
    return json.encode({ error = message })
  end,
})

---@type perigee.DialectRoutes
M.routes = { ["/generate"] = { POST = M } }

return M
