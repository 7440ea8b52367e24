-- Compares the roles of the words that two questions share. Embeddings barely see them.
local english = require("semantic_cache.guards.english")

local M = {}

-- Those whose place counts. One loose word may be anywhere, but two might trade places.
---@param a guards.Reading
---@param b guards.Reading
---@return guards.Term[]
local function shared_terms(a, b)
  local all, fixed, loose = {}, {}, 0
  for _, term in ipairs(a.terms) do
    local twin = b.by_key[term.key]
    if twin and not (term.is_light and twin.is_light) then
      all[#all + 1] = term
      if term.is_loose and twin.is_loose then
        loose = loose + 1
      else
        fixed[#fixed + 1] = term
      end
    end
  end
  return loose == 1 and fixed or all
end

---@param terms guards.Term[]
---@param other guards.Reading
---@return string
local function names_in(terms, other)
  local keys = {}
  for _, term in ipairs(terms) do
    if term.is_name or other.by_key[term.key].is_name then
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

-- Whether "Y, then X" says what "X, then Y" does.
---@param joined guards.Term the first of Y, where it comes second
---@param bare guards.Term the first of X, where it comes second
---@return boolean
local function is_compound(joined, bare)
  local is_superlative = joined.link == "is" and joined.text:find("est$") ~= nil
  return (bare.link == "" or bare.link == "'s")
    and (english.COMPOUND_RELATIONS[joined.link] or is_superlative)
end

-- Whether a phrase is marked by a preposition or an "if", which lets it go to the front.
---@param head guards.Term
---@return boolean
local function is_marked(head)
  return head.text == "if" or head.relation ~= nil and head.relation ~= "and"
end

-- One phrase may move with its preposition: "in Lua, sort a list", "France's capital". Words may
-- not trade places around one: "miles to feet", "milk chocolate".
---@type guards.Check
function M.is_changed(one, other)
  local a, b = shared_terms(one, other), shared_terms(other, one)
  local first, last = changed_span(a, b)
  if first > last then
    return false
  elseif names_in(a, other) ~= names_in(b, one) then
    return true
  end
  local size, shift = last - first + 1, 1
  while a[first + shift].key ~= b[first].key do
    shift = shift + 1
  end
  for i = 0, size - 1 do
    local term = a[first + (i + shift) % size]
    if term.key ~= b[first + i].key or english.NEGATIONS[term.text] or term.text:find("^%p") then
      return true
    end
  end
  local x, y = a[first + shift], b[last + 1 - shift]
  if x.relation and x.relation == y.relation then
    return true
  end
  local keeps_roles = x.relation == b[first].relation and y.relation == a[first].relation
  local is_fronted = size == #a and keeps_roles and (is_marked(x) or is_marked(y))
  return not (is_fronted or is_compound(x, y) or is_compound(y, x))
end

---@param x string?
---@param y string?
---@param has_moved boolean the word before it is another, and `is_changed` has judged that
---@return boolean
local function are_alike(x, y, has_moved)
  if x and y then
    return x == y or english.LIKE_RELATIONS[x .. "/" .. y] or english.LIKE_RELATIONS[y .. "/" .. x]
  end
  local only = x or y
  return not only or has_moved and only ~= "from" and only ~= "by" and only ~= "than"
end

-- "To Paris" and "from Paris"; "run Docker" and "run in Docker".
---@type guards.Check
function M.relations_differ(one, other)
  local a, b = shared_terms(one, other), shared_terms(other, one)
  local previous_in_b = {}
  for i, term in ipairs(b) do
    previous_in_b[term.key] = i > 1 and b[i - 1].key
  end
  for i, term in ipairs(a) do
    local x, y = term.relation, other.by_key[term.key].relation
    local has_moved = previous_in_b[term.key] ~= (i > 1 and a[i - 1].key)
    -- "Tell me about owls", "is it safe to swim".
    local is_lead_in = i == 1
      and not (x and y)
      and ((x or y) == "about" or (x or y) == "to" and one.question == "whether")
    if not (is_lead_in or are_alike(x, y, has_moved)) then
      return true
    end
  end
  return false
end

return M
