-- One engine's entries that no record has taken yet.
local M = {}

-- Each prefill engine counts its ids from the start, so a few entries can share one.
local MAX_ALIKE = 64

---@class perigee.PerfEntry
---@field key string
---@field arrival number
---@field text? string the engine's own JSON, until it is taken

---@class perigee.PerfEntries
---@field private in_order perigee.PerfEntry[]
---@field private by_key table<string, perigee.PerfEntry[]>
local Entries = {}
Entries.__index = Entries

---@return perigee.PerfEntries
function M.new()
  return setmetatable({ in_order = {}, by_key = {} }, Entries)
end

---@param entry perigee.PerfEntry
function Entries:add(entry)
  local alike = self.by_key[entry.key] or {}
  self.by_key[entry.key] = alike
  table.insert(alike, entry)
  table.insert(self.in_order, entry)
  if #alike > MAX_ALIKE then
    table.remove(alike, 1).text = nil
  end
end

---@param key string
---@return boolean
function Entries:has(key)
  return self.by_key[key] ~= nil
end

-- Of the entries with that key, the one that arrived nearest to `time`.
---@param key string
---@param time number
---@return string? text
function Entries:take(key, time)
  local alike, best = self.by_key[key], 1
  if not alike then
    return nil
  end
  for i, entry in ipairs(alike) do
    best = math.abs(entry.arrival - time) < math.abs(alike[best].arrival - time) and i or best
  end
  local entry = table.remove(alike, best)
  local text = entry.text
  entry.text, self.by_key[key] = nil, alike[1] and alike
  return text
end

-- Keeps the newest. The oldest are those that nothing will ask for, as after an early finish.
---@param limit integer
---@param pause fun()
function Entries:trim(limit, pause)
  local left = {}
  for _, entry in ipairs(self.in_order) do
    left[#left + 1] = entry.text and entry or nil
  end
  self.in_order, self.by_key = {}, {}
  for i = math.max(#left - limit, 0) + 1, #left do
    self:add(left[i])
    pause()
  end
end

return M
