---@meta perigee.core.split
-- What a request needs when several engines serve it in stages.
local M = {}

-- Has the leg's answer corrected on its way out; see core/ledger/amend.h.
---@param s table
---@param hidden string names of members, with a space after each; the first call's stay
---@param leg integer
---@param source? integer the leg whose prompt_tokens_details the answer gets, once that is complete
function M.amend(s, hidden, leg, source) end

---@param s table
---@param ... string names of the request's top-level members
---@return string? ... their JSON
function M.pick(s, ...) end

-- As `json.pick`, on a leg's whole answer.
---@param s table
---@param leg integer
---@param ... string
---@return boolean is_object
---@return string? ...
function M.pick_reply(s, leg, ...) end

---@param list string valid JSON
---@return boolean # whether it is a list of one or more token ids
function M.are_ids(list) end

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
