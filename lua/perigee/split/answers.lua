-- Corrects an answer that came about in stages; see core/ledger/amend.h. A request may have several
-- candidates at once, from a rival or a script, so each is corrected only when it is taken.
local core_split = require("perigee.core.split")
local handoff = require("perigee.split.handoff")

local M = {}

local HIDDEN = table.concat(handoff.MEMBERS, " ") .. " "

---@param s perigee.State
---@param leg integer one that may become the answer
---@param prefill_leg? integer the one that has read its prompt
function M.expect(s, leg, prefill_leg)
  s.unamended = s.unamended or {}
  s.unamended[leg] = prefill_leg or false
end

-- Call when the leg's answer is taken, for the client or for a script. Safe to repeat.
---@param s perigee.State
---@param leg integer
function M.amend(s, leg)
  local unamended = s.unamended
  if unamended and unamended[leg] ~= nil then
    core_split.amend(s, HIDDEN, leg, unamended[leg] or nil)
    unamended[leg] = nil
  end
end

return M
