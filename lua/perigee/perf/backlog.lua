-- A bounded queue that drops its oldest item to make room.
local M = {}

---@class perigee.Backlog
---@field private items table<integer, any>
---@field private first integer
---@field private last integer
---@field private limit integer
local Backlog = {}
Backlog.__index = Backlog

---@param limit integer
---@return perigee.Backlog
function M.new(limit)
  return setmetatable({ items = {}, first = 1, last = 0, limit = limit }, Backlog)
end

---@return integer
function Backlog:count()
  return self.last - self.first + 1
end

---@return any oldest nil if it is empty
function Backlog:shift()
  local item = self.items[self.first]
  if item ~= nil then
    self.items[self.first], self.first = nil, self.first + 1
  end
  return item
end

---@param item any
---@return any dropped
function Backlog:push(item)
  self.last = self.last + 1
  self.items[self.last] = item
  return self:count() > self.limit and self:shift() or nil
end

return M
