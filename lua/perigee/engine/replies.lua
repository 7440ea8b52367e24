-- Sends a generation to its client: whole, or as an event per token.
local answer = require("perigee.exchange.answer")
local json = require("perigee.core.json")

local NULL = json.null

local M = {}

local FINGERPRINT = "perigee-simulated"
local EVENT_HEADERS = { ["content-type"] = "text/event-stream; charset=utf-8" }
local MAX_EVENTS_PER_WRITE = 64

---@class perigee.engine.Reply
---@field shape perigee.engine.Shape
---@field id string
---@field created integer
---@field model string
---@field n integer choices per prompt
---@field returns_ids boolean
---@field final_usage boolean
---@field continuous_usage boolean

---@param reply perigee.engine.Reply
---@param object string
---@param choices table[]
---@return table
local function envelope(reply, object, choices)
  return {
    id = reply.id,
    object = object,
    created = reply.created,
    model = reply.model,
    system_fingerprint = FINGERPRINT,
    choices = json.array(choices),
  }
end

---@param prompt integer
---@param completion integer
---@return table
local function usage(prompt, completion)
  return {
    prompt_tokens = prompt,
    completion_tokens = completion,
    total_tokens = prompt + completion,
  }
end

-- A prompt counts once, however many choices it has.
---@param reply perigee.engine.Reply
---@param jobs perigee.engine.Job[]
---@return table
local function total_usage(reply, jobs)
  local prompt, cached, completion = 0, 0, 0
  for i, job in ipairs(jobs) do
    completion = completion + job.generated
    if (i - 1) % reply.n == 0 then
      prompt, cached = prompt + job.prompt_tokens, cached + job.cached_tokens
    end
  end
  local total = usage(prompt, completion)
  total.prompt_tokens_details = { cached_tokens = cached }
  return total
end

---@param s perigee.engine.State with jobs that have all finished
---@param reply perigee.engine.Reply
---@return table document
function M.whole(s, reply)
  local shape, entries = reply.shape, {}
  local document = envelope(reply, shape.object, entries)
  for i, job in ipairs(s.jobs) do
    local choice = assert(job.choice)
    local entry = shape.whole(table.concat(choice.texts))
    entry.index, entry.logprobs = i - 1, NULL
    entry.finish_reason, entry.stop_reason = choice.finish_reason, choice.stop_reason or NULL
    entry.token_ids = reply.returns_ids and choice.ids or NULL
    local holder = shape.prompt_ids_at_root and document or entry
    holder.prompt_token_ids = reply.returns_ids and choice.prompt or NULL
    entries[i] = entry
  end
  document.usage = total_usage(reply, s.jobs)
  return document
end

---@param reply perigee.engine.Reply
---@param index integer of the choice, from 0
---@param choice perigee.engine.Choice
---@param position integer of the token, or 0 for the shape's opening
---@return string event
local function event_of(reply, index, choice, position)
  local shape = reply.shape
  local entry = position == 0 and { delta = shape.opening } or shape.delta(choice.texts[position])
  local document = envelope(reply, shape.chunk_object, { entry })
  entry.index, entry.logprobs, entry.finish_reason = index, NULL, NULL
  if position > 0 then
    entry.token_ids = reply.returns_ids and { choice.ids[position] } or NULL
  end
  if position == #choice.ids and choice.finish_reason then
    entry.finish_reason, entry.stop_reason = choice.finish_reason, choice.stop_reason or NULL
  end
  if position == (shape.opening and 0 or 1) then
    local holder = shape.prompt_ids_at_root and document or entry
    holder.prompt_token_ids = reply.returns_ids and choice.prompt or NULL
  end
  document.usage = reply.continuous_usage and usage(#choice.prompt, position) or nil
  return "data: " .. json.encode(document) .. "\n\n"
end

-- As in vLLM, the head goes at once, and the first event when the prefill is over. A slow reader
-- does not slow the generation.
---@param s perigee.engine.State
---@param reply perigee.engine.Reply
function M.stream(s, reply)
  s.host.exchange.set_head(s, 200, EVENT_HEADERS)
  s.sends_events = true
  answer.write(s, "")

  local sent, open = {}, #s.jobs
  while open > 0 do
    s.progress:wait()
    local events = {}
    for i, job in ipairs(s.jobs) do
      local choice = assert(job.choice)
      sent[i] = sent[i] or (reply.shape.opening and -1 or 0)
      while choice.ids[1] and sent[i] < #choice.ids do
        sent[i] = sent[i] + 1
        events[#events + 1] = event_of(reply, i - 1, choice, sent[i])
        if choice.finish_reason and sent[i] == #choice.ids then
          open = open - 1
        end
        if #events == MAX_EVENTS_PER_WRITE then
          answer.write(s, table.concat(events))
          events = {}
        end
      end
    end
    answer.write(s, table.concat(events))
  end

  if reply.final_usage then
    local document = envelope(reply, reply.shape.chunk_object, {})
    document.usage = total_usage(reply, s.jobs)
    answer.write(s, answer.frame(json.encode(document)))
  end
  s.host.exchange.write(s, answer.frame("[DONE]"), true)
end

return M
