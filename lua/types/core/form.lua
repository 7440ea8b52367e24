---@meta perigee.core.form
-- The running exchange's request, when its body is a multipart form.
local M = {}

---@param s table
---@param name string
---@return string? fields a JSON object of strings, without files or values of over 64 KiB.
--- After 1 MiB it takes only `name`
---@return integer|string count_or_problem how many parts have that name
function M.fields(s, name) end

-- Changes or adds a field, and leaves every other byte alone.
---@param s table
---@param name string one that needs no quoting
---@param value string
function M.set(s, name, value) end

return M
