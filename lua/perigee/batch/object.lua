-- A batch as clients see it: OpenAI's object, with production-stack's counts beside its own.
local json = require("perigee.core.json")
local obstacles = require("perigee.batch.obstacles")
local validation = require("perigee.batch.validation")

local M = {}

local AS_STORED = "id status endpoint input_file_id completion_window output_file_id error_file_id"
  .. " created_at expires_at in_progress_at finalizing_at completed_at failed_at expired_at"
  .. " cancelling_at cancelled_at"

---@param batch perigee.BatchRecord
---@return table
function M.describe(batch)
  local obstacle = obstacles.current[batch.id]
  local errors = batch.errors and json.raw(batch.errors)
    or obstacle and obstacle.is_storage and { validation.error(obstacle.code, obstacle.message) }
  local object = {
    object = "batch",
    errors = errors and { object = "list", data = errors } or json.null,
    metadata = batch.metadata and json.raw(batch.metadata) or json.null,
    request_counts = { total = batch.total, completed = batch.completed, failed = batch.failed },
    total_requests = batch.total,
    completed_requests = batch.completed,
    failed_requests = batch.failed,
    waiting = obstacle and { code = obstacle.code, message = obstacle.message } or json.null,
  }
  for name in AS_STORED:gmatch("%S+") do
    object[name] = batch[name] or json.null
  end
  return object
end

return M
