-- Rewrites the request for the leg that goes on. Whatever is not named here stays as it came.
local alignment = require("recompute.alignment")
local tokenizer = require("recompute.tokenizer")
local ways = require("recompute.ways")

local M = {}

-- The output is part of the prompt now, and a hand-off was for the last engine.
local ALWAYS_DROPPED = { "kv_transfer_params", "prompt_logprobs", "return_prompt_text", "echo" }
local CHAT_ONLY = {
  "messages",
  "tools",
  "tool_choice",
  "functions",
  "function_call",
  "parallel_tool_calls",
  "modalities",
  "response_format",
  "reasoning_effort",
  "include_reasoning",
  "metadata",
  "max_completion_tokens",
  "top_logprobs",
  "documents",
  "chat_template",
  "chat_template_kwargs",
  "add_generation_prompt",
  "continue_final_message",
  "mm_processor_kwargs",
  "media_io_kwargs",
  "n",
}
-- By a tokenizer, around a prompt.
local MAX_ADDED_TOKENS = 2
local CAPS = { "max_completion_tokens", "max_tokens", "n_predict" }

---@param req perigee.Request
---@param names string[]
local function drop(req, names)
  for _, name in ipairs(names) do
    if req:get_raw(name) then
      req:set(name, nil)
    end
  end
end

---@param job recompute.Job
---@param name string
local function lower_by_output(job, name)
  local given = job:number(name)
  if given and given > 0 then
    job.req:set(name, math.max(given - job:count(), 0))
  end
end

-- False if there is no telling how many tokens are left: completions would default to 16.
---@param job recompute.Job
---@return boolean|"spent"
local function to_ids(job)
  local req, progress = job.req, job.progress
  local cap = job:cap()
  if not cap then
    local context = tokenizer.context_length(req, job.backend)
    cap = context and context - progress.prompt_tokens
  end
  if not cap or not alignment.settle(job) then
    return false
  end
  if job:count() >= cap then
    return "spent"
  end

  if job.is_chat then
    req:set("logprobs", job:has("logprobs") and (job:number("top_logprobs") or 0) or nil)
    drop(req, CHAT_ONLY)
    req.path = req.path:gsub("/chat/completions$", "/completions")
  end
  drop(req, { "truncate_prompt_tokens" })
  req:set("prompt", progress:ids())
  req:set("max_tokens", cap - job:count())
  return true
end

---@param req perigee.Request
---@param place perigee.Place
---@param text string
local function append(req, place, text)
  local known = req:get(place)
  req:set(place, (type(known) == "string" and known or "") .. text)
end

---@param job recompute.Job
local function continue_message(job)
  local req, progress, text = job.req, job.progress, job:content() .. job.gap
  local last_is = job.memory.first.abilities.last_assistant
  local is_assistants = req:get({ "messages", -1, "role" }) == "assistant"
  if not (is_assistants and (job:has("continue_final_message") or last_is == "continued")) then
    if is_assistants and last_is == "user" then
      req:set({ "messages", -1, "role" }, "user")
    end
    req:insert("messages", { role = "assistant" })
  end

  local content = req:get({ "messages", -1, "content" })
  if type(content) == "table" and #content > 0 then
    append(req, { "messages", -1, "content", -1, "text" }, text)
  else
    append(req, { "messages", -1, "content" }, text)
  end
  -- Engines and their versions differ in which of the two they read.
  for _, name in ipairs(progress.reasoning ~= "" and { "reasoning", "reasoning_content" } or {}) do
    append(req, { "messages", -1, name }, progress.reasoning)
  end
  req:set("continue_final_message", true)
  req:set("add_generation_prompt", false)
end

---@param job recompute.Job
local function continue_prompt(job)
  local req, text = job.req, job.progress.text .. job.gap
  local last = req:get({ "prompt", -1 })
  if type(last) == "number" then
    req:insert("prompt", text)
  elseif type(last) == "table" then
    req:insert({ "prompt", -1 }, text)
  else
    append(req, last and { "prompt", -1 } or "prompt", text)
  end
end

-- The cap for a completion that had none on its first engine, and would get this one's default.
---@param job recompute.Job
---@return integer?
local function room_in_context(job)
  local req, backend = job.req, job.backend
  local prompt = req:get({ "prompt", 1 }) or req:get("prompt")
  local context = type(prompt) == "string" and tokenizer.context_length(req, backend)
  local used = context and tokenizer.count(req, backend, prompt)
  return used and context - used - MAX_ADDED_TOKENS or nil
end

---@param job recompute.Job
---@return boolean|"spent"
local function to_text(job)
  local req, cap = job.req, job:cap()
  if not (cap or job.is_chat) and job.backend.abilities.default_max_tokens then
    cap = room_in_context(job)
    if not cap then
      return false
    end
  end
  if cap and job:count() >= cap then
    return "spent"
  end
  for _, name in ipairs(cap and CAPS or {}) do
    if name == "max_tokens" or job:number(name) then
      req:set(name, cap - job:count())
    end
  end
  if job.is_chat then
    continue_message(job)
  else
    continue_prompt(job)
  end
  return true
end

-- Edits the request for this backend.
---@param job recompute.Job
---@param backend perigee.Backend
---@return boolean ok
---@return string? reason
function M.prepare(job, backend)
  local memory = job.memory
  local refusal
  job.backend, job.made = backend, nil
  job.way, refusal = ways.choose(job, backend)
  if job.way == "resend" then
    memory.by_ids[backend.url], memory.last_by_ids = false, false
    return true
  end

  job.hands_over = job.way == "ids" and job:offers_tools()
  job.top_logprobs = job:number("top_logprobs") or 0
  local done = job.way == "ids" and to_ids(job)
  if job.way == "ids" and not done then
    job.no_ids = true
    job.way, refusal = ways.choose(job, backend)
  end
  -- The count of tokens is right only if the ids end where the text does.
  if job.way == "text" and job:shares_tokens(backend) and job.progress.text ~= "" then
    alignment.settle(job)
    job.way, refusal = ways.choose(job, backend)
  end
  done = done or job.way == "text" and to_text(job)
  if done ~= true then
    return false, done or refusal or "engine"
  end

  drop(job.req, ALWAYS_DROPPED)
  lower_by_output(job, "min_tokens")
  if job:is_reasoning() then
    lower_by_output(job, "thinking_token_budget")
  else
    drop(job.req, { "thinking_token_budget" })
  end
  memory.last_by_ids = job.way == "ids"
  memory.by_ids[backend.url] = memory.last_by_ids
  return true
end

return M
