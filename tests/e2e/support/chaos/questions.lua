-- Draws requests, each with its right answer.
--   id, path, body, headers
--   right        what the model's witness said
--   plan         how strict engines break it
--   is_garbled   an engine has sent garbage for it
local Dice = require("support.chaos.dice")
local Fleet = require("support.chaos.fleet")
local cases = require("support.strict.cases")
local e2e = require("support")
local garbage = require("support.chaos.garbage")
local strict = require("support.strict")
local traffic = require("support.traffic")
local verdict = require("support.chaos.verdict")

local M = {}

local COMPLETIONS = "/v1/completions"

local function garbage_for(more)
  local kinds = Dice.names(garbage.FOR_ANY)
  for _, kind in ipairs(Dice.names(more)) do
    kinds[#kinds + 1] = kind
  end
  return kinds
end

local WHOLE_GARBAGE, STREAM_GARBAGE =
  garbage_for(garbage.FOR_WHOLE), garbage_for(garbage.FOR_STREAMS)

-- What must happen in a run, as the tally names it.
M.FAULTS = {}
for _, kinds in ipairs({ garbage.FOR_ANY, garbage.FOR_WHOLE, garbage.FOR_STREAMS }) do
  for kind in pairs(kinds) do
    table.insert(M.FAULTS, "garbage: " .. kind)
  end
end
for _, how in ipairs(strict.TRIGGERS) do
  table.insert(M.FAULTS, "break: " .. how)
end

-- Prompts share their starts, for the prefix index, and a few are large.
local function simulated(dice)
  local size = dice:one_in(40) and 70000 or dice.roll(2000)
  local text = ("Topic %d. %s Question %d"):format(
    dice.roll(8),
    traffic.filler(size),
    dice.roll(1e6)
  )
  local body = { model = "simulated", stream = true, max_tokens = 4 + dice.roll(50) }
  body.stream_options = dice:one_in(2) and { include_usage = true } or nil
  if dice:one_in(4) then
    body.prompt = text
    return COMPLETIONS, body
  end
  body.messages = { { role = "user", content = text } }
  return traffic.CHAT, body
end

-- Leaves out the stop strings for which docs/resuming.md promises less than the exact answer.
local function strict_case(witness, dice)
  local kind
  repeat
    kind = dice:pick(cases.KINDS)
  until not (kind.stop and (kind.tools or witness.kind ~= "vllm"))
    and (not kind.fleets or kind.fleets[witness.kind])
  local case = cases.draw(witness.kind, { witness, witness }, kind, dice.roll)
  return case.plain and COMPLETIONS or traffic.CHAT, case.body
end

local function plan_breaks(question, dice)
  local breaks = {}
  for i = 1, dice:one_in(4) and 2 or 1 do
    breaks[i] = { dice:pick(strict.TRIGGERS), dice.roll(9) - 1 }
  end
  question.plan = strict.plan(breaks, dice:fork().roll)
  question.headers["x-plan"] = question.plan.headers["x-plan"]
end

local function plan_garbage(run, question, dice)
  local kind = dice:pick(question.body.stream and STREAM_GARBAGE or WHOLE_GARBAGE)
  local left, own_dice = dice:one_in(4) and 2 or 1, dice:fork()
  run.fleet.spoilers[question.id] = function(call, answer)
    if left > 0 then
      left, question.is_garbled = left - 1, true
      run.tally:add("garbage: " .. kind)
      garbage.answer(call, answer, kind, own_dice)
      return true
    end
  end
end

local function ask_witness(witness, question)
  local response = witness:post(question.path, question.body)
  assert(response.status == 200, response.body)
  return verdict.said(response)
end

-- A request that no engine has been told to spoil.
function M.plain(run, dice, model)
  local witness = run.witnesses[model]
  run.serial = run.serial + 1
  local question = { id = "chaos-" .. run.serial }
  question.headers = { ["X-Request-Id"] = question.id }
  if model == "flood" then
    question.path, question.body = COMPLETIONS, { model = model, prompt = "Go", stream = true }
    run.flood_answer = run.flood_answer or ask_witness(witness, question)
    question.right = run.flood_answer
    return question
  elseif model == "simulated" then
    question.path, question.body = simulated(dice)
  else
    question.path, question.body = strict_case(witness, dice)
  end
  if dice:one_in(4) then
    question.body.stream, question.body.stream_options = nil, nil
  end
  question.right = ask_witness(witness, question)
  return question
end

function M.any(run, dice)
  if dice:one_in(2) then
    return M.plain(run, dice, "simulated")
  end
  local question = M.plain(run, dice, dice:pick(Fleet.STRICT_KINDS))
  if dice:one_in(3) then
    plan_garbage(run, question, dice)
  elseif question.body.stream and dice:one_in(2) then
    plan_breaks(question, dice)
  end
  return question
end

function M.bytes(question)
  return e2e.request_bytes("POST", question.path, question.body, question.headers)
end

return M
