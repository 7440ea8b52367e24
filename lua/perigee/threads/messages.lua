-- Messages between the threads: plain tables with a `kind`.
local buffer = require("string.buffer")
local thread = require("perigee.core.thread")

local M = {}

M.CONTROL = 0

---@param to integer the thread's index
---@param message { kind: string }
function M.send(to, message)
  thread.send(to, buffer.encode(message))
end

-- Waits for the next message. A signal comes as `{ kind = "SIGTERM" }`.
---@return table
function M.receive()
  local text, is_signal = thread.receive()
  return is_signal and { kind = text } or buffer.decode(text) --[[@as table]]
end

return M
