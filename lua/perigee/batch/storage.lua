-- The storage directory: one database, and the files' contents beside it.
local databases = require("perigee.store.database")
local disk = require("perigee.core.disk")
local schema = require("perigee.batch.schema")
local system = require("perigee.core.system")

local M = {}

local DATABASE = "batches.sqlite"
local RESERVE_BYTES = 256 * 1024
local CONTENT_NAME = "^" .. ("%x"):rep(32) .. "$"

---@type perigee.Database
M.db = nil

-- The directory of the files' contents.
---@type string
M.contents = nil

---@class perigee.StorageHandle
---@field database integer
---@field contents string

---@param name string
---@return string path
function M.content_path(name)
  assert(name:find(CONTENT_NAME), "the database names no stored content")
  return M.contents .. "/" .. name
end

---@param directory string
---@return table<string, true>? names
---@return string? problem
local function list(directory)
  local names, listing, problem = {}, disk.list(directory)
  for name in (listing or ""):gmatch("%Z+") do
    names[name] = true
  end
  return listing and names, problem
end

-- Deleting is the cure for a full disk, but the database needs room to record it.
---@return string directory
local function reserve()
  return (M.contents:gsub("files$", "reserve"))
end

-- Waits. Does nothing while there is no room.
function M.refill_reserve()
  if disk.claim(reserve(), true) and not next(list(reserve()) or {}) then
    local draft = disk.draft(reserve())
    draft:append(("\255"):rep(RESERVE_BYTES))
    draft:keep()
    draft:close()
  end
end

-- Waits.
function M.spend_reserve()
  for name in pairs(list(reserve()) or {}) do
    disk.remove(reserve() .. "/" .. name)
  end
end

-- What an upload or a deletion left when the process died.
---@param names table<string, true>
---@return string? problem
local function remove_strays(names)
  local rows, problem = M.db:query("SELECT content FROM files")
  if not rows then
    return problem
  end
  for _, row in ipairs(rows) do
    names[row.content] = nil
  end
  for name in pairs(names) do
    if name:find(CONTENT_NAME) then
      disk.remove(M.content_path(name))
    end
  end
end

---@param home string
---@return string? problem
local function open_database(home)
  local path = home .. "/" .. DATABASE
  local names, problem = list(M.contents)
  if not names then
    return ("%s: %s"):format(M.contents, problem)
  end
  -- A new database would take every file for a stray.
  if next(names) and not disk.is_filled(path) then
    return ("%s is missing or empty, but %s has files: restore it, or remove them"):format(
      path,
      M.contents
    )
  end
  M.db = databases.attach()
  problem = M.db:open(path, schema) or remove_strays(list(M.contents) or {})
  return problem and ("%s: %s"):format(path, problem)
end

-- Waits. On the control thread.
---@param directory string
---@return perigee.StorageHandle? handle for `attach`, on the other threads
---@return string? problem
function M.open(directory)
  directory = directory:match("^(.-.)/*$")
  local home = directory .. "/perigee"
  M.contents = home .. "/files"
  for _, path in ipairs({ directory, home, M.contents }) do
    local ok, problem = disk.claim(path, path ~= directory)
    if not ok then
      return nil, ("%s: %s"):format(path, problem)
    end
  end
  local problem = open_database(home)
  if problem then
    return nil, problem
  end
  M.refill_reserve()
  if next(list(directory .. "/uid_default") or {}) then
    local notice = "production-stack's files in %s/uid_default stay there, and are not served"
    system.log("warning", notice:format(directory))
  end
  return { database = M.db.handle, contents = M.contents }
end

---@param handle perigee.StorageHandle
function M.attach(handle)
  M.db, M.contents = databases.attach(handle.database), handle.contents
end

return M
