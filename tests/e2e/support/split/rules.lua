-- What the engines of a split fleet demand of any request. A breach raises { violation }.
local cjson = require("cjson")
local loop = require("support.loop")
local util = require("luassert.util")

local M = {}

-- stylua: ignore
local COMMON = { "model", "messages", "prompt", "stream", "stream_options", "max_tokens",
  "max_completion_tokens", "min_tokens", "n", "stop", "user", "logprobs", "top_logprobs", "tools",
  "add_generation_prompt", "continue_final_message", "mm_processor_kwargs", "media_io_kwargs" }

function M.demand(condition, format, ...)
  if not condition then
    error({ violation = format:format(...) })
  end
  return condition
end

-- Decodes without losing what a double or a Lua table would: a long integer becomes "#DIGITS", and
-- an empty array { "#none" }.
function M.exact(json)
  local marked = json:gsub("([:,[]%s*)(" .. ("%d"):rep(16) .. "+)", '%1"#%2"')
  return cjson.decode((marked:gsub("%[%]", '["#none"]')))
end

function M.demand_same(expected, actual, what)
  local is_same = util.deepcompare(expected, actual, true)
  M.demand(is_same, "%s is %s, not %s", what, cjson.encode(actual), cjson.encode(expected))
end

local last_id = 0

-- The digits of a new integer that no double holds.
function M.long_id()
  last_id = last_id + 1
  return ("92233720368%07d1"):format(last_id)
end

function M.check_members(body, extensions)
  local known = {}
  for _, names in ipairs({ COMMON, extensions }) do
    for _, name in ipairs(names) do
      known[name] = true
    end
  end
  for name in pairs(body) do
    M.demand(known[name], "%s is an unknown field", name)
  end
  M.demand(body.stream or not body.stream_options, "stream_options needs stream")
end

function M.demand_one_token(call)
  M.demand(not call.json.stream, "a prefill is streamed")
  M.demand(call.json.max_tokens == 1 and call.asks[1].cap == 1, "a prefill has more than one token")
end

function M.demand_one_sequence(call)
  M.demand(#call.asks == 1, "one hand-off is for %d sequences", #call.asks)
end

-- Uses up what a prefill left under `key`. It must be the cache of this very prompt.
function M.redeem(call, key, ask)
  local kept = M.demand(call.world.caches[key], "no prefill has left %s", tostring(key))
  M.demand(not kept.is_used, "%s is used twice", key)
  kept.is_used = true
  M.demand_same(kept.prompt, (ask or call.asks[1]).prompt, "the decode's prompt")
  return kept
end

-- Waits as an engine does: without end, unless the router hangs up, which raises { gone }.
function M.await(call, condition)
  loop.poll(function()
    return call.socket.ended or condition()
  end, math.huge)
  if call.socket.ended then
    error({ gone = true })
  end
end

return M
