-- Corrects an answer that came about in stages; see core/ledger/amend.h. A request may have several
-- candidates at once, from a rival or a script, so each is corrected only when it is taken.
local core_split = require("perigee.core.split")

local M = {}

-- They name hosts that engines dial, and an incomplete one can kill an engine.
M.HANDOFF_MEMBERS = {
  "kv_transfer_params",
  "ec_transfer_params",
  "disaggregated_params",
  "bootstrap_host",
  "bootstrap_port",
  "bootstrap_room",
  "bootstrap_pair_key",
}
local HIDDEN = table.concat(M.HANDOFF_MEMBERS, " ") .. " "

---@param s perigee.State
---@param leg integer one that may become the answer
---@param prefill_leg? integer the one that has read its prompt
function M.expect(s, leg, prefill_leg)
  s.unamended = s.unamended or {}
  s.unamended[leg] = prefill_leg or false
end

---@param s perigee.State
---@param leg integer
---@return boolean
function M.is_due(s, leg)
  return s.unamended ~= nil and s.unamended[leg] ~= nil
end

-- Call before a stream's events are passed on, or once a whole answer is complete. Safe to repeat.
---@param s perigee.State
---@param leg integer
function M.amend(s, leg)
  if M.is_due(s, leg) then
    core_split.amend(s, HIDDEN, s.unamended[leg] or nil)
    core_split.amend_body(s, leg)
    s.unamended[leg] = nil
  end
end

return M
