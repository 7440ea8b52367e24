-- Stored files: their records, reading them and making them. Whatever waits fails with nil, a
-- problem and its kind, which is "full" for a full disk.
local disk = require("perigee.core.disk")
local storage = require("perigee.batch.storage")
local system = require("perigee.core.system")
local trace = require("perigee.core.trace")

local M = {}

local IS_VISIBLE = "NOT is_deleted AND (expires_at IS NULL OR expires_at > ?)"
local IS_HELD = "EXISTS (SELECT 1 FROM file_holds WHERE file_id = files.id)"

---@class perigee.File
---@field id string
---@field owner string the caller's name, or "" without API keys
---@field filename string
---@field purpose string
---@field bytes integer
---@field created_at integer
---@field expires_at? integer
---@field content string its name on disk

-- Ids sort by age, so that one still works as a cursor when its file is gone.
---@return string
local function new_id()
  return ("file-%014x%s"):format(math.floor(system.wall_time() * 1e6), trace.random_id())
end

---@param text string
---@return boolean
function M.is_id(text)
  return #text == 35 and text:find("^file%-[0-9a-f]+$") ~= nil
end

-- Waits. With neither a file nor a problem, the owner has no such file.
---@param id string
---@param owner string
---@return perigee.File?
---@return string? problem
---@return string? kind
function M.find(id, owner)
  local sql = "SELECT * FROM files WHERE id = ? AND owner = ? AND " .. IS_VISIBLE
  local rows, problem, kind = storage.db:query(sql, id, owner, system.wall_time())
  return rows and rows[1], problem, kind
end

-- Waits. For a holder: it finds a deleted file too.
---@param id string
---@return perigee.File?
---@return string? problem
---@return string? kind
function M.find_held(id)
  local rows, problem, kind = storage.db:query("SELECT * FROM files WHERE id = ?", id)
  return rows and rows[1], problem, kind
end

-- Waits.
---@param owner string
---@param filter { purpose?: string, after?: string, order: "asc"|"desc", limit: integer }
---@return perigee.File[]?
---@return string? problem
---@return string? kind
function M.list(owner, filter)
  local is_rising = filter.order == "asc"
  local sql = "SELECT * FROM files WHERE owner = ? AND purpose = coalesce(?, purpose) AND "
    .. IS_VISIBLE
    .. (is_rising and " AND id > ? ORDER BY id LIMIT ?" or " AND id < ? ORDER BY id DESC LIMIT ?")
  local after = filter.after or is_rising and "" or "~"
  local now = system.wall_time()
  return storage.db:query(sql, owner, filter.purpose or false, now, after, filter.limit)
end

-- While a file is held its content stays, through deletion and restarts. The statement fails with
-- "constraint" if the file is gone already.
---@param id string
---@param holder string
---@return perigee.core.Statement
function M.hold(id, holder)
  return { "INSERT OR IGNORE INTO file_holds (file_id, holder) VALUES (?, ?)", id, holder }
end

-- Once the statement has run, `collect` frees the room.
---@param holder string
---@return perigee.core.Statement
function M.release(holder)
  return { "DELETE FROM file_holds WHERE holder = ?", holder }
end

-- Waits. Removes the deleted and expired files that nothing holds.
function M.collect()
  local sql = ("DELETE FROM files WHERE NOT (%s) AND NOT %s RETURNING content"):format(
    IS_VISIBLE,
    IS_HELD
  )
  for _, row in ipairs(storage.db:query(sql, system.wall_time()) or {}) do
    disk.remove(storage.content_path(row.content))
  end
end

-- Waits. A download that has begun goes on.
---@param file perigee.File
---@return true? ok
---@return string? problem
---@return string? kind
function M.delete(file)
  local statements = {
    { "DELETE FROM files WHERE id = ? AND NOT " .. IS_HELD, file.id },
    { "UPDATE files SET is_deleted = 1 WHERE id = ?", file.id },
  }
  local results, problem, kind = storage.db:transact(statements)
  if kind == "full" then
    storage.spend_reserve()
    results, problem, kind = storage.db:transact(statements)
  end
  if not results then
    return nil, problem, kind
  elseif results[1].changes > 0 then
    disk.remove(storage.content_path(file.content))
  end
  return true
end

-- `reader:read(offset, size)` waits, and gives "" at the end. Close it afterwards.
---@param file perigee.File
---@return perigee.core.DiskFile reader
function M.open(file)
  return disk.open(storage.content_path(file.content))
end

-- A file in the making. Nobody sees it before `commit`, and a restart removes it.
---@class perigee.FileDraft
---@field id string
---@field bytes integer so far
---@field package disk_file perigee.core.DiskFile
local Draft = {}
Draft.__index = Draft

-- Waits. After a failure the draft is good only for `discard`.
---@param bytes string
---@return string? ok
---@return string? problem
---@return string? kind
function Draft:write(bytes)
  self.bytes = self.bytes + #bytes
  return self.disk_file:append(bytes)
end

-- Does nothing after `commit`.
function Draft:discard()
  self.disk_file:close()
end

---@class perigee.FileDetails
---@field owner string
---@field filename string
---@field purpose string
---@field lifetime? integer seconds

-- Waits. Makes the drafts durable, and then visible in one transaction with `statements`, which
-- run last. On failure none is left.
---@param drafts table<perigee.FileDraft, perigee.FileDetails>
---@param statements? perigee.core.Statement[]
---@return perigee.core.Rows[]? results of `statements`
---@return string? problem
---@return string? kind
function M.commit(drafts, statements)
  local all, names, now = {}, {}, math.floor(system.wall_time())
  local results, problem, kind
  for draft, details in pairs(drafts) do
    if not problem then
      names[#names + 1], problem, kind = draft.disk_file:keep()
      all[#all + 1] = {
        "INSERT INTO files (id, owner, filename, purpose, bytes, created_at, expires_at, content)"
          .. " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        draft.id,
        details.owner,
        details.filename,
        details.purpose,
        draft.bytes,
        now,
        details.lifetime and now + details.lifetime or false,
        names[#names],
      }
    end
    draft:discard()
  end
  for _, statement in ipairs(statements or {}) do
    all[#all + 1] = statement
  end
  if not problem then
    results, problem, kind = storage.db:transact(all)
  end
  if results then
    return { unpack(results, #names + 1) }
  end
  for _, name in ipairs(names) do
    disk.remove(storage.content_path(name))
  end
  return nil, problem, kind
end

---@param disk_file? perigee.core.DiskFile one that an upload has begun
---@param bytes? integer in that
---@return perigee.FileDraft
function M.draft(disk_file, bytes)
  disk_file = disk_file or disk.draft(storage.contents)
  return setmetatable({ id = new_id(), bytes = bytes or 0, disk_file = disk_file }, Draft)
end

return M
