-- The life of the scripts' store, on the control thread.
local core = require("perigee.core.store")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

local WATCH_SECONDS = 1

---@return string? problem
local function index_more()
  return (select(2, core.run({ verb = "index", now = system.wall_time() })))
end

-- Also opens the store for a script that a reload brings, and lets expired entries go.
local function maintain()
  local reported
  while true do
    local problem = core.is_wanted() and index_more() or nil
    if problem and problem ~= reported and problem ~= "the store is closed" then
      system.log("error", "store: " .. problem)
    end
    reported = problem
    if problem or not core.describe().is_indexing then
      task.sleep(WATCH_SECONDS)
    end
  end
end

-- Before scripts load.
---@param settings perigee.Settings
function M.configure(settings)
  core.configure(settings.store_dir, settings.semantic_cache_size)
end

-- Waits, once scripts have loaded. The vectors are indexed afterwards.
---@param settings perigee.Settings
---@return string? problem
function M.start(settings)
  local problem = core.is_wanted() and index_more()
  if problem then
    return ("--semantic-cache-dir %s: %s"):format(settings.store_dir, problem)
  end
  task.spawn(maintain)
end

-- Waits.
function M.stop()
  if core.is_wanted() then
    core.run({ verb = "close" })
  end
end

return M
