-- The database of files and batches. docs/batches.md describes it.

local FORMAT_1 = {
  -- Ids sort by age. `content` is the name on disk. A deleted file stays while it is held.
  [[CREATE TABLE files (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    filename TEXT NOT NULL,
    purpose TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    content TEXT NOT NULL UNIQUE,
    is_deleted INTEGER NOT NULL DEFAULT 0
  )]],
  "CREATE INDEX files_by_owner ON files (owner, id)",
  [[CREATE TABLE file_holds (
    holder TEXT NOT NULL,
    file_id TEXT NOT NULL REFERENCES files (id),
    PRIMARY KEY (file_id, holder)
  ) WITHOUT ROWID]],
}

---@type perigee.Schema
return {
  application_id = 0x50474642, -- "PGFB"
  is_durable = true,
  migrations = { FORMAT_1 },
}
