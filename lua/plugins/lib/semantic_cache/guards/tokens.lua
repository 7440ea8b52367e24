-- Splits a text into words, numbers and symbols, with one spelling for each stock phrase.
local english = require("semantic_cache.guards.english")

local M = {}

---@class guards.Token
---@field text string in lower case
---@field written? string as it was, if it is a word that does not begin a sentence
---@field opens? boolean it begins a sentence

local TYPOGRAPHY = {
  ["‘"] = "'",
  ["’"] = "'",
  ["“"] = '"',
  ["”"] = '"',
  ["–"] = "-",
  ["−"] = "-",
  ["—"] = ", ",
  ["…"] = ".",
  ["\194\160"] = " ",
  ["\239\187\191"] = "",
  ["？"] = "?",
}

---@param text string
---@return string
function M.plain(text)
  return (text:gsub("[\194-\244][\128-\191]*", TYPOGRAPHY))
end

---@param tokens guards.Token[]
---@param words string
local function add_words(tokens, words)
  for word in words:gmatch("[^ +]+") do
    tokens[#tokens + 1] = { text = word }
  end
end

---@param tokens guards.Token[]
---@param written string
---@param is_first boolean
local function add_word(tokens, written, is_first)
  local word, first = written:lower(), #tokens + 1
  if english.CONTRACTIONS[word] then
    add_words(tokens, english.CONTRACTIONS[word])
    tokens[first].opens = is_first
    return
  end
  local ending = word:sub(-3) == "n't" and "n't" or word:match("'%a%a?$") or ""
  local stem = word:sub(1, #word - #ending)
  local is_telling = not is_first or written:find("^.+%u")
  tokens[#tokens + 1] = { text = stem, written = is_telling and written:sub(1, #stem) or nil }
  tokens[first].opens = is_first
  if ending == "'s" and english.SUBJECTS[stem] then
    add_words(tokens, "is")
  else
    add_words(tokens, english.ENDINGS[ending] or ending)
  end
end

-- Whether a mark only shapes the sentence, unlike those of "5!", "a.b", ".5", "!x" and "-3".
---@param text string
---@param at integer
---@return boolean
local function is_prose(text, at)
  local before, mark, after = text:sub(at - 1, at - 1), text:sub(at, at), text:sub(at + 1, at + 1)
  if mark == "-" then
    return at > 2 and text:find("^%a%a%-%a", at - 2) ~= nil or text:find("^%d%-%a%a", at - 1) ~= nil
  elseif mark:find("[!'\"]") and before:find("%d") or mark == "'" and after:find("[(']") then
    return false
  elseif mark:find("[.,;:?!]") then
    return not after:find("[%w=/]")
      and not (before == " " and text:find("^. %l", at) or text:find("^ %.", at - 1))
  end
  return mark == '"' or mark == "'" or mark == "`"
end

---@param text string
---@return guards.Token[]
local function split(text)
  local tokens, is_first = {}, true
  local at = text:find("%S")
  while at do
    local piece = text:match("^%d[%d.,]*%d", at) or text:match("^%d", at)
    if piece then
      piece = piece .. (text:match("^[snrt][tdh]%f[%A]", at + #piece) or "")
      local is_grouped = piece:find("^[1-9]%d?%d?,")
        and piece:gsub(",%d%d%d", ""):find("^%d%d?%d?$")
      tokens[#tokens + 1] = { text = is_grouped and piece:gsub(",", "") or piece }
      is_first = false
    elseif text:find("^[%a\128-\255]", at) then
      piece = text:match("^[%a\128-\255]+", at) --[[@as string]]
      piece = piece .. (text:match("^'%a%a?%f[%A]", at + #piece) or "")
      add_word(tokens, piece, is_first)
      is_first = false
    else
      piece = text:sub(at, at)
      if not is_prose(text, at) then
        tokens[#tokens + 1] = { text = english.SYMBOL_WORDS[piece] or piece }
      elseif piece:find("[.?!]") then
        is_first = true
      end
    end
    at = text:find("%S", at + #piece)
  end
  return tokens
end

---@param phrases table<string, string>
---@param tokens guards.Token[]
---@param first integer
---@return string? replacement
---@return integer last
local function longest_phrase(phrases, tokens, first)
  local phrase, replacement, last = nil, nil, first
  for i = first, math.min(#tokens, first + english.LONGEST_PHRASE - 1) do
    phrase = phrase and phrase .. " " .. tokens[i].text or tokens[i].text
    if phrases[phrase] then
      replacement, last = phrases[phrase], i
    end
  end
  return replacement, last
end

---@param found guards.Token[]
---@return guards.Token[]
local function without_courtesies(found)
  local tokens, at, is_opening = {}, 1, false
  while found[at] do
    is_opening = is_opening or found[at].opens or false
    local phrases = is_opening and english.OPENINGS or english.CLOSINGS
    local courtesy, last = longest_phrase(phrases, found, at)
    if courtesy and (is_opening or not found[last + 1] or found[last + 1].opens) then
      at = last + 1
    else
      local is_indirect = is_opening and not found[at].opens and found[at].text == "if"
      tokens[#tokens + 1] = is_indirect and { text = "whether" } or found[at]
      at, is_opening = at + 1, false
    end
  end
  return tokens
end

---@param text string from `plain`
---@return guards.Token[]
function M.of(text)
  local found, tokens, at = without_courtesies(split(" " .. text)), {}, 1
  while found[at] do
    local replacement, last = longest_phrase(english.PHRASES, found, at)
    if replacement then
      add_words(tokens, replacement)
    else
      tokens[#tokens + 1] = found[at]
    end
    at = last + 1
  end
  return tokens
end

return M
