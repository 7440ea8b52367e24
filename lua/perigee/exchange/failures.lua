-- Each error that a proxied request can end in. Those marked `plain` keep production-stack's status
-- and exact body, since programs match on them.
local M = {}

local RETRY_SOON = { ["retry-after"] = "1" }
local OF_BACKEND = { is_backends = true }

---@param outcome perigee.Outcome
---@param status integer
---@param code string
---@param message string
---@param extra? { plain?: boolean, headers?: table<string, string>, is_backends?: boolean }
---@return perigee.Failure
local function failure(outcome, status, code, message, extra)
  extra = extra or {}
  return {
    outcome = outcome,
    status = status,
    code = code,
    message = message,
    plain = extra.plain,
    headers = extra.headers,
    is_backends = extra.is_backends,
  }
end

---@param code string
---@param cause string
---@param plain? boolean
---@return perigee.Failure
local function invalid(code, cause, plain)
  return failure("rejected", 400, code, "Invalid request: " .. cause .. ".", { plain = plain })
end

local BAD_BODIES = {
  not_object = invalid("invalid_body", "request body must be a JSON object", true),
  missing_model = invalid("missing_model", "missing 'model' in request body", true),
  model_type = invalid("invalid_model", "'model' must be a string"),
  repeated_model = invalid("invalid_model", "'model' appears more than once"),
}

---@param problem string from perigee.core.request.index
---@param cause? string of a syntax error
---@param offset? integer
---@param coding? string the request's Content-Encoding
---@return perigee.Failure
function M.bad_body(problem, cause, offset, coding)
  if problem ~= "syntax" then
    return BAD_BODIES[problem]
  elseif coding and coding:lower() ~= "identity" then
    local message = "Invalid request: a compressed body (Content-Encoding) is not supported."
    return failure("rejected", 415, "unsupported_encoding", message)
  end
  local detail = ("%s at byte %d"):format(cause, offset)
  if cause == "nested too deeply" then
    return invalid("json_too_deep", "request body is " .. detail .. " (--max-json-depth)")
  elseif cause == "invalid UTF-8" then
    return invalid("invalid_utf8", "request body has " .. detail)
  end
  -- The body has to stay as it is, so the detail travels beside it.
  local syntax = invalid("invalid_json", "request body must be valid JSON", true)
  syntax.headers = { ["x-perigee-error"] = detail }
  return syntax
end

M.no_default_model = invalid(
  "missing_model",
  "missing 'model', and the router has neither just one model nor a --default-model"
)
M.bad_inference_header =
  invalid("invalid_body", "Inference-Header-Content-Length is not the length of a JSON object")
M.unknown_response =
  failure("rejected", 404, "not_found", "No backend is known to have a response with that id.")

---@param cause string
---@return perigee.Failure
function M.bad_form(cause)
  return invalid("invalid_form", "request body must be a multipart form, but " .. cause)
end

---@param path string
---@param hint? string
---@return perigee.Failure
function M.no_route(path, hint)
  return failure(
    "rejected",
    404,
    "not_found",
    ("There is no route %s%s."):format(path:sub(1, 200), hint or "")
  )
end

M.form_with_extras =
  invalid("invalid_form", "a fleet that serves in stages takes no vllm_xargs in a form")
M.unsplittable = invalid(
  "unsplittable",
  "this model is served in stages, which takes a chat or a completion with one prompt "
    .. "and one choice"
)

---@param most integer
---@return perigee.Failure
function M.too_many_prompts(most)
  local cause = "this model is served in stages, which takes %d prompts in a request at most"
  return invalid("unsplittable", cause:format(most))
end

-- A model's name is the client's text, and may be as long as its body.
---@param model string
---@return string
local function shortened(model)
  return #model > 1024 and model:sub(1, 1024) .. "..." or model
end

---@param model string
---@return perigee.Failure
function M.unknown_model(model)
  local message = ("Model %s not found."):format(shortened(model))
  return failure("rejected", 400, "unknown_model", message, { plain = true })
end

M.no_engine_id = invalid("missing_engine_id", "missing target Engine Id", true)

-- An id is the client's bytes, which need not be UTF-8.
---@param id string
---@return perigee.Failure
function M.unknown_engine(id)
  local message = ("Engine with Id %s not found."):format((shortened(id):gsub("[^ -~]", "?")))
  return failure("rejected", 400, "unknown_engine", message, { plain = true })
end

---@param id string
---@param model string
---@return perigee.Failure
function M.not_on_engine(id, model)
  local message = ("Engine with Id %s does not serve model %s."):format(id, shortened(model))
  return failure("rejected", 400, "unknown_model", message, { plain = true })
end

---@param model string
---@return perigee.Failure
function M.no_backend(model)
  local message = "Model '%s' is temporarily unavailable. Please try again later."
  local extra = { plain = true, headers = RETRY_SOON }
  return failure("unavailable", 503, "no_backend", message:format(shortened(model)), extra)
end

---@param message string
---@param status? integer
---@return perigee.Failure
function M.refused(message, status)
  return failure("unavailable", status or 503, "refused", message)
end

---@param status integer
---@param code string
---@param message string
---@return perigee.Failure
local function busy(status, code, message)
  return failure("unavailable", status, code, message, { headers = RETRY_SOON })
end

M.full = busy(429, "full", "Every backend is at its capacity.")
M.queue_full = busy(429, "queue_full", "Too many requests are waiting (--max-queue).")
M.queue_timeout = busy(503, "queue_timeout", "No backend had room in time (--queue-timeout).")
M.overloaded = busy(503, "overloaded", "The router is out of memory.")
M.too_many_legs = busy(503, "too_many_legs", "The request made too many upstream requests.")
M.evicted = busy(503, "evicted", "The engines keep evicting the request.")
M.draining = busy(503, "draining", "The backend is being drained.")
M.shutting_down = busy(503, "shutting_down", "The router stopped before the answer was whole.")
M.timeout = failure("timeout", 504, "timeout", "The request took too long (--request-timeout).")
M.internal_error = failure("failed", 500, "internal_error", "The router failed; see its log.")

-- The script's message may hold anything, so only the log has it.
---@param name string
---@return perigee.Failure
function M.script_error(name)
  local message = ("The router's script '%s' failed; see its log."):format(name)
  return failure("script_error", 500, "script_error", message)
end

-- A leg's `prepare` has.
---@param reason any
---@return perigee.Failure
function M.given_up(reason)
  return failure("unavailable", 503, tostring(reason or "given_up"), "A script gave the leg up.")
end

---@param reason string
---@param cause string
---@param refusal? string why the answer could not be resumed
---@return perigee.Failure
function M.leg_failed(reason, cause, refusal)
  cause = reason == "recomputed" and "the engine evicted the request" or cause
  if refusal then
    cause = ("%s, and the answer cannot be resumed (%s)"):format(cause, refusal:sub(1, 200))
  end
  if reason == "unreachable" then
    local message = "No backend could be reached: " .. cause .. "."
    return failure("unavailable", 502, "attempts_spent", message, OF_BACKEND)
  elseif reason == "overloaded" then
    return busy(503, reason, "The router is overloaded: " .. cause .. ".")
  end
  local timed_out = reason == "timeout" or reason == "stall"
  local message = "The backend failed: " .. cause .. "."
  return failure(
    timed_out and "timeout" or "failed",
    timed_out and 504 or 502,
    "backend_" .. reason,
    message,
    OF_BACKEND
  )
end

return M
