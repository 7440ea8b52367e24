---@meta perigee.core.store
-- The scripts' entries, for all threads. The first `run` starts a thread and opens the file.

---@class perigee.core.StoreCall
---@field verb "get"|"set"|"delete"|"purge"|"search"|"index"|"close"
---@field name string?
---@field now number?
---@field timeout number? after which the call fails, though it still happens
---@field key string?
---@field value string?
---@field ttl number?
---@field tags string? see perigee.store.labels
---@field partition string?
---@field vector string? 32-bit floats
---@field threshold number?
---@field limit integer?

---@class perigee.StoreService
---@field want fun() notes that a script has named a store
---@field run fun(call: perigee.core.StoreCall): any, string? waits
---@field size fun(name: string): integer, integer entries and bytes

---@class perigee.core.store: perigee.StoreService
local M = {}

-- Once, before any `run`.
---@param directory? string nil for memory
---@param max_bytes number
function M.configure(directory, max_bytes) end

---@return boolean
function M.is_wanted() end

---@return { is_indexing: boolean, stores: table<string, { entries: integer, bytes: integer }> }
function M.describe() end

return M
