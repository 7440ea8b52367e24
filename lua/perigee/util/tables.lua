-- Small table helpers.
local M = {}

---@param map table<string, any>
---@return string[]
function M.sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

-- A shallow copy.
---@generic T: table
---@param source T
---@return T
function M.copy(source)
  local copy = {}
  for key, value in pairs(source) do
    copy[key] = value
  end
  return copy
end

-- Compares tables by their contents, at any depth.
---@param a any
---@param b any
---@return boolean
function M.equal(a, b)
  if a == b or type(a) ~= "table" or type(b) ~= "table" then
    return a == b
  end
  for key, value in pairs(a) do
    if not M.equal(value, b[key]) then
      return false
    end
  end
  for key in pairs(b) do
    if a[key] == nil then
      return false
    end
  end
  return true
end

---@param list any[]
---@return table<any, true>
function M.set_of(list)
  local set = {}
  for _, value in ipairs(list) do
    set[value] = true
  end
  return set
end

---@param list any[]
---@param value any
---@return integer?
function M.index_of(list, value)
  for i = 1, #list do
    if list[i] == value then
      return i
    end
  end
end

return M
