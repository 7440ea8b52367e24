-- What holds each batch up. Every worker has it in memory, since a full disk could not store it.
local messages = require("perigee.threads.messages")
local metrics = require("perigee.metrics.batches")
local system = require("perigee.core.system")
local thread = require("perigee.core.thread")

local M = {}

local OF_LINES = {
  busy = "The router is busy. The requests will be sent again.",
  failed = "A request failed, and will be sent again.",
  rate_limited = "A rate limit was reached. The requests will be sent again.",
  unavailable = "No backend takes the requests now. They will be sent again.",
  unknown_model = "No backend serves a request's model now. It will be sent again.",
}

---@class perigee.BatchObstacle
---@field code string
---@field message string
---@field is_storage? boolean

---@type table<string, perigee.BatchObstacle?> by the batch's id
M.current = {}

local workers = 0

---@param count integer
function M.configure(count)
  workers = count
end

---@param message { id: string, obstacle?: perigee.BatchObstacle }
function M.on_notice(message)
  M.current[message.id] = message.obstacle
end

---@param id string
---@param obstacle? perigee.BatchObstacle
---@return boolean is_new
local function publish(id, obstacle)
  local old = M.current[id]
  if (old and old.code) == (obstacle and obstacle.code) then
    return false
  end
  M.current[id] = obstacle
  metrics.paused:add(
    (obstacle and obstacle.is_storage and 1 or 0) - (old and old.is_storage and 1 or 0)
  )
  for index = 1, workers do
    if index ~= thread.index then
      messages.send(index, { kind = "batch_obstacle", id = id, obstacle = obstacle })
    end
  end
  return true
end

---@param id string
function M.clear(id)
  publish(id, nil)
end

---@param id string
---@param reason? string from perigee.batch.attempt; nil once the lines go through
function M.report_line(id, reason)
  publish(id, reason and { code = reason, message = OF_LINES[reason] } or nil)
end

---@param id string
---@param problem string
---@param kind? string
function M.report_storage(id, problem, kind)
  local code, cause = "storage_error", ("The router's storage fails (%s)"):format(problem)
  if kind == "full" then
    code, cause = "disk_full", "The router's disk is full"
  end
  local message = cause .. ". The batch is paused, and will go on by itself."
  if publish(id, { code = code, message = message, is_storage = true }) then
    system.log("error", ("batch %s: %s"):format(id, message))
  end
end

return M
