-- Where an engine keeps what it has made for another, or was sent by one, until a lease ends.
local fields = require("perigee.engine.fields")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

local LEASE_SECONDS = 30
local SWEEP_SECONDS = 1
local MAX_SLOTS = 65536

---@class perigee.engine.Slot
---@field parcel? table
---@field arrival perigee.core.Signal
---@field ends_at number

---@class perigee.engine.Shelf
---@field private slots table<string, perigee.engine.Slot>
---@field private count integer
---@field private swept_at number
local Shelf = {}
Shelf.__index = Shelf

---@return perigee.engine.Shelf
function M.new()
  return setmetatable({ slots = {}, count = 0, swept_at = 0 }, Shelf)
end

---@private
---@param key string
function Shelf:remove(key)
  self.slots[key], self.count = nil, self.count - 1
end

-- This also clears up after waiters that were cancelled, which never run again.
---@private
function Shelf:sweep()
  local now = system.monotonic()
  if now - self.swept_at >= SWEEP_SECONDS then
    self.swept_at = now
    for key, slot in pairs(self.slots) do
      if slot.ends_at < now then
        self:remove(key)
      end
    end
  end
end

---@private
---@param key string
---@param seconds number
---@return perigee.engine.Slot
function Shelf:reserve(key, seconds)
  self:sweep()
  if not self.slots[key] then
    if self.count >= MAX_SLOTS then
      fields.refuse(nil, ("%d hand-offs are waiting already."):format(MAX_SLOTS), 503)
    end
    self.slots[key], self.count = { arrival = task.signal(), ends_at = 0 }, self.count + 1
  end
  self.slots[key].ends_at = system.monotonic() + seconds
  return self.slots[key]
end

---@param key string
---@param parcel table
function Shelf:put(key, parcel)
  local slot = self:reserve(key, LEASE_SECONDS)
  slot.parcel = parcel
  slot.arrival:notify()
end

---@param key string
---@return table? parcel it stays
function Shelf:peek(key)
  self:sweep()
  return self.slots[key] and self.slots[key].parcel
end

---@param key string
---@param patience number seconds to wait for it
---@return table? parcel nobody else gets it
function Shelf:take(key, patience)
  if patience > 0 and not self:peek(key) then
    self:reserve(key, patience).arrival:wait(patience)
  end
  local parcel = self:peek(key)
  if parcel then
    self:remove(key)
  end
  return parcel
end

return M
