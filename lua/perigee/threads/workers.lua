-- The worker threads, as the control thread commands them.
local messages = require("perigee.threads.messages")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")

local M = {}

local count, awaited = 0, 0
local all_done = task.signal()

---@type string?
local first_problem

---@param workers integer
function M.start(workers)
  count = workers
  for index = 1, count do
    thread.start(index, "perigee.worker")
  end
end

---@param message table
function M.tell(message)
  for index = 1, count do
    messages.send(index, message)
  end
end

-- Returns when every worker has carried the command out. One task at a time may ask.
---@param message table|fun(index: integer): table
---@return string? problem
function M.ask(message)
  awaited, first_problem = count, nil
  for index = 1, count do
    messages.send(index, type(message) == "function" and message(index) or message --[[@as table]])
  end
  all_done:wait()
  return first_problem
end

---@param message { problem?: string }
function M.on_done(message)
  awaited, first_problem = awaited - 1, first_problem or message.problem
  if awaited == 0 then
    all_done:notify()
  end
end

function M.stop()
  M.tell({ kind = "stop" })
  for index = 1, count do
    thread.join(index)
  end
  count = 0
end

return M
