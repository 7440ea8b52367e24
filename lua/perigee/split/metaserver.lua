-- Where a decode engine calls back to ask for its prefill. Every worker accepts such calls, and a
-- request's id says which of them has it.
local answer = require("perigee.exchange.answer")
local closers = require("perigee.exchange.closers")
local core_exchange = require("perigee.core.exchange")
local core_trace = require("perigee.core.trace")
local json = require("perigee.core.json")
local messages = require("perigee.threads.messages")
local router = require("perigee.exchange.router")
local thread = require("perigee.core.thread")

local M = { PATH = "/v1/metaserver" }

local OWNER_AND_TOKEN = "^.*%-pg(%d%d?)x(" .. ("%x"):rep(16) .. ")"
local UNKNOWN = "No request with that request_id awaits a prefill."

-- One call, as the thread that has its request knows it.
---@class perigee.Callback
---@field token string
---@field body string
---@field from integer the thread that has the connection
---@field number integer in that thread

-- What an attempt and its decode engine have to say to each other.
---@class perigee.Meeting
---@field s perigee.State
---@field token string
---@field request_id string
---@field body? string of the first call
---@field waiting perigee.Callback[]
---@field status? integer
---@field reply? string

---@type table<string, perigee.Meeting> this thread's, by token
local meetings = {}
---@type table<integer, { s: perigee.State, status?: integer, reply?: string }> by number
local calls = {}
local calls_taken = 0

-- The handlers of this module's messages, by kind.
---@type table<string, fun(message: table)>
M.NOTICES = {}

---@param to integer
---@param message table
local function post(to, message)
  if to == thread.index then
    return M.NOTICES[message.kind](message)
  end
  messages.send(to, message)
end

---@param call perigee.Callback
---@param status integer
---@param reply string?
local function respond(call, status, reply)
  post(call.from, { kind = "callback_reply", number = call.number, status = status, reply = reply })
end

---@param call perigee.Callback
function M.NOTICES.callback(call)
  local meeting = meetings[call.token]
  if not meeting or meeting.status then
    return respond(call, meeting and meeting.status or 404, meeting and meeting.reply)
  end
  table.insert(meeting.waiting, call)
  meeting.body = meeting.body or call.body
  core_exchange.wake(meeting.s)
end

function M.NOTICES.callback_reply(message)
  local call = calls[message.number]
  calls[message.number], call.status, call.reply = nil, message.status, message.reply
  core_exchange.wake(call.s)
end

-- Answers the calls so far, and any repeat. Only the first answer counts.
---@param meeting perigee.Meeting
---@param status integer
---@param reply string
function M.answer(meeting, status, reply)
  if meeting.status then
    return
  end
  meeting.status, meeting.reply, meeting.body = status, reply, nil
  for _, call in ipairs(meeting.waiting) do
    respond(call, status, reply)
  end
  meeting.waiting = {}
end

---@param s perigee.State
function M.close(s)
  local meeting = s.meeting
  if meeting then
    if not meeting.status then
      M.answer(meeting, 502, s.dialect.error_body(502, "no_prefill", "The request was given up."))
    end
    meetings[meeting.token], s.meeting = nil, nil
  end
end

-- The id is new for each attempt: engines match a transfer by it, and clients may repeat theirs.
---@param s perigee.State
---@return perigee.Meeting
function M.open(s)
  M.close(s)
  local token = core_trace.random_id()
  local id = ("%s-pg%dx%s"):format(s.host.request.header(s, "x-request-id"), thread.index, token)
  s.meeting = { s = s, token = token, request_id = id, waiting = {} }
  meetings[token] = s.meeting
  closers.add(s, M.close)
  core_exchange.allow_wake(s)
  return s.meeting
end

---@param s perigee.State
local function take_call(s)
  local body = s.host.request.body(s)
  local _, id = json.pick(body, "request_id")
  id = id and json.decode(id)
  if type(id) ~= "string" then
    return router.refuse(s, 400, "invalid_body", "Expected a JSON object with a request_id.")
  end
  -- Engines wrap the id, as in chatcmpl-ID and cmpl-ID-0.
  local owner, token = id:sub(-128):match(OWNER_AND_TOKEN)
  owner = tonumber(owner)
  if not owner or owner > s.version.settings.workers then
    return router.refuse(s, 404, "unknown_request", UNKNOWN)
  end
  local call = { s = s }
  calls_taken = calls_taken + 1
  calls[calls_taken] = call
  core_exchange.allow_wake(s)
  post(
    owner,
    { kind = "callback", token = token, body = body, from = thread.index, number = calls_taken }
  )
  while not call.status do
    core_exchange.wait(s)
  end
  if not call.reply then
    return router.refuse(s, 404, "unknown_request", UNKNOWN)
  end
  answer.send(s, call.status, call.reply)
end

---@type perigee.Routes
local ROUTES = { [M.PATH] = { POST = take_call } }

-- The internal listener's handler.
---@param s perigee.State
function M.serve(s)
  router.route(ROUTES, s)
end

return M
