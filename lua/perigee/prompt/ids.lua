-- Whether a request's token ids are those of its prompt as it is now. They carry a stamp of what
-- was tokenized, so they outlast an edit that is undone, and no other.
local exact = require("perigee.core.exact")
local fleet = require("perigee.fleet")
local hash = require("perigee.core.hash").hash
local metrics = require("perigee.metrics.precise")
local question = require("perigee.prompt.question")

local M = {}

-- With any of these, the engine reads something other than the ids.
local UNSUPPORTED = { "truncate_prompt_tokens", "prompt_embeds" }

---@param s perigee.State
---@return string
function M.salt(s)
  local salt = s.host.request.get(s, "cache_salt")
  return type(salt) == "string" and salt or ""
end

---@param s perigee.State
---@param members string from perigee.prompt.question
---@return integer
function M.stamp(s, members)
  return hash(members, hash(M.salt(s), hash(s.model)))
end

---@param s perigee.State
---@return boolean
local function is_supported(s)
  for _, name in ipairs(UNSUPPORTED) do
    if (s.host.request.get_raw(s, name) or "null") ~= "null" then
      return false
    end
  end
  return s.dialect.generates[s.path] == true
end

---@param s perigee.State
---@return integer? count
---@return string? reason
local function find(s)
  if not is_supported(s) then
    return nil, "unsupported"
  elseif s.host.tokens.has_fixed_tokens(s) and s.dialect.takes_messages[s.path] then
    return nil, "media"
  elseif s.host.tokens.has_fixed_tokens(s) then
    local pool = fleet.current.pools[s.model]
    local model = pool and pool.members[1].upstream_model or s.model
    local count, problem = s.host.tokens.read(s, model, M.salt(s), "prompt")
    s.asked = not count and s.asked or nil -- those ids have been replaced
    return count, problem and (problem == "no_room" and "too_large" or "unsupported")
  end
  local asked = s.asked
  local members = asked and question.members(s)
  if asked and members and asked.stamp == M.stamp(s, members) then
    return asked.count, asked.reason
  end
  return nil, "edited"
end

-- Call when the prompt has been read. Replaces the estimate, or sets `s.inexact` to why not.
---@param s perigee.State
---@param count? integer of ids that are known to be this prompt's
function M.attach(s, count)
  s.inexact = nil
  if not count then
    count, s.inexact = find(s)
  end
  if count then
    s.prompt_tokens = count
    s.inexact = not s.host.tokens.use(s, count) and "edited" or nil
  end
end

---@param s perigee.State
---@param member perigee.Member
function M.count_dispatch(s, member)
  local basis = s.inexact or exact.state(member.handle)
  metrics.count_dispatch(member.url, basis)
  if s.has_timeline then
    s.host.record.note(s, "precise", basis)
  end
end

return M
