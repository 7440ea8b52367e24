-- --enable-batch-api: opens the storage, and gives each thread the routes.
local batch_routes = require("perigee.batch.routes")
local files = require("perigee.batch.files")
local files_routes = require("perigee.batch.files_routes")
local routes = require("perigee.routes")
local storage = require("perigee.batch.storage")
local task = require("perigee.core.task")

local M = {}

local COLLECT_SECONDS = 60

-- Waits. On the control thread, before the workers get the settings.
---@param settings perigee.Settings
---@return string? problem
function M.start(settings)
  if not settings.enable_batch_api then
    return
  end
  local handle, problem = storage.open(settings.file_storage_path)
  if not handle then
    return "--file-storage-path: " .. problem
  end
  settings.file_storage = handle
  task.spawn(function()
    while true do
      files.collect()
      task.sleep(COLLECT_SECONDS)
      storage.refill_reserve()
    end
  end)
end

-- On each worker.
---@param settings perigee.Settings
function M.join(settings)
  if settings.file_storage then
    storage.attach(settings.file_storage)
    files_routes.add(routes, settings)
    batch_routes.add(routes)
  end
end

return M
