---@meta perigee.core.redis
-- A connection to Redis, for one task at a time.
local M = {}

---@class perigee.core.Redis
local Redis = {}

-- Waits until it is connected, has failed or has more bytes. Call it before the first `send`.
---@param timeout? number seconds
function Redis:wait(timeout) end

---@return string? cause why it is of no more use
function Redis:failure() end

---@param ... string|integer a command's words
function Redis:send(...) end

---@return any reply nil if none is whole yet; false for Redis's nil
---@return boolean? is_error
function Redis:reply() end

function Redis:close() end

-- Connects in the background.
---@param host string
---@param port integer
---@param tls boolean
---@param timeout number seconds
---@return perigee.core.Redis
function M.open(host, port, tls, timeout) end

return M
