---@meta perigee.core.hash
local M = {}

-- The top 53 bits of XXH64: the same in every version and on every machine.
---@param text string
---@param seed? integer from 0, the default, to 2^53
---@return integer # at least 0 and below 2^53
function M.hash(text, seed) end

---@param text string
---@return string # SHA-256, as 64 lower-case hex digits
function M.digest(text) end

---@param name string
---@return string # its version 5 UUID in the DNS namespace
function M.uuid5(name) end

-- Takes a time that depends on the lengths alone.
---@param a string
---@param b string
---@return boolean
function M.equal(a, b) end

return M
