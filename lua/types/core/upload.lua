---@meta perigee.core.upload
-- Forms whose file goes to disk as it arrives. The request is handled once it is whole.
local M = {}

---@class perigee.core.Upload
---@field fields table<string, string>
---@field file? perigee.core.DiskFile a draft; without it, none of the following are there
---@field filename string
---@field written integer bytes that the draft has
---@field rest string which it still lacks

-- Once in a thread: a form that is posted to either path of a public listener is an upload.
---@param path string
---@param rooted_path string
---@param directory string
---@param max_size integer of the file
function M.accept(path, rooted_path, directory, max_size) end

---@param s table
---@return perigee.core.Upload?
---@return string? problem with the form
function M.take(s) end

return M
