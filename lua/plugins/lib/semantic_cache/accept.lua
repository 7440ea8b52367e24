-- Hook: whether the answer to a similar question will do. Candidates come best first.
local guards = require("semantic_cache.guards")

---@class semantic_cache.Candidate
---@field asked string this request's text
---@field stored string the text that was answered
---@field similarity number at least the threshold
---@field age number in seconds
---@field answer table a chat completion

---@param _req perigee.Request
---@param candidate semantic_cache.Candidate
---@return boolean accepted
---@return string? reason for the request's timeline
return function(_req, candidate)
  local reason = guards.refusal(candidate.asked, candidate.stored)
  return reason == nil, reason
end
