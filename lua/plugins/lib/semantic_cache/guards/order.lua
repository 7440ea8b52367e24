-- Compares the roles of the words that two questions share. Embeddings barely see them.
local english = require("semantic_cache.guards.english")

local M = {}

---@param a guards.Reading
---@param b guards.Reading
---@return guards.Term[]
local function shared_terms(a, b)
  local shared = {}
  for _, term in ipairs(a.terms) do
    shared[#shared + 1] = b.by_key[term.key] and term or nil
  end
  return shared
end

---@param terms guards.Term[]
---@param other guards.Reading
---@return string
local function fixed_terms(terms, other)
  local keys = {}
  for _, term in ipairs(terms) do
    if term.is_name or other.by_key[term.key].is_name or not term.text:find("^%a") then
      keys[#keys + 1] = term.key
    end
  end
  return table.concat(keys, " ")
end

---@param a guards.Term[]
---@param b guards.Term[]
---@return integer first
---@return integer last less than `first` if they have one order
local function changed_span(a, b)
  local first, last = 1, #a
  while first <= last and a[first].key == b[first].key do
    first = first + 1
  end
  while last > first and a[last].key == b[last].key do
    last = last - 1
  end
  return first, last
end

-- One phrase may move with its preposition: "in Lua, sort a list", "France's capital". Words may
-- not trade places around one: "miles to feet", "milk chocolate".
---@type guards.Check
function M.is_changed(one, other)
  local a, b = shared_terms(one, other), shared_terms(other, one)
  local first, last = changed_span(a, b)
  if first > last then
    return false
  elseif fixed_terms(a, other) ~= fixed_terms(b, one) then
    return true
  end
  local size, shift = last - first + 1, 1
  while a[first + shift].key ~= b[first].key do
    shift = shift + 1
  end
  for i = 0, size - 1 do
    local term = a[first + (i + shift) % size]
    if term.key ~= b[first + i].key or english.NEGATIONS[term.text] then
      return true
    end
  end
  local x, y = a[first + shift], b[last + 1 - shift]
  if x.link == y.link then
    return true
  end
  local links = x.link .. "/" .. y.link
  local is_possessive = links:find("^of/'?s?$") or links:find("^'?s?/of$")
  local is_whole = (x.relation and x.relation == b[first].relation)
    or (y.relation and y.relation == a[first].relation)
  return not (is_possessive or (is_whole and first == 1 and last == #a))
end

-- "to Paris" and "from Paris".
---@type guards.Check
function M.relations_differ(a, b)
  for _, term in ipairs(a.terms) do
    local twin = b.by_key[term.key]
    local x, y = term.relation, twin and twin.relation
    if twin and x ~= y then
      if x and y then
        local like = english.LIKE_RELATIONS
        if not (like[x .. "/" .. y] or like[y .. "/" .. x]) then
          return true
        end
      elseif english.STRONG_RELATIONS[x or y] then
        return true
      end
    end
  end
  return false
end

return M
