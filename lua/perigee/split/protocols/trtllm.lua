-- TensorRT-LLM: the context engine reads the prompt and makes the first token, and the generation
-- engine goes on from its state.
local answer = require("perigee.request.answer")
local bodies = require("perigee.split.bodies")
local edits = require("perigee.request.edits")
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

---@class perigee.Trtllm: perigee.Protocol
local M = {}

local UNFINISHED = tables.set_of({ "length", "not_finished" })
local HANDOFF = { { "ctx_request_id", "^%-?%d+$" } }
local FINISH_REASON = { "choices", 1, "finish_reason" }
local PARAMETERS = { "choices", 1, "disaggregated_params" }
local INCLUDE_USAGE = { "stream_options", "include_usage" }

-- The Python transceiver crashes without a disagg_request_id, and older builds refuse one.
---@param s perigee.State
local function ask_for_context(s)
  local id = s.version.settings.no_disagg_request_id and ""
    or ',"disagg_request_id":' .. bodies.draw_id()
  edits.set_raw(s, "disaggregated_params", '{"request_type":"context_only"' .. id .. "}")
end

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
---@param reply string
---@return perigee.Stage
local function finish_early(attempt, context, reply)
  local s = attempt.s
  reply = json.set_raw(reply, "prompt_token_ids", nil)
  if s.stream then
    attempt:answer_as_stream(context, as_events(s, reply))
  else
    s.host.leg.set_body(s, context.leg, reply)
  end
  return context
end

function M.run(attempt)
  local s, context = attempt.s, attempt:ask("prefill", ask_for_context)
  local reply = attempt:reply_of(context)
  if not (context and reply) then
    return nil
  end
  local finish_reason = json.get(reply, FINISH_REASON)
  if type(finish_reason) ~= "string" or json.len(reply, "choices") ~= 1 then
    return attempt:reject(
      context,
      "the context engine's reply is not one choice with a finish_reason"
    )
  elseif not UNFINISHED[finish_reason] then
    return finish_early(attempt, context, reply)
  end

  local handoff, ids = json.get_raw(reply, PARAMETERS), json.get_raw(reply, "prompt_token_ids")
  if not handoff or bodies.find_fault(handoff, HANDOFF) then
    return attempt:reject(context, "the context engine gave no valid ctx_request_id")
  elseif ids and ids ~= "null" and not ids:find("^%[%s*%d[%d,%s]*%]$") then
    return attempt:reject(context, "the context engine's prompt_token_ids are not token ids")
  end
  s.pair.key = json.get_raw(handoff, "ctx_request_id")
  return attempt:start("decode", function()
    handoff = json.set_raw(handoff, "request_type", '"generation_only"')
    edits.set_raw(s, "disaggregated_params", handoff)
    if ids and ids ~= "null" then
      edits.set_raw(s, s.dialect.takes_messages[s.path] and "prompt_token_ids" or "prompt", ids)
    end
  end)
end

return M
