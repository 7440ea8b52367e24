-- Judges what a client got: exactly the right answer, or an error that it cannot miss.
local assert = require("luassert")
local garbage = require("support.chaos.garbage")
local transcript = require("support.strict.transcript")

local M = {}

local TEXTS = { "text", "content", "reasoning", "reasoning_content", "call" }
-- No request here deserves a 400 or a 404.
local ERRORS =
  { [408] = true, [429] = true, [500] = true, [502] = true, [503] = true, [504] = true }

local function is_stream(response)
  return (response.headers["content-type"] or ""):find("^text/event%-stream") ~= nil
end

-- All that must be the same from any engine. How much of the prompt it had cached need not be.
local function comparable(said)
  if said.usage then
    said.usage.prompt_tokens_details = nil
  end
  return said
end

function M.said(response)
  if is_stream(response) then
    return comparable(transcript.of_events(response.events))
  end
  assert(type(response.json) == "table", "a wrong answer: it is not JSON")
  return comparable({ choices = response.json.choices, usage = response.json.usage })
end

-- Raises unless these events are the start of the right answer. Returns what they say, and whether
-- an engine's garbage was among them.
function M.check_start(question, events)
  local readable = {}
  for _, event in ipairs(events) do
    local is_garbage = question.is_garbled and event.data == garbage.NOT_JSON
    readable[#readable + 1] = not is_garbage and event or nil
  end
  local said = comparable(transcript.of_events(readable))
  for _, name in ipairs(TEXTS) do
    local part = said[name] or ""
    assert.equal((question.right[name] or ""):sub(1, #part), part, "a wrong answer")
  end
  return said, #readable < #events
end

local function judge_stream(question, response, may_be_cut)
  local said, has_garbage = M.check_start(question, response.events)
  if not response.complete then
    assert(may_be_cut, "a stream was cut with no error event")
    return "error: cut off"
  end
  assert(response.unparsed == "", "a wrong answer: it ends in half an event")
  if said.error then
    return "error: event " .. tostring(said.error.code)
  elseif has_garbage then
    return "error: the engine's garbage"
  end
  -- An estimate says that it is one.
  if said.usage and said.usage.estimated and question.right.usage then
    said.usage = question.right.usage
  end
  assert.same(question.right, said, "a wrong answer")
  return "right"
end

-- Returns "right" or "error: WHICH", or raises. `response` has been read to its end, and is nil if
-- the connection ended first. `may_be_cut` is for a client that left the router no other way.
function M.judge(question, response, may_be_cut)
  assert.is_nil((question.plan or {}).refusal, "an engine was sent a bad request")
  if not response then
    return "error: no response"
  end
  -- A request that timed out in its head has no id yet.
  if response.status ~= 408 then
    assert.equal(question.id, response.headers["x-request-id"], "another request's answer")
  end
  if response.status ~= 200 then
    assert(ERRORS[response.status], "a good request was refused")
    local detail = type(response.json) == "table" and response.json.error
    local code = type(detail) == "table" and type(detail.code) == "string" and detail.code
    return ("error: %d%s"):format(response.status, code and " " .. code or "")
  elseif is_stream(response) then
    return judge_stream(question, response, may_be_cut)
  elseif not response.complete then
    return "error: cut off"
  elseif question.is_garbled and response.body == garbage.NOT_JSON then
    return "error: the engine's garbage"
  end
  assert.same(question.right, M.said(response), "a wrong answer")
  return "right"
end

return M
