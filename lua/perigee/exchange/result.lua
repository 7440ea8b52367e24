-- `result`: how a request ended, for `on_finish`.
local prompt = require("perigee.prompt")

local M = {}

---@param s perigee.State
---@param summary perigee.core.LegSummary
---@param input integer
---@return integer
local function estimate_output(s, summary, input)
  local dialect = s.dialect
  if s.sends_events or s.stream and dialect.streams_lines then
    return summary.output_events -- each is about one token
  end
  local tokens = math.ceil(summary.output_bytes / prompt.BYTES_PER_TOKEN)
  return math.max(tokens - (dialect.echoes_prompt and input or 0), 0)
end

---@param s perigee.State
---@param summary? perigee.core.LegSummary nil if no engine worked on the request
---@return perigee.Usage
local function usage_of(s, summary)
  if not summary then
    return { prompt_tokens = 0, completion_tokens = 0, total_tokens = 0, estimated = true }
  end
  local input, output = summary.prompt_tokens, summary.completion_tokens
  local estimated = input == nil
  if estimated then
    input = prompt.tokens(s)
    output = output or estimate_output(s, summary, input)
  end
  return {
    prompt_tokens = input,
    completion_tokens = output or 0,
    total_tokens = input + (output or 0),
    cached_tokens = summary.cached_tokens,
    estimated = estimated or nil,
  }
end

---@param s perigee.State
---@return perigee.Result
function M.of(s)
  local host = s.host
  local committed, _, status = host.exchange.progress(s)
  local arrived, ended = host.exchange.times(s)
  local summary = s.leg and host.leg.summary(s, s.leg) or nil
  local engine_status = s.leg and select(2, host.leg.poll(s, s.leg))
  local refused = engine_status and engine_status >= 400
  local never_reached = s.leg and host.leg.failure(s, s.leg) == "unreachable"
  local has_error = refused or summary and summary.has_error
  local first_output = summary and not refused and summary.first_output_at
  local notes, backend_notes = host.record.notes(s)

  return {
    outcome = s.outcome or not summary and "responded" or has_error and "engine_error" or "ok",
    status = committed and status or nil,
    backend = s.member and s.member.view or nil,
    finish_reason = summary and summary.finish_reason,
    usage = usage_of(s, not refused and not never_reached and summary or nil),
    timings = {
      queue = s.queued,
      first_token = first_output and first_output - arrived or nil,
      total = ended - arrived,
    },
    body = s.is_captured and host.exchange.copy(s) or nil,
    scripted = s.has_script_output or s.is_scripted or nil,
    notes = notes,
    backend_notes = backend_notes,
  }
end

return M
