---@meta perigee.core.disk
-- Large files and their directories, on threads of their own. A call that waits returns a string,
-- or nil, a problem and its kind. It still happens if its task is cancelled.
local M = {}

---@alias perigee.core.DiskFailure "full"|"missing"|"error"

---@class perigee.core.DiskFile
local File = {}

-- Waits. Gives less than `size` only at the end.
---@param offset integer
---@param size integer
---@return string? bytes
---@return string? problem
---@return perigee.core.DiskFailure?
function File:read(offset, size) end

-- Waits. Once this has failed, so does every later call.
---@param bytes string
---@return string? ok
---@return string? problem
---@return perigee.core.DiskFailure?
function File:append(bytes) end

-- Waits until a draft is durable.
---@return string? name in its directory
---@return string? problem
---@return perigee.core.DiskFailure?
function File:keep() end

-- Removes a draft that was not kept. Safe to repeat, and the collector does it too.
function File:close() end

-- The first read opens it.
---@param path string
---@return perigee.core.DiskFile
function M.open(path) end

-- A new file with a random name, which only this user can read.
---@param directory string
---@return perigee.core.DiskFile
function M.draft(directory) end

-- Waits. Makes the directory, or checks that no other user controls it.
---@param path string with no final slash
---@param is_private boolean it must be this user's, not root's, and gets mode 0700
---@return string? ok
---@return string? problem
function M.claim(path, is_private) end

-- Waits.
---@param directory string
---@return string? names each followed by a NUL
---@return string? problem
function M.list(directory) end

-- Waits. Succeeds if the file exists and is not empty.
---@param path string
---@return string? ok
function M.is_filled(path) end

-- Waits. Succeeds if it is gone already.
---@param path string
---@return string? ok
---@return string? problem
function M.remove(path) end

return M
