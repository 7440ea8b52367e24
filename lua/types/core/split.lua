---@meta perigee.core.split
-- What a request needs when several engines serve it in stages.
local M = {}

-- Call when a leg is taken for the answer. Events are corrected by the ledger.
---@param s table
---@param hidden string names of members, with a space after each; the first call's stay
---@param source? integer the leg whose prompt_tokens_details the answer gets, once that is complete
function M.amend(s, hidden, source) end

-- Corrects a leg's body, if that is a whole JSON answer.
---@param s table
---@param leg integer
function M.amend_body(s, leg) end

-- Fails a leg, even a complete one, as if it had never had a head.
---@param s table
---@param leg integer
---@param reason "bad_handoff"|"timeout"|"stall"
---@param cause string
function M.reject(s, leg, reason, cause) end

-- A complete leg's body, which has been replaced, is a stream of events from now on.
---@param s table
---@param leg integer
function M.as_events(s, leg) end

-- Where a leg would be sent again on a new connection, it fails as "stale" instead.
---@param s table
---@param leg integer
function M.send_once(s, leg) end

---@param s table
---@param leg integer
---@return boolean
function M.has_output(s, leg) end

return M
