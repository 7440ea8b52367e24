-- One stage of a request: what its leg changes in the request and, once it has started, that leg.
local edits = require("perigee.exchange.edits")

-- Names of top-level members, each followed by its JSON, or by false to remove it.
---@alias perigee.Changes (string|false)[]

---@class perigee.StageRequest
---@field changes? perigee.Changes
---@field changes_for? fun(s: perigee.State, member: perigee.Member): perigee.Changes
---@field request_id? string

---@class perigee.Stage
---@field attempt perigee.Attempt
---@field role string
---@field request perigee.StageRequest
---@field is_whole boolean its reply is for the router, so it is not streamed
---@field leg integer
---@field member perigee.Member
local Stage = {}
Stage.__index = Stage

local NOT_STREAMED = { "stream", "false", "stream_options", false }
local NO_REQUEST = {}

---@param attempt perigee.Attempt
---@param role string
---@param request? perigee.StageRequest
---@param is_whole boolean
---@return perigee.Stage
function Stage.new(attempt, role, request, is_whole)
  return setmetatable({
    attempt = attempt,
    role = role,
    request = request or NO_REQUEST,
    is_whole = is_whole,
    leg = 0,
    member = false,
  }, Stage)
end

---@param s perigee.State
---@param changes perigee.Changes?
---@param added string
---@return string added
local function apply(s, changes, added)
  for i = 1, changes and #changes or 0, 2 do
    ---@cast changes perigee.Changes
    added = edits.set_member(s, changes[i] --[[@as string]], changes[i + 1] or nil, added)
  end
  return added
end

-- For `dispatch`, once the backend is chosen: so the policy sees the client's request.
---@param member perigee.Member
---@return string added members for the end of the body
function Stage:complete(member)
  local s, request, added = self.attempt.s, self.request, ""
  local embeddings = self.role ~= "decode" and self.attempt.embeddings
  if self.is_whole then
    added = apply(s, NOT_STREAMED, added)
  end
  if embeddings then
    added = apply(s, { "ec_transfer_params", embeddings }, added)
  end
  if request.request_id then
    edits.set_header(s, "x-request-id", request.request_id)
  end
  added = apply(s, request.changes, added)
  return request.changes_for and apply(s, request.changes_for(s, member), added) or added
end

return Stage
