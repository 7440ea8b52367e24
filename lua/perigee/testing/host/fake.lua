-- The record that the stand-in host keeps of an exchange, as `s.fake`.
local M = {}

---@class perigee.FakeExchange
---@field headers table<string, string> by lower-case name
---@field body string
---@field remote_addr? string
---@field marks { headers: table<string, string>, body: string }[]
---@field calls perigee.testing.Call[]
---@field legs perigee.FakeLeg[]
---@field status integer
---@field answer_headers table<string, string>
---@field pieces string[]
---@field max_copy_size? integer
---@field committed? boolean
---@field ended_at? number
---@field arrived_at number
---@field notes table<string, any>
---@field backend_notes table<string, table<string, any>>
---@field ledger? perigee.core.Ledger
---@field prompt? perigee.core.Prompt
---@field stale? boolean

---@param headers table<string, string>
---@param body string
---@param arrived_at number
---@return perigee.FakeExchange
function M.new(headers, body, arrived_at)
  return {
    headers = headers,
    body = body,
    remote_addr = "127.0.0.1",
    marks = {},
    calls = {},
    legs = {},
    status = 0,
    answer_headers = {},
    pieces = {},
    notes = {},
    backend_notes = {},
    arrived_at = arrived_at,
  }
end

---@param s table
---@return perigee.FakeExchange
function M.of(s)
  if s.fake.stale then
    error("this req is stale: it belongs to another request", 0)
  end
  return s.fake
end

---@param headers table<string, string>
---@param name any
---@param value any
function M.set_field(headers, name, value)
  if type(name) ~= "string" or not name:find("^[%w!#$%%&'*+.^_`|~-]+$") then
    error(("%q is not a valid header name"):format(tostring(name)), 0)
  elseif value ~= nil and type(value) ~= "string" and type(value) ~= "number" then
    error(("the value of header %s must be a string, not %s"):format(name, type(value)), 0)
  elseif value and tostring(value):gsub("\t", " "):find("%c") then
    error(("the value of header %s has a line break or another control character"):format(name), 0)
  end
  headers[name:lower()] = value and tostring(value)
end

return M
