---@meta perigee.core.sqlite
-- Databases that all threads can use. Each has a thread of its own, which takes calls in order.
-- A call whose task is cancelled still happens.
local M = {}

-- Its SQL, then its parameters; false is NULL.
---@alias perigee.core.Statement (string|number|false)[]

-- Each row is by column name.
---@class perigee.core.Rows: { [integer]: table<string, any> }
---@field changes integer

---@alias perigee.core.SqlFailure "full"|"damaged"|"busy"|"constraint"|"closed"|"error"

-- A closed database. A process has eight at most.
---@return integer handle
function M.new() end

-- Waits. Closes what is open, and then opens or creates that file, or ":memory:".
---@param handle integer
---@param path? string
---@param schema? perigee.Schema with a path
---@return table? ok
---@return string? problem
---@return perigee.core.SqlFailure|"newer"|"foreign"|nil
function M.reopen(handle, path, schema) end

-- Waits. Several statements are one transaction.
---@param handle integer
---@param statements perigee.core.Statement[]
---@return perigee.core.Rows[]? results
---@return string? problem
---@return perigee.core.SqlFailure?
function M.run(handle, statements) end

return M
