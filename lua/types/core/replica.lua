---@meta perigee.core.replica
-- What a replica tells the others, and what it makes of their news. For the control thread.
-- `changes` are in the format of core/replica/outbox.c, and can be concatenated.
local M = {}

-- Whether all threads note their changes, for `take`. From the first call on, pins are dated.
---@param is_open boolean
function M.collect(is_open) end

---@return string changes since the last call
---@return boolean is_whole false if there was no room for some
function M.take() end

---@param changes string
---@param backends table<string, perigee.core.Backend> by URL
function M.apply(changes, backends) end

-- Starts `next_stored` afresh.
function M.rewind() end

---@return string? changes for the next few buckets or pins; nil after the last
function M.next_stored() end

---@class perigee.core.Holding
---@field start integer blocks before it
---@field before string the hash of the last of those
---@field blocks string four bytes for each
---@field block_tokens number

---@param backend perigee.core.Backend
---@return perigee.core.Holding[] # its part of the prefix index, the least recently used first
function M.holdings(backend) end

---@param url string
---@param blocks string
---@param block_tokens number
---@return string change
function M.placement(url, blocks, block_tokens) end

---@param backend perigee.core.Backend
---@return integer in_prefill
---@return integer in_decode
---@return number pending_tokens
---@return number active_tokens
---@return number sent uncached tokens, ever
function M.own_load(backend) end

---@param backend perigee.core.Backend
---@param ... number as from `own_load`, summed; but the last is what is new since the last call
function M.set_others_load(backend, ...) end

---@return string secret in hexadecimal; it seeds the prefix hashes
function M.secret() end

---@param secret string
function M.set_secret(secret) end

return M
