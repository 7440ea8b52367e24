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
  -- A batch is open until it has ended, and its results and its hold are gone.
  [[CREATE TABLE batches (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    identity TEXT,
    caller TEXT,
    endpoint TEXT NOT NULL,
    input_file_id TEXT NOT NULL,
    completion_window TEXT NOT NULL,
    metadata TEXT,
    known_models TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'validating',
    is_open INTEGER NOT NULL DEFAULT 1,
    errors TEXT,
    total INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    output_file_id TEXT,
    error_file_id TEXT,
    created_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    in_progress_at INTEGER,
    finalizing_at INTEGER,
    completed_at INTEGER,
    failed_at INTEGER,
    expired_at INTEGER,
    cancelling_at INTEGER,
    cancelled_at INTEGER
  )]],
  "CREATE INDEX batches_by_owner ON batches (owner, position)",
  "CREATE INDEX open_batches ON batches (position) WHERE is_open",
  -- `line` is the number in the input file, and `text` the line for the output or the error file.
  [[CREATE TABLE batch_results (
    batch INTEGER NOT NULL REFERENCES batches (position),
    line INTEGER NOT NULL,
    is_failed INTEGER NOT NULL,
    size INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (batch, line)
  )]],
  [[CREATE TRIGGER count_result AFTER INSERT ON batch_results BEGIN
    UPDATE batches SET completed = completed + 1 - NEW.is_failed, failed = failed + NEW.is_failed
    WHERE position = NEW.batch;
  END]],
}

---@type perigee.Schema
return {
  application_id = 0x50474642, -- "PGFB"
  is_durable = true,
  migrations = { FORMAT_1 },
}
