-- `res`: an engine's answer as scripts see it.
local additions = require("perigee.dispatch.additions")
local json = require("perigee.core.json")
local json_methods = require("perigee.request.json_methods")
local split_answers = require("perigee.split.answers")

local M = {}

---@class perigee.ResponseRecord
---@field s perigee.State
---@field leg integer
---@field body? string
---@field passed_on? boolean the head has gone to the client

local RECORD = {}

local Response = {}
local metatable = { __index = Response, __metatable = "res" }

---@param res any
---@return perigee.ResponseRecord
local function record_of(res)
  local record = type(res) == "table" and rawget(res, RECORD)
  if not record then
    error("call this method with a colon, as in res:body()", 0)
  end
  record.s.host.request.check(record.s)
  return record
end

---@param res table
---@return perigee.ResponseRecord
local function editable(res)
  local record = record_of(res)
  if record.passed_on then
    error("this answer has been passed on already", 0)
  end
  return record
end

function Response:header(name)
  local record = record_of(self)
  return record.s.host.leg.header(record.s, record.leg, name)
end

function Response:set_header(name, value)
  local record = editable(self)
  record.s.host.leg.set_header(record.s, record.leg, name, value)
end

function Response:body()
  local record = record_of(self)
  if record.body then
    return record.body
  end
  local s, leg = record.s, editable(self).leg
  local host = s.host
  host.leg.collect(s, leg)
  while not host.leg.poll(s, leg) do
    host.exchange.wait(s)
  end
  split_answers.amend(s, leg)
  local body = host.leg.body(s, leg)
  local _, _, failed, is_events = host.leg.poll(s, leg)
  if failed then
    return nil, select(2, host.leg.failure(s, leg))
  end
  record.body = is_events and additions.without(s, leg, body) or body
  return record.body
end

---@param res table
---@param text string
local function write(res, text)
  -- If the leg has failed, the client gets that error whatever the script would have written.
  if Response.body(res) then
    local record = editable(res)
    record.s.host.leg.set_body(record.s, record.leg, text)
    record.body = text
  end
end

function Response:set_body(body)
  write(self, type(body) == "string" and body or json.encode(body))
end

json_methods.add(Response, function(res)
  return Response.body(res) or "{}"
end, write)

---@param s perigee.State
---@param leg integer
---@param member perigee.Member
---@param status integer
---@return perigee.Response
function M.new(s, leg, member, status)
  local res = { [RECORD] = { s = s, leg = leg }, status = status, backend = member.view }
  return setmetatable(res, metatable)
end

-- Ends the editing.
---@param res perigee.Response
function M.pass_on(res)
  local record = rawget(res, RECORD)
  record.passed_on, record.body = true, nil
end

return M
