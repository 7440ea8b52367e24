-- What the protocols share in reading and editing a request's body.
local core_split = require("perigee.core.split")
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
---@param raw string?
---@return boolean
local function is_several(raw)
  return raw ~= nil and raw ~= "null" and tonumber(raw) ~= 1
end

-- Whether an engine would make several requests of it, each with the one hand-off.
---@param s perigee.State
---@param is_per_prompt? boolean each prompt has a hand-off of its own
---@return boolean
function M.is_batch(s, is_per_prompt)
  local n, best_of, embeds, beams =
    core_split.pick(s, "n", "best_of", "prompt_embeds", "use_beam_search")
  return not is_per_prompt and M.count_prompts(s) > 1
    or is_several(n)
    or is_several(best_of)
    or embeds ~= nil and embeds ~= "null"
    or beams ~= nil and beams ~= "null" and beams ~= "false"
end

local ONE_TOKEN = { "max_tokens", "1", "min_tokens", "1" }
local ONE_COMPLETION_TOKEN = { "max_completion_tokens", "1", unpack(ONE_TOKEN) }

-- vLLM hands over only what has ended by its length, so that token must not be able to stop it.
---@param s perigee.State
---@return perigee.Changes
function M.one_token(s)
  return core_split.pick(s, "max_completion_tokens") and ONE_COMPLETION_TOKEN or ONE_TOKEN
end

-- By which two engines find each other. From 2^61, clear of the ids that TensorRT-LLM makes itself,
-- and below 2^62, since SGLang may add to it.
---@return string digits
function M.draw_id()
  return ("%d%09d"):format(math.random(2.4e9, 4.6e9), math.random(0, 1e9 - 1))
end

---@param raw string?
---@return boolean
local function is_text(raw)
  return raw ~= nil and #raw > 2 and raw:sub(1, 1) == '"'
end

-- The first member of vLLM's kv_transfer_params that the other engine would miss, and die of.
---@param ticket string JSON
---@param flag string the member that must be true
---@return string? name
---@return string? blocks their JSON, which not every connector has
function M.find_fault(ticket, flag)
  local _, is_set, blocks, engine, host, port =
    json.pick(ticket, flag, "remote_block_ids", "remote_engine_id", "remote_host", "remote_port")
  return is_set ~= "true" and flag or not is_text(engine) and "remote_engine_id" or not is_text(
    host
  ) and "remote_host" or not (port and port:find("^%d+$")) and "remote_port" or nil,
    blocks
end

return M
