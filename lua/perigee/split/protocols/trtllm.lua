-- TensorRT-LLM: the context engine reads the prompt and makes the first token, and the generation
-- engine goes on from its state.
local answer = require("perigee.exchange.answer")
local bodies = require("perigee.split.bodies")
local core_split = require("perigee.core.split")
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

---@class perigee.Trtllm: perigee.Protocol
local M = {}

local UNFINISHED = tables.set_of({ '"length"', '"not_finished"' })
local INCLUDE_USAGE = { "stream_options", "include_usage" }

-- The Python transceiver crashes without a disagg_request_id, and older builds refuse one.
---@param s perigee.State
---@return perigee.Changes
local function ask_for_context(s)
  local id = s.version.settings.no_disagg_request_id and ""
    or ',"disagg_request_id":' .. bodies.draw_id()
  return { "disaggregated_params", '{"request_type":"context_only"' .. id .. "}" }
end

local CONTEXT = { changes_for = ask_for_context }

-- A whole answer as the stream that it would have been.
---@param s perigee.State
---@param reply string
---@return string events
local function as_events(s, reply)
  local event, usage = json.set_raw(reply, "usage", nil), json.get_raw(reply, "usage")
  local message = json.get_raw(reply, { "choices", 1, "message" })
  if message then
    for i = 1, json.len(message, "tool_calls") or 0 do
      if json.len(message, { "tool_calls", i, "function" }) then
        message = json.set_raw(message, { "tool_calls", i, "index" }, tostring(i - 1))
      end
    end
    event = json.set_raw(event, { "choices", 1, "message" }, nil)
    event = json.set_raw(event, { "choices", 1, "delta" }, message)
    event = json.set_raw(event, "object", '"chat.completion.chunk"')
  end
  local events = { answer.frame(event) }
  -- Unless the client wants it, the ledger counts it and takes it out.
  local is_read = s.host.request.get(s, INCLUDE_USAGE) == true
    or not s.version.settings.no_stream_usage
  if usage and is_read then
    events[2] = answer.frame(json.set_raw(json.set_raw(event, "choices", "[]"), "usage", usage))
  end
  return table.concat(events) .. answer.frame("[DONE]")
end

---@param attempt perigee.Attempt
---@param context perigee.Stage
---@return perigee.Stage
local function finish_early(attempt, context)
  local s = attempt.s
  local reply = json.set_raw(s.host.leg.body(s, context.leg), "prompt_token_ids", nil)
  reply = json.set_raw(reply, { "choices", 1, "disaggregated_params" }, nil)
  if s.stream then
    attempt:answer_as_stream(context, as_events(s, reply))
  else
    s.host.leg.set_body(s, context.leg, reply)
  end
  return context
end

---@param attempt perigee.Attempt
---@return perigee.Stage?
function M.run(attempt)
  local s, context = attempt.s, attempt:ask("prefill", CONTEXT)
  local is_there, choices, ids = attempt:read(context, "choices", "prompt_token_ids")
  if not (context and is_there) then
    return nil
  end
  -- What lies between the brackets is JSON only if there is just one.
  local choice = choices and choices:sub(1, 1) == "[" and choices:sub(2, -2) or ""
  local _, finish_reason, handoff = json.pick(choice, "finish_reason", "disaggregated_params")
  if not (finish_reason and finish_reason:sub(1, 1) == '"') then
    return attempt:reject(
      context,
      "the context engine's reply is not one choice with a finish_reason"
    )
  elseif not UNFINISHED[finish_reason] then
    return finish_early(attempt, context)
  end

  local _, key = json.pick(handoff or "", "ctx_request_id")
  if not (handoff and key and key:find("^%-?%d+$")) then
    return attempt:reject(context, "the context engine gave no valid ctx_request_id")
  end
  s.pair.key = key
  local changes =
    { "disaggregated_params", json.set_raw(handoff, "request_type", '"generation_only"') }
  if ids and ids ~= "null" then
    if not core_split.are_ids(ids) then
      return attempt:reject(context, "the context engine's prompt_token_ids are not token ids")
    end
    changes[3], changes[4] =
      s.dialect.takes_messages[s.path] and "prompt_token_ids" or "prompt", ids
  end
  return attempt:start("decode", { changes = changes })
end

return M
