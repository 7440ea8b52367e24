-- A stand-in for perigee.core.store, for one rig: in Lua's memory, and without a size bound.
local vectors = require("perigee.api.vectors")

local M = {}

---@type table<string, fun(entries: table<string, table>, call: perigee.core.StoreCall): any>
local VERBS = {}

function VERBS.get(entries, call)
  return entries[call.key] and entries[call.key].value
end

function VERBS.set(entries, call)
  entries[call.key] = call
  return true
end

function VERBS.delete(entries, call)
  local count = entries[call.key] and 1 or 0
  entries[call.key] = nil
  return count
end

function VERBS.purge(entries, call)
  local count = 0
  for key, entry in pairs(entries) do
    local has_all = true
    for tag in call.tags:gmatch("[^\n]+") do
      has_all = has_all and entry.tags:find("\n" .. tag .. "\n", 1, true) ~= nil
    end
    if has_all then
      entries[key], count = nil, count + 1
    end
  end
  return count
end

function VERBS.search(entries, call)
  local matches = {}
  for key, entry in pairs(entries) do
    if entry.partition == call.partition and #(entry.vector or "") == #call.vector then
      local similarity = vectors.cosine(entry.vector, call.vector)
      if similarity >= call.threshold then
        matches[#matches + 1] = { key = key, value = entry.value, similarity = similarity }
      end
    end
  end
  table.sort(matches, function(a, b)
    return a.similarity > b.similarity or a.similarity == b.similarity and a.key < b.key
  end)
  return { unpack(matches, 1, math.min(#matches, call.limit)) }
end

---@param now fun(): number
---@return perigee.StoreService
function M.new(now)
  local spaces, next_expiry = {}, math.huge

  local function entries_of(name)
    if now() >= next_expiry then
      next_expiry = math.huge
      for _, entries in pairs(spaces) do
        for key, entry in pairs(entries) do
          local expiry = entry.now + (entry.ttl or math.huge)
          if expiry <= now() then
            entries[key] = nil
          else
            next_expiry = math.min(next_expiry, expiry)
          end
        end
      end
    end
    spaces[name] = spaces[name] or {}
    return spaces[name]
  end

  return {
    want = function() end,
    run = function(call)
      local entries = entries_of(call.name)
      next_expiry = math.min(next_expiry, call.now + (call.ttl or math.huge))
      return VERBS[call.verb](entries, call)
    end,
    size = function(name)
      local count, bytes = 0, 0
      for key, entry in pairs(entries_of(name)) do
        count, bytes = count + 1, bytes + #key + #entry.value + #(entry.vector or "")
      end
      return count, bytes
    end,
  }
end

return M
