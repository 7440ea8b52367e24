---@meta perigee.core.leg
-- The running exchange's legs, by number. Only `forward` waits: see perigee.core.exchange.wait.
---@class perigee.core.leg
local M = {}

-- Sends the request as it is now.
---@param s table
---@param meter perigee.core.Meter
---@param capacity integer?
---@param target string
---@param expects_stream boolean
---@param detached boolean?
---@param role string
---@param is_strict? boolean the engine ends every stream with finish reasons and [DONE]
---@param is_side? boolean it says nothing of the engine's speed
---@param added? string members for the end of the body, each with a comma in front
---@param is_role_exact? boolean it waits in that stage's line of the queue
---@return integer? leg 0 if it is detached
---@return "full"|"too_many_legs"|"overloaded"|nil refusal
function M.start(
  s,
  meter,
  capacity,
  target,
  expects_stream,
  detached,
  role,
  is_strict,
  is_side,
  added,
  is_role_exact
)
end

---@param s table
---@param leg integer
---@return boolean over
---@return integer? status
---@return boolean failed
---@return boolean is_events
---@return boolean? seems_hung until `hold_to_move` has been called, or there is a head
function M.poll(s, leg) end

-- If it is the latest leg and its head is not yet in, relays it if that is a 200.
-- Waits until the leg is
-- over or has another head. It may return nothing, and is then called again.
---@param s table
---@param leg integer
---@return boolean? relayed
---@return boolean? complete
---@return boolean? is_events
function M.forward(s, leg) end

---@param s table
---@param leg integer
---@return string? reason
---@return string? cause
---@return string? report the data of the engine's error event
function M.failure(s, leg) end

-- If the leg's backend is being evacuated or hangs, holds what it brings, until `relay`.
---@param s table
---@param leg integer
---@return boolean is_held
function M.hold_to_move(s, leg) end

---@param s table
---@param leg integer
---@param name string
---@return string?
function M.header(s, leg, name) end

---@param s table
---@param leg integer
---@param name string
---@param value string|number|nil
function M.set_header(s, leg, name, value) end

-- Makes the leg's head the answer's, unless one has gone out.
---@param s table
---@param leg integer
---@param status integer
function M.use_head(s, leg, status) end

-- From here on C passes the body to the client, and ends the answer if the leg completes.
---@param s table
---@param leg integer
function M.relay(s, leg) end

---@param s table
---@param leg integer
---@return string? event nil if no whole one is waiting
---@return string? data
function M.next_event(s, leg) end

-- Until the next call of `next_event`, plain events are recast and passed on as they come.
---@param s table
---@param leg integer
---@param form string a perigee.Form as JSON; the first that is given stays the leg's
function M.recast(s, leg, form) end

-- Keeps the whole body, rather than pausing the engine.
---@param s table
---@param leg integer
function M.collect(s, leg) end

---@param s table
---@param leg integer
---@return string
function M.body(s, leg) end

---@param s table
---@param leg integer a complete one
---@param body string
function M.set_body(s, leg, body) end

---@param s table
---@param leg integer
function M.cancel(s, leg) end

---@class perigee.core.LegSummary
---@field prompt_tokens? integer
---@field completion_tokens? integer
---@field cached_tokens? integer
---@field output_events integer
---@field output_bytes integer
---@field started_at number monotonic
---@field first_output_at? number
---@field finish_reason? string
---@field has_error boolean

---@param s table
---@param leg integer
---@return perigee.core.LegSummary
function M.summary(s, leg) end

return M
