-- The ways in which a dialect finds a request's model. Each returns what is wrong, if anything.
local core_form = require("perigee.core.form")
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local json = require("perigee.core.json")
local opaque = require("perigee.exchange.opaque")

local M = {}

---@param s perigee.State
---@return string? model
---@return perigee.Failure? failure
local function default_model(s)
  local models, first_seen = fleet.current.models, fleet.current.first_seen
  -- The only model may have no backend just now.
  local once_served = not models[1]
    and not next(first_seen, (next(first_seen)))
    and next(first_seen)
  local model = s.version.settings.default_model or not models[2] and models[1] or once_served
  return model or nil, not model and failures.no_default_model or nil
end

---@param s perigee.State
---@param model string
---@param stream boolean
function M.accept(s, model, stream)
  s.original_model, s.model, s.stream = model, model, stream
end

-- Validates the body, which need not have a model.
---@param s perigee.State
---@return perigee.Failure? failure
---@return string? model
function M.index(s)
  local model, problem, cause, offset = s.host.request.index(s)
  if not model and problem ~= "missing_model" then
    local coding = s.host.request.header(s, "content-encoding")
    return failures.bad_body(problem --[[@as string]], cause, offset, coding)
  end
  return nil, model
end

---@param s perigee.State
---@return boolean
local function asks_for_stream(s)
  return s.host.request.get_raw(s, "stream") == "true"
end

-- The body's `model`, which is added if it is missing.
---@param s perigee.State
---@param is_strict? boolean production-stack refuses that, so only --default-model changes it
---@return perigee.Failure?
function M.by_member(s, is_strict)
  local failure, model = M.index(s)
  if not (failure or model) then
    if is_strict and not s.version.settings.default_model then
      return failures.bad_body("missing_model")
    end
    model, failure = default_model(s)
    if model then
      edits.set(s, "model", model)
    end
  end
  return failure or M.accept(s, assert(model), asks_for_stream(s))
end

local function nowhere() end

-- For an API with one model to a server. A `model` in the body still chooses the pool.
---@param s perigee.State
---@param stream? boolean as the body says, if nil
---@return perigee.Failure?
function M.by_default(s, stream)
  local failure, model = M.index(s)
  -- "None" is how MindIE's clients ask for no adapter.
  if not failure and (not model or model == "" or model == "None") then
    s.put_model = nowhere
    model, failure = default_model(s)
  end
  return failure or M.accept(s, assert(model), stream or stream == nil and asks_for_stream(s))
end

-- For a request without a body.
---@param s perigee.State
---@param model? string
---@param put_model? fun(s: perigee.State, model: string)
---@return perigee.Failure?
function M.without_body(s, model, put_model)
  local failure
  if not model then
    model, failure = default_model(s)
  end
  opaque.adopt(s, "{}", put_model or nowhere)
  return failure or M.accept(s, assert(model), false)
end

---@param s perigee.State
---@param model string
local function put_in_form(s, model)
  core_form.set(s, "model", model)
end

-- The field `model` of a multipart form.
---@param s perigee.State
---@return perigee.Failure?
function M.by_form(s)
  if s.version.services.host then -- a script's spec gives the fields as its body
    local failure = M.by_member(s)
    return failure or opaque.adopt(s, s.host.request.body(s), nowhere)
  end
  local fields, count = core_form.fields(s, "model")
  if not fields then
    return failures.bad_form(count --[[@as string]])
  elseif count > 1 then
    return failures.bad_body("repeated_model")
  end
  local model, failure = json.get(fields, "model"), nil
  if not model and count == 1 then
    return failures.bad_body("model_type")
  elseif not model or model == "" then
    model, failure = default_model(s)
    if model then
      put_in_form(s, model)
    end
  end
  opaque.adopt(s, fields, put_in_form)
  local stream = json.get(fields, "stream")
  return failure or M.accept(s, assert(model), stream ~= nil and stream:lower() == "true")
end

return M
