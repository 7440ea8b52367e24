-- A SQLite file of Perigee's: it has a format version, and one process at a time uses it.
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

---@param db perigee.Database
---@param schema perigee.Schema
---@return integer? version
---@return string? problem
---@return string? kind
local function read_version(db, schema)
  local rows, problem, kind = db:query(
    "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) AS objects"
      .. " FROM pragma_application_id, pragma_user_version"
  )
  local file, newest = rows and rows[1], #schema.migrations
  if not file then
    return nil, problem, kind
  elseif file.application_id ~= schema.application_id and file.objects > 0 then
    return nil, "it is another program's database", "foreign"
  elseif file.user_version > newest then
    local message = "it has format %d, from a newer Perigee, and this one knows up to %d"
    return nil, message:format(file.user_version, newest), "newer"
  end
  return math.max(file.user_version, 0)
end

---@param db perigee.Database
---@param schema perigee.Schema
---@return string? problem
---@return string? kind
local function prepare(db, schema)
  -- The lock is held until the file is closed, and the kernel drops it if the process dies.
  db:query("PRAGMA locking_mode = EXCLUSIVE")
  local version, problem, kind = read_version(db, schema)
  if not version then
    return problem, kind
  end
  for _, pragma in ipairs({
    "auto_vacuum = INCREMENTAL",
    "journal_mode = WAL",
    "journal_size_limit = 16777216",
    "synchronous = " .. (schema.is_durable and "FULL" or "NORMAL"),
    "foreign_keys = ON",
  }) do
    local is_needless = version > 0 and pragma:find("^auto_vacuum") -- and it would write
    if not is_needless then
      problem, kind = select(2, db:query("PRAGMA " .. pragma))
    end
    if problem then
      return problem, kind
    end
  end
  for next_version = version + 1, #schema.migrations do
    local statements = {
      { "PRAGMA application_id = " .. schema.application_id },
      { "PRAGMA user_version = " .. next_version },
    }
    for _, sql in ipairs(schema.migrations[next_version]) do
      statements[#statements + 1] = { sql }
    end
    problem, kind = select(2, db:transact(statements))
    if problem then
      return problem, kind
    end
  end
end

-- Waits. Opens or creates the file in place of any that is open, and brings it to the newest
-- format. A file that is refused stays as it was.
---@param path string or ":memory:"
---@param schema perigee.Schema
---@return string? problem
---@return perigee.core.SqlFailure|"newer"|"foreign"|nil
function Database:open(path, schema)
  local problem, kind = select(2, sqlite.reopen(self.handle, path))
  if not problem then
    problem, kind = prepare(self, schema)
  end
  if problem then
    self:close()
  end
  return problem, kind
end

---@param handle? integer of a database that another thread has made; a new, closed one if nil
---@return perigee.Database
function M.attach(handle)
  return setmetatable({ handle = handle or sqlite.new() }, Database)
end

return M
