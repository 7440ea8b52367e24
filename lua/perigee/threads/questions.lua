-- Questions from any thread to the control thread, which answers each in a task of its own.
local messages = require("perigee.threads.messages")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")

local M = {}

---@type table<integer, { signal: perigee.core.Signal, answer?: table }> by ticket
local asking, last_ticket = {}, 0

---@type table<string, fun(question: table): table> by topic
local handlers = {}

-- On the control thread. A handler may wait, and must return.
---@param topic string
---@param handler fun(question: table): table
function M.handle(topic, handler)
  handlers[topic] = handler
end

-- Waits.
---@param topic string
---@param question table
---@return table answer
function M.ask(topic, question)
  local waiter = { signal = task.signal() }
  last_ticket = last_ticket + 1
  asking[last_ticket] = waiter
  local message = { kind = "question", topic = topic, question = question }
  message.thread, message.ticket = thread.index, last_ticket
  messages.send(messages.CONTROL, message)
  waiter.signal:wait()
  return waiter.answer
end

---@param message { topic: string, question: table, thread: integer, ticket: integer }
function M.on_question(message)
  task.spawn(function()
    local answer = handlers[message.topic](message.question)
    messages.send(message.thread, { kind = "answer", ticket = message.ticket, answer = answer })
  end)
end

---@param message { ticket: integer, answer: table }
function M.on_answer(message)
  local waiter = asking[message.ticket]
  asking[message.ticket], waiter.answer = nil, message.answer
  waiter.signal:notify()
end

return M
