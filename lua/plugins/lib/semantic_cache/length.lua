-- Servers cut long text without a word, and two questions that differ only after the cut would
-- then be the same. The embedder's tokenizer is unknown here, so this counts high.
local M = {}

local SPECIAL_TOKENS = 2
local LONGEST_WORD = 20
local LONGEST_READ = 100 -- WordPiece reads any longer word as one unknown token
local MAX_BYTES_PER_TOKEN = 8

-- A token for every two letters of a word, and for each other byte but a space: so three for a
-- Chinese, Japanese or Korean character.
---@param text string
---@param limit integer the tokens that the embedder reads
---@return boolean
function M.fits(text, limit)
  if #text > limit * MAX_BYTES_PER_TOKEN then
    return false
  end
  for run in text:gmatch("[A-Za-z0-9]+") do
    if #run > LONGEST_READ then
      return false
    end
  end
  local tokens = SPECIAL_TOKENS + select(2, text:gsub("[^A-Za-z ]", ""))
  for word in text:gmatch("[A-Za-z]+") do
    tokens = tokens + (#word > LONGEST_WORD and #word or math.ceil(#word / 2))
  end
  return tokens <= limit
end

return M
