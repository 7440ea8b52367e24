-- Compares which words two questions have.
local english = require("semantic_cache.guards.english")

local M = {}

-- Whether `a` has a term that `b` lacks, and that passes the test.
---@param a guards.Reading
---@param b guards.Reading
---@param test fun(term: guards.Term, other: guards.Reading): boolean
---@return boolean
local function has_extra(a, b, test)
  for _, term in ipairs(a.terms) do
    if not b.by_key[term.key] and test(term, b) then
      return true
    end
  end
  return false
end

---@param term guards.Term
---@param other guards.Reading
---@return boolean
local function negates(term, other)
  for _, prefix in ipairs(english.NEGATING_PREFIXES) do
    if term.key:sub(1, #prefix) == prefix and other.by_key[term.key:sub(#prefix + 1)] then
      return true
    end
  end
  return false
end

---@param term guards.Term
local function is_name(term)
  return term.is_name
end

---@param term guards.Term
local function is_weighty(term)
  return not term.is_light
end

---@param term guards.Term
local function is_not_the_asker(term)
  return term.stem ~= "i"
end

-- "lock" and "unlock".
---@type guards.Check
function M.one_is_negated(a, b)
  return has_extra(a, b, negates) or has_extra(b, a, negates)
end

-- Also "Turkey" and "turkey", or "MB" and "Mb", which are one word to an uncased model.
---@type guards.Check
function M.names_differ(a, b)
  for _, term in ipairs(a.has_case and b.has_case and a.terms or {}) do
    local twin = b.by_key[term.key]
    if twin and (term.is_name or twin.is_name) and term.written and twin.written then
      if term.written ~= twin.written then
        return true
      end
    end
  end
  return has_extra(a, b, is_name) or has_extra(b, a, is_name)
end

-- "Bored" is not "boring", and "name a fruit" is not "name fruits".
---@param a string
---@param b string
---@param question string
---@return boolean
local function forms_differ(a, b, question)
  local endings = a:sub(-2) .. b:sub(-2)
  local may_be_list = question == "" or question == "who"
  return endings == "edng"
    or endings == "nged"
    or may_be_list and (a == b .. "s" or b == a .. "s") and not (a .. b):find("^mean")
end

-- Opposites and added conditions need no list: they are words that only one question has.
---@type guards.Check
function M.words_differ(a, b)
  for _, term in ipairs(a.terms) do
    local twin = b.by_key[term.key]
    if twin and forms_differ(term.text, twin.text, a.question) then
      return true
    end
  end
  return #a.terms == 0
    or #b.terms == 0
    or has_extra(a, b, is_weighty)
    or has_extra(b, a, is_weighty)
    or (has_extra(a, b, is_not_the_asker) and has_extra(b, a, is_not_the_asker))
end

return M
