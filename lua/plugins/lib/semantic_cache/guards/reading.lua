-- Reduces a question to what two questions with one answer have in common.
local english = require("semantic_cache.guards.english")
local tokens = require("semantic_cache.guards.tokens")

local M = {}

---@class guards.Term a word that carries meaning, a number or a symbol
---@field key string its stem and, after a space, which use of that stem it is
---@field stem string
---@field text string
---@field written? string
---@field is_name boolean
---@field is_light boolean
---@field is_loose boolean an adverb, or a word like "safe"
---@field relation? string the preposition, or the "and", before it
---@field link string that, or the "is" before it

---@class guards.Reading
---@field terms guards.Term[]
---@field by_key table<string, guards.Term>
---@field has_case boolean whether its writer uses both capitals and small letters
---@field foreign string words that are not ASCII, which an English model folds or cannot read
---@field numbers string
---@field symbols string
---@field negations string
---@field quoted string
---@field question string
---@field tense string

---@param word string
---@return string
local function without_inflection(word)
  if #word > 3 and word:find("[aeiouy]") then
    word = word:gsub("ies$", "y"):gsub("ied$", "y"):gsub("([^sui])s$", "%1")
  end
  local root = word:match("^(.+)ing$") or word:match("^(.*[^e])ed$")
  if root and #root > 2 and root:find("[aeiouy]") then
    -- "hopping" is "hop", and "hoping" is "hope".
    local is_short = root:find("^[^aeiou]*[aeiou][^aeiouwxy]$")
    word = is_short and root .. "e" or root:gsub("([bgmnprt])%1$", "%1")
  end
  -- The "e" of a short word tells "plane" from "plan".
  return word:find("^[^aeiou]*[aeiou][^aeiouwxy]?e$") and word or (word:gsub("e$", ""))
end

local SYNONYMS, LIGHT_STEMS = {}, {}
for word, head in pairs(english.SYNONYMS) do
  SYNONYMS[without_inflection(word)] = without_inflection(head)
end

---@param word string
---@return string
local function stem_of(word)
  local stem = without_inflection(english.IRREGULAR_PAST[word] or word)
  return SYNONYMS[stem] or stem
end

for word in pairs(english.LIGHT_WORDS) do
  LIGHT_STEMS[stem_of(word)] = true
end

-- Writes "twenty five" as "25", and "third" as "3rd".
---@param list guards.Token[]
---@return guards.Token[]
local function with_digits(list)
  local result, tens = {}, nil
  for _, token in ipairs(list) do
    local value = english.NUMBERS[token.text]
    if value and tens and value > 0 and value < 10 then
      result[#result] = { text = tostring(tens + value) }
    else
      local digits = value and tostring(value)
        or english.ORDINALS[token.text]
        or english.OPERATORS[token.text]
      result[#result + 1] = digits and { text = digits } or token
    end
    tens = value and value >= 20 and value or nil
  end
  return result
end

-- A request about words, less the few openings that cannot be among them.
---@param text string
---@return string
local function literal_request(text)
  text = text:lower():gsub("^%s*c[aouldn]+ you ", ""):gsub("^%s*please ", "")
  text = text:gsub("^how [docan]+ you ", "how do i "):gsub("^how can i ", "how do i ")
  return (text:gsub("^what's", "what is"):gsub(", please%p?$", ""):gsub("%W+", " "):gsub(" $", ""))
end

-- The parts that must match to the letter.
---@param text string
---@param list guards.Token[]
---@return string
local function quoted_parts(text, list)
  local parts = {}
  local marked = (" " .. text .. " "):gsub("([%s(])'", '%1"'):gsub("'([%s%p])", '"%1')
  for part in marked:gsub("`+", '"'):gmatch('"([^"]*)"') do
    parts[#parts + 1] = part
  end
  -- After a line break may come code or verse, where the layout counts.
  parts[#parts + 1] = text:match("\n(.*%S)", (text:find("%S")) or 1)
  for _, token in ipairs(#parts == 0 and list or {}) do
    if english.ABOUT_TEXT[token.text] then
      return text:match(":%s*(.*)") or literal_request(text)
    end
  end
  return table.concat(parts, "\0")
end

---@param list guards.Token[]
---@return string
local function tense_of(list)
  local is_present, has_past_form = false, false
  for _, token in ipairs(list) do
    local word = token.text
    if english.PAST[word] then
      return "past"
    elseif word == "will" then
      return "future"
    end
    is_present = is_present or english.PRESENT[word] or word == "how" or word == "can"
    has_past_form = has_past_form
      or word:find("..[^e]ed$") ~= nil
      or (english.IRREGULAR_PAST[word] or word) ~= word
  end
  return has_past_form and not is_present and "past" or "present"
end

---@param token guards.Token
---@param has_case boolean
---@return boolean
local function is_name(token, has_case)
  return has_case and token.text ~= "i" and (token.written or ""):find("%u") ~= nil
end

-- Whether a word stands for itself, however small: "US", "vitamin a", "what does this do".
---@param list guards.Token[]
---@param i integer
---@param has_case boolean
---@return boolean
local function is_literal(list, i, has_case)
  local word = list[i].text
  local before, after = i > 1 and list[i - 1].text or "", list[i + 1] and list[i + 1].text or ""
  if is_name(list[i], has_case) and not list[i].written:find("%l") then
    return true
  elseif english.ARTICLES[word] then
    return word == "a"
      and (english.BEFORE_LETTER[before] or english.FILLERS[after] or after:find("^%p?$") ~= nil)
  elseif english.RELATIONS[word] and (after == "" or english.RELATIONS[after]) then
    return true
  end
  return english.AFTER_TOPIC[after] and english.ARTICLES[before]
    or before == "does" and after == "do"
end

---@param list guards.Token[]
---@return string
local function question_of(list)
  local first = list[1] and list[1].text
  local is_closed = english.PRESENT[first] or english.PAST[first] or first == "whether"
  local words = { is_closed and "whether" or nil }
  for _, token in ipairs(list) do
    words[#words + 1] = english.QUESTIONS[token.text]
  end
  return table.concat(words, " ")
end

---@param list guards.Token[]
---@param has_case boolean
---@param question string
---@return guards.Term[]
local function terms_of(list, has_case, question)
  local terms, uses = {}, {}
  local relation, link
  for i, token in ipairs(list) do
    local word, literal = token.text, is_literal(list, i, has_case)
    if not literal and english.RELATIONS[word] then
      relation = english.RELATIONS[word]
    elseif not literal and (english.FILLERS[word] or english.QUESTIONS[word]) then
      relation = word == "and" and (relation or word) or relation
      link = english.PRESENT[word] and "is" or link
    else
      local stem, named = literal and word or stem_of(word), is_name(token, has_case)
      -- "How do I wash my car" is about any car, but "what is my address" is not.
      local is_light = LIGHT_STEMS[stem]
        or (word == "i" or word == "my") and question:find("^how") ~= nil
      local is_adverb = word:find("...[^aeiop]ly$") ~= nil and not named
      uses[stem] = (uses[stem] or 0) + 1
      terms[#terms + 1] = {
        key = stem .. " " .. uses[stem],
        stem = stem,
        text = word,
        written = token.written,
        is_name = named,
        is_light = is_light and not named,
        is_loose = is_adverb or english.VERDICTS[word] ~= nil,
        relation = relation,
        link = relation or link or "",
      }
      if not (is_light or is_adverb) then
        relation, link = nil, nil
      end
    end
  end
  return terms
end

---@param terms guards.Term[]
---@param pick fun(term: guards.Term, following: guards.Term?): string?
---@return string
local function joined(terms, pick)
  local picked = {}
  for i, term in ipairs(terms) do
    picked[#picked + 1] = pick(term, terms[i + 1])
  end
  return table.concat(picked, " ")
end

---@param text string
---@return guards.Reading
function M.of(text)
  text = tokens.plain(text)
  local list = with_digits(tokens.of(text))
  local has_case = text:find("%u") ~= nil and text:find("%l") ~= nil
  local question = question_of(list)
  local terms = terms_of(list, has_case, question)
  local by_key = {}
  for _, term in ipairs(terms) do
    by_key[term.key] = term
  end
  return {
    terms = terms,
    by_key = by_key,
    has_case = has_case,
    question = question,
    tense = tense_of(list),
    quoted = quoted_parts(text, list),
    foreign = joined(terms, function(term)
      return term.text:find("[\128-\255]") and term.text or nil
    end),
    numbers = joined(terms, function(term, following)
      if term.text:find("^%d") or english.AMOUNTS[term.text] then
        local unit = following
          and following.link == ""
          and not following.is_light
          and following.stem
        return term.text .. " " .. (unit or "")
      end
    end),
    symbols = joined(terms, function(term)
      return term.text:match("^[%p%c]$")
    end),
    negations = joined(terms, function(term)
      return english.NEGATIONS[term.text] and term.text or nil
    end),
  }
end

return M
