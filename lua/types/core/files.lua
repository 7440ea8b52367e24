---@meta perigee.core.files
-- A script directory: `*.lua`, `perigee.yaml`, `perigee.yml` and `lib/**/*.lua`, through symbolic
-- links. Ignored: names that start with "." or "#" or end with "~" or "_spec.lua", dangling links,
-- and whatever is not a regular file. At most 4,096 files and 32 MiB, 16 directories deep.
-- All calls wait, while another thread does the work.
local M = {}

-- Starts again if the directory changes meanwhile, and fails after five attempts.
---@param dir string
---@return table<string, string>? files contents by path within `dir`
---@return string fingerprint or the reason for a failure
function M.read_tree(dir) end

-- Opens no file. Equals the fingerprint from `read_tree` until something changes.
---@param dir string
---@return string? fingerprint
---@return string? reason
function M.fingerprint(dir) end

-- Any one regular file, through symbolic links.
---@param path string
---@param max_size integer
---@return string? bytes
---@return string? reason
function M.read(path, max_size) end

return M
