---@meta perigee.core.exchange
-- The running exchange's answer. Once that is over, writing does nothing.
---@class perigee.core.exchange
local M = {}

-- Returns when a leg, the client or the queue has changed, or time is up. The caller looks again.
---@param s table
---@param timeout? number seconds
function M.wait(s, timeout) end

-- Lets other tasks of this thread call `wake`.
---@param s table
function M.allow_wake(s) end

-- Ends that exchange's `wait`, or its next one. Does nothing once the exchange is gone.
---@param s table
function M.wake(s) end

-- The head goes out with the first write, and can be replaced until then.
---@param s table
---@param status integer
---@param headers? table<string, string|number>
---@param length? integer of a body that is written in pieces
function M.set_head(s, status, headers, length) end

---@param s table
function M.drop_head(s) end

---@param s table
---@param bytes string
---@param last? boolean ends the answer, and closes the legs
---@return boolean congested
function M.write(s, bytes, last) end

---@param s table
---@return boolean
function M.congested(s) end

-- Before the answer has begun: keeps its body too, unless that grows past the size.
---@param s table
---@param max_size integer
function M.keep_copy(s, max_size) end

---@param s table
---@return string? body so far
function M.copy(s) end

-- Ends the answer so that the client sees it is not whole.
---@param s table
function M.cut(s) end

---@param s table
---@return boolean committed the head has gone out
---@return boolean ended
---@return integer status 0 while there is no head
---@return boolean? is_empty no byte of the body has gone out
function M.progress(s) end

---@param s table
---@return number arrived_at monotonic
---@return number ended_at or now
function M.times(s) end

-- Joins the queue or, if it is there already, gives up its turn.
---@param s table
---@param model string
---@param priority number
---@param rank number
---@param pass_on boolean the next in line might be able to go
---@param stage? string a role, which then has a line of its own
---@return boolean has_place
function M.queue(s, model, priority, rank, pass_on, stage) end

---@param s table
function M.unqueue(s) end

-- Has the line routed again from its head, unless that is under way.
---@param s perigee.State
---@return boolean has_turn
function M.ask_for_turn(s) end

-- Whether another request in its line has the turn, and this one is not the first.
---@param s perigee.State
---@return boolean
function M.is_out_of_turn(s) end

return M
