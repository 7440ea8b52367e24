-- A request's text, its tokens, and how many of those each backend has cached. Each is worked out
-- once, until the next edit.
local ffi = require("ffi")
local fleet = require("perigee.fleet")
local ids = require("perigee.prompt.ids")

local floor = math.floor

local M = {}

-- About right for English under the common tokenizers.
M.BYTES_PER_TOKEN = 4

-- The blocks that each backend has, by its slot, of the one request that asked last.
local slots, matched = 0, nil ---@type integer, any
local matched_for, block_tokens = nil, 0 ---@type perigee.State?, number
-- If that request has token ids, the exact index's answers so far.
local exact_by_slot ---@type table<integer, integer>?

-- The index may have changed since, or the request is over and must not be kept alive.
function M.forget_match()
  matched_for = nil
end

---@param s perigee.State
function M.forget(s)
  if s.prompt_tokens or s.prompt_text then
    s.prompt_tokens, s.prompt_text, matched_for = false, nil, nil
  end
end

---@param s perigee.State
---@return string
function M.text(s)
  s.prompt_text = s.prompt_text
    or s.dialect.text(function(name)
      return s.host.request.get(s, name)
    end)
  return s.prompt_text
end

-- Call before a leg starts, too: that is charged with what was read last.
---@param s perigee.State
---@return integer
function M.tokens(s)
  if not s.prompt_tokens then
    local pool = fleet.current.pools[s.model]
    s.prompt_tokens = s.host.prompt.read(s, s.dialect.prompt_layout, pool and pool.members[1].meter)
    if s.is_precise then
      ids.attach(s)
    end
  end
  return s.prompt_tokens --[[@as integer]]
end

---@param s perigee.State
---@param slot integer one that must fit
local function match(s, slot)
  if slot >= slots or fleet.current.slots > slots then
    -- C trusts `slots`, and any call can raise when a script has spent the stack.
    local needed = math.max(slot + 1, fleet.current.slots)
    matched, slots, matched_for = ffi.new("uint32_t[?]", needed), needed, nil
  end
  M.tokens(s)
  block_tokens = s.host.prompt.match(s, matched, slots)
  matched_for = s
  exact_by_slot = s.is_precise and not s.inexact and {} or nil
end

-- The blocks that each backend of the fleet has, by its slot. Valid until the next match.
---@param s perigee.State
---@return integer[]
function M.matched_blocks(s)
  if matched_for ~= s or fleet.current.slots > slots then
    match(s, 0)
  end
  return matched
end

---@param s perigee.State
---@param member perigee.Member
---@return integer
function M.cached_tokens(s, member)
  local slot = member.slot
  if not slot then
    local fake = member.view --[[@as perigee.testing.BackendFields]]
    return math.min(fake.cached_tokens or 0, M.tokens(s))
  elseif matched_for ~= s or slot >= slots then
    match(s, slot)
  end
  local estimate = floor(matched[slot] * block_tokens)
  if not exact_by_slot then
    return estimate
  end
  exact_by_slot[slot] = exact_by_slot[slot] or s.host.tokens.cached(s, member.handle, estimate)
  return exact_by_slot[slot]
end

return M
