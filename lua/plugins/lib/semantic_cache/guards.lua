-- Refuses a stored question that is close to the asked one for the embedder, but may ask something
-- else. Two texts pass only if every difference is of a kind that is known to be harmless.
-- docs/semantic-cache-accuracy.md has figures for these rules: a change needs new held-out pairs.
local order = require("semantic_cache.guards.order")
local reading = require("semantic_cache.guards.reading")
local terms = require("semantic_cache.guards.terms")

local M = {}

-- Bounds the work. It is about twice what a small embedder reads.
local MAX_SIZE = 2048

---@alias guards.Check fun(a: guards.Reading, b: guards.Reading): boolean

---@param field string
---@return guards.Check
local function differs(field)
  return function(a, b)
    return a[field] ~= b[field]
  end
end

---@type { [1]: string, [2]: guards.Check }[]
local CHECKS = {
  { "script", differs("foreign") },
  { "numbers", differs("numbers") },
  { "negation", differs("negations") },
  { "negation", terms.one_is_negated },
  { "symbols", differs("symbols") },
  { "quotation", differs("quoted") },
  { "names", terms.names_differ },
  { "question", differs("question") },
  { "wording", terms.words_differ },
  { "order", order.is_changed },
  { "relation", order.relations_differ },
  { "tense", differs("tense") },
}

-- One question is compared with several candidates in a row.
local last_text, last_reading ---@type string?, guards.Reading

---@param asked string
---@param stored string
---@return string? reason one word, or nil if the stored question's answer may be served
function M.refusal(asked, stored)
  if asked == stored then
    return nil
  elseif #asked > MAX_SIZE or #stored > MAX_SIZE then
    return "length"
  end
  if asked ~= last_text then
    last_text, last_reading = asked, reading.of(asked)
  end
  local other = reading.of(stored)
  for _, check in ipairs(CHECKS) do
    if check[2](last_reading, other) then
      return check[1]
    end
  end
  return nil
end

return M
