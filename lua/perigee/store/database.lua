-- A SQLite file of Perigee's: it has a format version, and one process at a time uses it.
-- See core/store/schema.h.
local sqlite = require("perigee.core.sqlite")

local M = {}

---@class perigee.Schema
---@field application_id integer tells this kind of file from all others
---@field migrations string[][] for each format version, the statements that lead to it
---@field is_durable boolean a write outlasts a power cut; otherwise only a crash of the process

---@class perigee.Database
---@field handle integer for `M.attach`, on another thread
local Database = {}
Database.__index = Database

-- Waits. `false` is NULL.
---@param sql string
---@param ... string|number|false
---@return perigee.core.Rows? rows
---@return string? problem
---@return perigee.core.SqlFailure?
function Database:query(sql, ...)
  local results, problem, kind = sqlite.run(self.handle, { { sql, ... } })
  return results and results[1], problem, kind
end

-- Waits. All happen, or none.
---@param statements perigee.core.Statement[]
---@return perigee.core.Rows[]? results
---@return string? problem
---@return perigee.core.SqlFailure?
function Database:transact(statements)
  return sqlite.run(self.handle, statements)
end

function Database:close()
  sqlite.reopen(self.handle)
end

-- Waits. Opens or creates the file in place of any that is open, and brings it to the newest
-- format. A file that is refused stays as it was.
---@param path string or ":memory:"
---@param schema perigee.Schema
---@return string? problem
---@return perigee.core.SqlFailure|"newer"|"foreign"|nil
function Database:open(path, schema)
  local _, problem, kind = sqlite.reopen(self.handle, path, schema)
  return problem, kind
end

---@param handle? integer of a database that another thread has made; a new, closed one if nil
---@return perigee.Database
function M.attach(handle)
  return setmetatable({ handle = handle or sqlite.new() }, Database)
end

return M
