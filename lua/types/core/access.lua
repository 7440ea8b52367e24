---@meta perigee.core.access
-- The public port's settings. Each holds for all threads as soon as its call returns.
local M = {}

-- Switches TLS on, or replaces its certificate. A failure changes nothing.
---@param chain string in PEM
---@param key string in PEM
---@param may_be_expired boolean
---@return number? seconds_left
---@return string? problem
function M.set_certificate(chain, key, may_be_expired) end

-- From then on, a request without one of these keys is dispatched at its head, with no body.
---@param identities table<string, string> by key; see perigee.exchange.caller
function M.set_keys(identities) end

-- Call it before any worker starts.
---@param origin string as browsers spell it, or "*"
function M.allow_origin(origin) end

---@param s perigee.State
---@return string? identity of the request's key, if it had a valid one
function M.identity(s) end

return M
