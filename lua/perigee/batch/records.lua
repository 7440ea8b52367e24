-- Batches in the database. Every function waits, and fails with nil, a problem and its kind.
local files = require("perigee.batch.files")
local storage = require("perigee.batch.storage")
local system = require("perigee.core.system")
local trace = require("perigee.core.trace")

local M = {}

---@alias perigee.BatchStatus
---| "validating"
---| "in_progress"
---| "finalizing"
---| "cancelling"
---| "completed"
---| "failed"
---| "expired"
---| "cancelled"

-- Each status but the first has a time too, such as `completed_at`.
---@class perigee.BatchRecord
---@field position integer among all batches, by age
---@field id string
---@field owner string see perigee.File
---@field identity? string its creator's; see perigee.exchange.caller
---@field caller? string the creator's name, where keys are not checked
---@field endpoint string
---@field input_file_id string
---@field completion_window string
---@field metadata? string JSON
---@field known_models string JSON: the fleet's, when it was created
---@field status perigee.BatchStatus
---@field errors? string JSON
---@field total integer 0 until it has passed validation
---@field completed integer
---@field failed integer
---@field output_file_id? string
---@field error_file_id? string
---@field created_at integer
---@field expires_at integer

---@return integer
local function now()
  return math.floor(system.wall_time())
end

---@param batch table the members of a perigee.BatchRecord that its creator decides
---@param lifetime number seconds
---@return perigee.BatchRecord?
---@return string? problem
---@return string? kind "constraint" if the input file is gone
function M.create(batch, lifetime)
  local id = "batch_" .. trace.random_id() .. trace.random_id()
  local created_at = now()
  local results, problem, kind = storage.db:transact({
    files.hold(batch.input_file_id, id),
    {
      "INSERT INTO batches (id, owner, identity, caller, endpoint, input_file_id,"
        .. " completion_window, metadata, known_models, created_at, expires_at)"
        .. " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *",
      id,
      batch.owner,
      batch.identity or false,
      batch.caller or false,
      batch.endpoint,
      batch.input_file_id,
      batch.completion_window,
      batch.metadata or false,
      batch.known_models,
      created_at,
      created_at + math.ceil(lifetime),
    },
  })
  return results and results[2][1], problem, kind
end

-- With neither a batch nor a problem, the owner has no such batch.
---@param id string
---@param owner string
---@return perigee.BatchRecord?
---@return string? problem
---@return string? kind
function M.find(id, owner)
  local sql = "SELECT * FROM batches WHERE id = ? AND owner = ?"
  local rows, problem, kind = storage.db:query(sql, id, owner)
  return rows and rows[1], problem, kind
end

-- The newest first.
---@param owner string
---@param before? integer a position
---@param limit integer
---@return perigee.BatchRecord[]?
---@return string? problem
---@return string? kind
function M.list(owner, before, limit)
  local sql =
    "SELECT * FROM batches WHERE owner = ? AND position < ? ORDER BY position DESC LIMIT ?"
  return storage.db:query(sql, owner, before or (2 ^ 53), limit)
end

-- The batches that have work left. First come those that only have to end, and then each owner's
-- oldest, each owner's second oldest, and so on.
---@param limit integer
---@return (perigee.BatchRecord|{ is_ending: integer })[]?
---@return string? problem
---@return string? kind
function M.list_open(limit)
  return storage.db:query(
    "SELECT *, status NOT IN ('validating', 'in_progress') OR expires_at <= ? AS is_ending"
      .. " FROM batches WHERE is_open ORDER BY is_ending DESC,"
      .. " row_number() OVER (PARTITION BY owner ORDER BY position), position LIMIT ?",
    now(),
    limit
  )
end

-- The statement that sets a status, its time and other columns, if the batch still has `from`.
---@param batch perigee.BatchRecord
---@param from perigee.BatchStatus
---@param to perigee.BatchStatus
---@param columns? table<string, string|number>
---@return perigee.core.Statement
function M.transition(batch, from, to, columns)
  local statement, more = { "", to, now() }, ""
  for name, value in pairs(columns or {}) do
    statement[#statement + 1], more = value, ("%s, %s = ?"):format(more, name)
  end
  local sql = "UPDATE batches SET status = ?, %s_at = ?%s WHERE position = ? AND status = ?"
  statement[1] = sql:format(to, more)
  return table.move({ batch.position, from }, 1, 2, #statement + 1, statement)
end

-- Runs the statements as one, and gives the batch as it then is.
---@param batch perigee.BatchRecord
---@param statements perigee.core.Statement[]
---@param drafts? table<perigee.FileDraft, perigee.FileDetails> which appear in the same instant
---@return perigee.BatchRecord?
---@return string? problem
---@return string? kind
function M.change(batch, statements, drafts)
  statements[#statements + 1] = { "SELECT * FROM batches WHERE position = ?", batch.position }
  local results, problem, kind = files.commit(drafts or {}, statements)
  return results and results[#results][1], problem, kind
end

-- Safe to repeat: a line has one result, and the schema's trigger counts it once.
---@param batch perigee.BatchRecord
---@param results perigee.LineResult[]
---@return perigee.BatchRecord?
---@return string? problem
---@return string? kind
function M.save_results(batch, results)
  local sql = "INSERT OR IGNORE INTO batch_results (batch, line, is_failed, size, text)"
    .. " VALUES (?, ?, ?, ?, ?)"
  local statements = {}
  for i, result in ipairs(results) do
    local is_failed = result.is_failed and 1 or 0
    statements[i] = { sql, batch.position, result.number, is_failed, #result.text, result.text }
  end
  return M.change(batch, statements)
end

-- The numbers and sizes of the next saved results, in order. The list is empty at the end.
---@param batch perigee.BatchRecord
---@param after integer a line's number
---@return { line: integer, size: integer }[]?
---@return string? problem
---@return string? kind
function M.list_results(batch, after)
  local sql =
    "SELECT line, size FROM batch_results WHERE batch = ? AND line > ? ORDER BY line LIMIT 256"
  return storage.db:query(sql, batch.position, after)
end

---@param batch perigee.BatchRecord
---@param first integer
---@param last integer
---@return { is_failed: integer, text: string }[]?
---@return string? problem
---@return string? kind
function M.read_results(batch, first, last)
  local sql = "SELECT is_failed, text FROM batch_results"
    .. " WHERE batch = ? AND line BETWEEN ? AND ? ORDER BY line"
  return storage.db:query(sql, batch.position, first, last)
end

-- Frees what a batch that has ended still holds, in steps that keep the journal small.
---@param batch perigee.BatchRecord
---@return true? ok
---@return string? problem
---@return string? kind
function M.close(batch)
  repeat
    local results, problem, kind = storage.db:transact({
      {
        "DELETE FROM batch_results WHERE rowid IN"
          .. " (SELECT rowid FROM batch_results WHERE batch = ? LIMIT 512)",
        batch.position,
      },
      { "PRAGMA incremental_vacuum" },
    })
    if not results then
      return nil, problem, kind
    end
  until results[1].changes == 0
  local closed, problem, kind = M.change(batch, {
    files.release(batch.id),
    { "UPDATE batches SET is_open = 0 WHERE position = ?", batch.position },
  })
  files.collect()
  return closed and true, problem, kind
end

return M
