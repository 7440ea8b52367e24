-- Ends a batch: writes its output file and its error file from the saved results. They appear
-- together with its last status, so after a crash this simply begins again.
local attempt = require("perigee.batch.attempt")
local buffer = require("string.buffer")
local files = require("perigee.batch.files")
local json = require("perigee.core.json")
local records = require("perigee.batch.records")
local validation = require("perigee.batch.validation")

local M = {}

local PIECE_SIZE = 256 * 1024
local NOT_RUN = {
  cancelled = { "batch_cancelled", "The batch was cancelled before this request had an answer." },
  expired = { "batch_expired", "The batch expired before this request had an answer." },
}

-- One of the two files. Its first failure sticks.
---@class perigee.ResultFile
---@field pending string.buffer
---@field count integer
---@field draft? perigee.FileDraft
---@field problem? string
---@field kind? string

---@param file perigee.ResultFile
local function flush(file)
  if #file.pending > 0 and not file.problem then
    file.draft = file.draft or files.draft()
    file.problem, file.kind = select(2, file.draft:write(file.pending:tostring()))
  end
  file.pending:reset()
end

---@param file perigee.ResultFile
---@param text string
local function add(file, text)
  file.count = file.count + 1
  if #file.pending:put(text) >= PIECE_SIZE then
    flush(file)
  end
end

---@param batch perigee.BatchRecord
---@param output perigee.ResultFile
---@param errors perigee.ResultFile
---@param saved table<integer, true> gets the lines' numbers
---@return string? problem
---@return string? kind
local function copy_results(batch, output, errors, saved)
  local last = 0
  while not (output.problem or errors.problem) do
    local listed, problem, kind = records.list_results(batch, last)
    if not listed or #listed == 0 then
      return problem, kind
    end
    local size = 0
    for _, result in ipairs(listed) do
      if size < PIECE_SIZE then
        size, last, saved[result.line] = size + result.size, result.line, true
      end
    end
    local rows
    rows, problem, kind = records.read_results(batch, listed[1].line, last)
    if not rows then
      return problem, kind
    end
    for _, row in ipairs(rows) do
      add(row.is_failed == 1 and errors or output, row.text)
    end
  end
end

---@param batch perigee.BatchRecord
---@param lines perigee.Lines
---@param errors perigee.ResultFile
---@param saved table<integer, true>
---@param status string
---@return string? problem the input file cannot be read
local function list_unanswered(batch, lines, errors, saved, status)
  while not errors.problem do
    local source, problem = lines:next()
    if not source then
      return problem
    elseif not saved[lines.number] then
      local line = attempt.parse(batch.id, lines.number, source)
      if not line then
        return "it has changed"
      end
      add(errors, attempt.unanswered(line, unpack(NOT_RUN[status])).text)
    end
  end
end

---@param problem string
---@return string # JSON, for a batch's `errors`
function M.unreadable_input(problem)
  local message = ("The input file cannot be read: %s."):format(problem)
  return json.encode({ validation.error("input_file_unreadable", message) })
end

-- Waits.
---@param batch perigee.BatchRecord that is finalizing or cancelling
---@param lines perigee.Lines of its input file, from the start
---@return perigee.BatchRecord? ended
---@return string? problem
---@return string? kind
function M.finish(batch, lines)
  ---@type perigee.ResultFile, perigee.ResultFile
  local output, errors =
    { pending = buffer.new(), count = 0 }, { pending = buffer.new(), count = 0 }
  local is_whole, saved, columns = batch.completed + batch.failed == batch.total, {}, {}
  local status = batch.status == "cancelling" and "cancelled"
    or is_whole and "completed"
    or "expired"
  local problem, kind = copy_results(batch, output, errors, saved)
  local unreadable = not (problem or is_whole)
    and list_unanswered(batch, lines, errors, saved, status)
  if unreadable then
    status, columns.errors = "failed", M.unreadable_input(unreadable)
  end

  local drafts = {}
  for name, file in pairs({ output = output, error = errors }) do
    flush(file)
    problem, kind = problem or file.problem, kind or file.kind
    if file.draft then
      local filename = ("%s_%s.jsonl"):format(batch.id, name)
      drafts[file.draft] = { owner = batch.owner, filename = filename, purpose = "batch_output" }
      columns[name .. "_file_id"] = file.draft.id
    end
  end
  if problem then
    for draft in pairs(drafts) do
      draft:discard()
    end
    return nil, problem, kind
  end
  columns.completed, columns.failed = output.count, errors.count
  return records.change(batch, { records.transition(batch, batch.status, status, columns) }, drafts)
end

return M
