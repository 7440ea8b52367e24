-- libyaml reads YAML 1.1, of which JSON is not quite a subset. This spells JSON so that it fits.
local text = require("perigee.util.text")

local M = {}

local LITERALS = { ["true"] = true, ["false"] = true, null = true }

-- What JSON allows in a string, and libyaml refuses or takes for a line end.
---@param literal string with its quotes
---@return string
local function respell_string(literal)
  return (
    literal
      :gsub("\\\\", "\\x5C")
      :gsub("\\u([dD][89abAB]%x%x)\\u(%x%x%x%x)", function(high, low)
        local code = text.join_surrogates(tonumber(high, 16), tonumber(low, 16))
        return code and ("\\U%08X"):format(code)
      end)
      :gsub("\127", "\\x7F")
      :gsub("\194([\128-\159])", function(last)
        return ("\\x%02X"):format(last:byte())
      end)
      :gsub("\226\128([\168\169])", { ["\168"] = "\\L", ["\169"] = "\\P" })
  )
end

---@param source string
---@param start integer
---@return string? literal
local function match_string(source, start)
  local at = source:find('["\\\n]', start + 1)
  while at and source:sub(at, at) == "\\" do
    at = source:find('["\\\n]', at + 2)
  end
  return at and source:sub(at, at) == '"' and source:sub(start, at) or nil
end

---@param source string
---@param at integer
---@return string? blank spaces or a comment
local function match_blank(source, at)
  return source:match("^[ \t\n]+", at)
    or source:match("^#[^\n]*", at)
    or source:match("^//[^\n]*", at)
    or source:match("^/%*.-%*/", at)
end

-- Every token stays on its line.
---@param source string with LF line ends
---@return string? yaml nil unless the source is made of JSON's tokens and comments alone
function M.respell(source)
  local pieces, last_token, at = {}, 0, 1
  while at <= #source do
    local blank = match_blank(source, at)
    local token = blank or source:match("^[%[%]{}:,]", at)
    if not (blank or last_token > 0 or token == "{" or token == "[") then
      return nil
    elseif blank then
      pieces[#pieces + 1] = blank:gsub("[^\n]+", " ")
    elseif token == ":" then
      -- YAML wants the colon on its key's line.
      pieces[last_token] = pieces[last_token] .. ": "
    elseif token then
      pieces[#pieces + 1] = token
    elseif source:sub(at, at) == '"' then
      token = match_string(source, at)
      pieces[#pieces + 1] = token and respell_string(token)
    else
      local word = source:match("^[%w.+-]+", at)
      local is_literal = word and (LITERALS[word] or tonumber(word))
      -- In YAML, 12:30 and 1#2 are each one word.
      token = is_literal and not source:find("^[:#]", at + #word) and word or nil
      pieces[#pieces + 1] = token
    end
    if not token then
      return nil
    end
    last_token, at = blank and last_token or #pieces, at + #token
  end
  return table.concat(pieces)
end

return M
