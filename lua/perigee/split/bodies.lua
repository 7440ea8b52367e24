-- What the protocols share in reading and editing a request's body.
local core_trace = require("perigee.core.trace")
local edits = require("perigee.request.edits")
local ffi = require("ffi")
local json = require("perigee.core.json")

local M = {}

local FIRST_PROMPT = { "prompt", 1 }

---@param s perigee.State
---@return integer
function M.count_prompts(s)
  local first = s.host.request.get_raw(s, FIRST_PROMPT)
  return first and first:find('^["[]') and s.host.request.len(s, "prompt") or 1
end

-- Engines take "2" and 2.0 for 2, so whatever is not plainly one counts as several.
---@param s perigee.State
---@param name string
---@return boolean
local function asks_for_several(s, name)
  local raw = s.host.request.get_raw(s, name)
  return raw ~= nil and raw ~= "null" and tonumber(raw) ~= 1
end

-- Whether an engine would make several requests of it, each with the one hand-off.
---@param s perigee.State
---@param is_per_prompt? boolean each prompt has a hand-off of its own
---@return boolean
function M.is_batch(s, is_per_prompt)
  local get_raw = s.host.request.get_raw
  local embeds, beams = get_raw(s, "prompt_embeds"), get_raw(s, "use_beam_search")
  return not is_per_prompt and M.count_prompts(s) > 1
    or asks_for_several(s, "n")
    or asks_for_several(s, "best_of")
    or embeds ~= nil and embeds ~= "null"
    or beams ~= nil and beams ~= "null" and beams ~= "false"
end

-- vLLM hands over only what has ended by its length, so that token must not be able to stop it.
---@param s perigee.State
function M.limit_to_one_token(s)
  edits.set_raw(s, "max_tokens", "1")
  edits.set_raw(s, "min_tokens", "1")
  if s.host.request.get_raw(s, "max_completion_tokens") then
    edits.set_raw(s, "max_completion_tokens", "1")
  end
end

-- By which two engines find each other. From 2^61, clear of the ids that TensorRT-LLM makes itself,
-- and below 2^62, since SGLang may add to it.
---@return string digits
function M.draw_id()
  local id = core_trace.random_id()
  local high, low = 2 ^ 29 + tonumber(id:sub(1, 8), 16) % 2 ^ 29, tonumber(id:sub(9), 16)
  return (tostring(ffi.cast("uint64_t", high) * 2 ^ 32 + low):gsub("ULL$", ""))
end

-- The first member that an engine would miss, or find to be of another type.
---@param handoff string? JSON
---@param expected string[][] names, each with a pattern for its value
---@return string? name
function M.find_fault(handoff, expected)
  local is_object = handoff and handoff:sub(1, 1) == "{"
  for _, member in ipairs(expected) do
    local raw = is_object and json.get_raw(handoff --[[@as string]], member[1])
    if not (raw and raw:find(member[2])) then
      return member[1]
    end
  end
end

return M
