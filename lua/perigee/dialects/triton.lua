-- Triton's inference protocol and its generate extension. The model is in the path.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local failures = require("perigee.exchange.failures")
local json = require("perigee.core.json")
local opaque = require("perigee.exchange.opaque")
local tables = require("perigee.util.tables")
local url = require("perigee.util.url")

local PREFIX = "/v2/models/"
-- A longer JSON header passes unread, since it would take the scripts' memory.
local MAX_HEAD = 1024 * 1024
local ACTIONS = tables.set_of({ "/infer", "/generate", "/generate_stream" })

---@param path string
---@return string? name still escaped
---@return string? rest
local function split_path(path)
  return path:match("^/v2/models/([^/]+)(/.*)$")
end

---@param s perigee.State
---@param model string
local function put_in_path(s, model)
  local _, rest = split_path(s.path)
  s.path = rest and PREFIX .. url.escape(model) .. rest or s.path
end

-- With binary tensors, which its clients send by default, only the body's start is JSON.
---@param s perigee.State
---@param length string
---@return perigee.Failure?
local function adopt_binary(s, length)
  local count, head = tonumber(length:match("^%d+$") or ""), "{}"
  if not count then
    return failures.bad_inference_header
  elseif count > 0 then
    local start = s.host.request.body_start(s, math.min(count, MAX_HEAD))
    local is_whole = #start == math.min(count, MAX_HEAD)
    head = is_whole and (count > MAX_HEAD and head or json.validate(start)) or ""
  end
  if head:sub(1, 1) ~= "{" then
    return failures.bad_inference_header
  end
  opaque.adopt(s, head, put_in_path)
end

local M = dialects.new({
  name = "triton",
  has_model_in_path = true,
  inputs = { "text_input", "prompt", "inputs" },
  answer = {
    { "output", "text_output" },
    { "output", "outputs.*.data" },
    { "prompt_tokens", "num_input_tokens" },
    { "completion_tokens", "details.generated_tokens" },
    { "finish_reason", "finish_reason" },
    { "finish_reason", "details.finish_reason" },
    { "finish_reason", "details.finish_reason", '"eos_token"', "stop" },
    { "error", "error" },
  },

  admit = function(s)
    local name, rest = split_path(s.path)
    local action = rest and rest:gsub("^/versions/[%w_-]+", "")
    if not (name and ACTIONS[action]) then
      return failures.no_route(s.path)
    end
    local length = s.host.request.header(s, "inference-header-content-length")
    local coding = s.host.request.header(s, "content-encoding")
    local failure
    if coding and coding ~= "identity" then
      opaque.adopt(s, "{}", put_in_path)
    elseif length then
      failure = adopt_binary(s, length)
    else
      failure, s.put_model = admission.index(s), put_in_path
    end
    return failure or admission.accept(s, url.unescape(name), action == "/generate_stream")
  end,

  error_body = function(_, _, message)
    return json.encode({ error = message })
  end,
})

---@type perigee.DialectRoutes
M.routes = { [PREFIX] = { POST = M } }

return M
