-- The stored answers. All calls but `encode`, `decode` and `count` wait.
local perigee = require("perigee")

local json, store = perigee.json, perigee.store("semantic_cache")

local M = {}

local FORMAT = 1
local MAX_CANDIDATES = 8
local COMPLAINED = "semantic_cache:store_complained"
local COMPLAINT_INTERVAL = 60

---@class semantic_cache.Entry
---@field format integer
---@field stored_at number
---@field answer table a chat completion
---@field text? string what was embedded

---@param answer table
---@param text? string
---@return string value
function M.encode(answer, text)
  return json.encode({ format = FORMAT, stored_at = perigee.now(), answer = answer, text = text })
end

---@param value? string
---@return semantic_cache.Entry?
function M.decode(value)
  local entry = value and json.decode(value)
  return type(entry) == "table" and entry.format == FORMAT and entry or nil
end

---@param key string
---@return string? value
function M.get(key)
  return (store:get(key))
end

---@param key string
---@param value string
---@param details table as for `store:set`
function M.put(key, value, details)
  local ok, reason = store:set(key, value, details)
  if not ok and perigee.shared.add(COMPLAINED, true, COMPLAINT_INTERVAL) then
    perigee.log.warn("an answer was not stored: " .. tostring(reason))
  end
end

---@param partition string
---@param vector perigee.Vector
---@param threshold number
---@return { value: string, similarity: number }[] best first
function M.near(partition, vector, threshold)
  local bounds = { threshold = threshold, limit = MAX_CANDIDATES }
  return perigee.vectors.search(store, partition, vector, bounds) or {}
end

---@return integer
function M.count()
  return (store:size())
end

return M
