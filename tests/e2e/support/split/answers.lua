-- Writes the strict model's answers, with the members that a hand-off adds.
local cjson = require("cjson")
local steps = require("support.strict.steps")
local wire = require("support.strict.wire")

local M = {}

-- Of any prompt that an engine reads for itself. A decode counts all that it was handed.
M.CACHED_TOKENS = 2

local serial = 0

-- `extras` has JSON members for the `root` and each `choice`, and the usage's `details`.
local function dress(json, extras)
  if extras.details then
    json = json:gsub('"total_tokens":%d+', '%0,"prompt_tokens_details":' .. extras.details)
  end
  if extras.choice then
    json = json:gsub('"finish_reason":', extras.choice .. ",%0")
  end
  return extras.root and json:sub(1, -2) .. "," .. extras.root .. "}" or json
end

local function run(call, ask)
  local is_prefill = call.role == "prefill" or call.role == "encode"
  local made = steps.run(call.mock, ask, is_prefill and 1 or call.evicted_after)
  if not made[#made].finish and is_prefill then
    made[#made].finish = "length"
  elseif not made[#made].finish then
    made[#made + 1] = { tokens = {}, finish = "stop", stop = "recomputed" }
  end
  serial = serial + 1
  return made
end

function M.whole(call, extras)
  local texts, choices = {}, {}
  for i, ask in ipairs(call.asks) do
    texts[i] = wire.whole(call.mock, ask, run(call, ask), serial)
    choices[i] = cjson.decode(texts[i]).choices[1]
    choices[i].index = i - 1
  end
  if #choices > 1 then
    local merged = cjson.decode(texts[1])
    merged.choices = choices
    texts[1] = cjson.encode(merged)
  end
  return dress(texts[1], extras)
end

function M.events(call, extras)
  local events = wire.events(call.mock, call.asks[1], run(call, call.asks[1]), serial)
  for i, event in ipairs(events) do
    events[i] = dress(event, extras)
  end
  return events
end

return M
