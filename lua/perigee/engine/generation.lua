-- /v1/chat/completions and /v1/completions: from a body to sequences in the engine.
local answer = require("perigee.exchange.answer")
local choices = require("perigee.engine.choice")
local fields = require("perigee.engine.fields")
local handoff = require("perigee.engine.handoff")
local jobs = require("perigee.engine.jobs")
local json = require("perigee.core.json")
local media = require("perigee.engine.media")
local parcels = require("perigee.engine.handoff.parcels")
local prompts = require("perigee.engine.prompts")
local replies = require("perigee.engine.replies")
local shapes = require("perigee.engine.shapes")
local tables = require("perigee.util.tables")
local writers = require("perigee.engine.writer")

local M = {}

local DEFAULT_COMPLETION_TOKENS = 16
local MAX_CHOICES = 128
local MAX_STOPS, MAX_STOP_BYTES = 64, 1024
local TOO_LARGE = "'max_tokens' or 'max_completion_tokens' is too large: %d. This model's maximum "
  .. "context length is %d tokens and your request has %d input tokens (%d > %d - %d)."

---@param body table
---@return perigee.engine.Sampling
local function read_sampling(body)
  local stops = fields.strings(body, "stop", MAX_STOPS)
  for _, stop in ipairs(stops) do
    if stop == "" or #stop > MAX_STOP_BYTES then
      fields.refuse("stop", ("A stop string must have 1 to %d bytes."):format(MAX_STOP_BYTES))
    end
  end
  local stop_ids = fields.optional(body, "stop_token_ids", "array") or {}
  return {
    min_tokens = fields.integer(body, "min_tokens", 0) or 0,
    ignore_eos = fields.flag(body, "ignore_eos"),
    stop = stops,
    stop_token_ids = tables.set_of(prompts.check_ids(stop_ids, "stop_token_ids")),
    include_stop_str_in_output = fields.flag(body, "include_stop_str_in_output"),
  }
end

---@param s perigee.engine.State
---@param body table
---@param shape perigee.engine.Shape
---@return perigee.engine.Reply
local function read_reply(s, body, shape)
  local options = fields.optional(body, "stream_options", "object") or {}
  if next(options) and not fields.flag(body, "stream") then
    fields.refuse("stream_options", "Stream options can only be defined when `stream=True`.")
  end
  local final_usage = fields.flag(options, "include_usage")
  return {
    shape = shape,
    id = shape.id_prefix .. jobs.request_id(s),
    created = os.time(),
    model = s.driver.settings.model,
    n = fields.integer(body, "n", 1, MAX_CHOICES) or 1,
    returns_ids = fields.flag(body, "return_token_ids"),
    final_usage = final_usage,
    continuous_usage = final_usage and fields.flag(options, "continuous_usage_stats"),
  }
end

---@param asked integer?
---@param least integer min_tokens
---@param context integer
---@param used integer by the prompt
---@return integer
local function output_limit(asked, least, context, used)
  local limit = asked or context - used
  if limit > context - used then
    fields.refuse("max_tokens", TOO_LARGE:format(limit, context, used, limit, context, used))
  elseif least > limit then
    local template = "min_tokens must be less than or equal to max_tokens=%d, got %d."
    fields.refuse("min_tokens", template:format(limit, least))
  end
  return limit
end

-- The model's state after each prompt.
---@param half perigee.engine.Half
---@param inputs integer[][]
---@return perigee.engine.Writer[]
local function read_prompts(half, inputs)
  if half.receive then
    return parcels.unpack(half.receive(), inputs)
  end
  local states = {}
  for i, prompt in ipairs(inputs) do
    states[i] = writers.new(prompt)
  end
  return states
end

---@param s perigee.engine.State
---@param body table
---@param shape perigee.engine.Shape
---@param inputs integer[][]
---@param max_tokens integer?
local function generate(s, body, shape, inputs, max_tokens)
  local sampling, reply = read_sampling(body), read_reply(s, body, shape)
  local streams, context, limits = fields.flag(body, "stream"), s.driver.settings.max_model_len, {}
  if #inputs * reply.n > prompts.MAX_SEQUENCES then
    fields.refuse("n", ("A request may have at most %d choices."):format(prompts.MAX_SEQUENCES))
  end
  local is_chat, is_encoder = shape == shapes.chat, s.driver.settings.role == "encode"
  local half = is_encoder and media.encode(s, body, is_chat)
    or handoff.read(s, body, reply, #inputs)
  inputs[1] = half.prompt or inputs[1]
  for i, prompt in ipairs(inputs) do
    local limit = output_limit(max_tokens, sampling.min_tokens, context, #prompt)
    limits[i] = half.send and 1 or limit
  end
  if is_chat and not is_encoder and not half.receive then
    media.gather(s, body)
  end

  local states = read_prompts(half, inputs)
  for i, prompt in ipairs(inputs) do
    local chain = jobs.chain(s, body, prompt)
    for variant = 0, reply.n - 1 do
      local choice = choices.new(prompt, states[i]:copy(), variant, limits[i], sampling)
      jobs.submit(s, chain:copy(), #prompt, limits[i], choice, half.receive ~= nil)
    end
  end
  if streams then
    return replies.stream(s, reply)
  end
  jobs.wait(s)
  local document = replies.whole(s, reply)
  if half.send then
    half.send(parcels.pack(inputs, states), document)
  end
  answer.send(s, 200, json.encode(document))
end

---@param s perigee.engine.State
---@param body table
function M.chat(s, body)
  local context = s.driver.settings.max_model_len
  local prompt = prompts.one(prompts.render_chat(body), "messages", context, 1)
  local max_tokens = fields.integer(body, "max_completion_tokens", 1)
    or fields.integer(body, "max_tokens", 1)
  generate(s, body, shapes.chat, { prompt }, max_tokens)
end

---@param s perigee.engine.State
---@param body table
function M.completion(s, body)
  local inputs = prompts.many(body, "prompt", s.driver.settings.max_model_len, 1)
  local max_tokens = fields.integer(body, "max_tokens", 1) or DEFAULT_COMPLETION_TOKENS
  generate(s, body, shapes.completion, inputs, max_tokens)
end

return M
