-- What makes two chats the same. Stored entries depend on these digests, so they never change.
local perigee = require("perigee")

local json = perigee.json

local M = {}

local MAX_MEMBERS = 128
-- Reaches a tool call's function and a part's image_url. Below lies the user's own JSON.
local MESSAGE_DEPTH = 4
-- Only these leave the answer as it is. `messages` has its own place in the key.
local LEFT_OUT = { stream = true, stream_options = true, messages = true }

-- Each piece has its length in front, so that no two lists give the same text.
---@param pieces string[]
---@return string
function M.digest(pieces)
  local framed = {}
  for i, piece in ipairs(pieces) do
    framed[2 * i - 1], framed[2 * i] = #piece .. ":", piece
  end
  return perigee.digest(table.concat(framed))
end

---@param object table
---@return any[]
local function sorted_keys(object)
  local names = {}
  for name in pairs(object) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

-- Writes a message, whatever its spacing, escapes and order of members. Fails at a number, which
-- decoding may have rounded, and in the user's own JSON, whose order a template would show.
---@param pieces string[] is added to
---@param value any
---@param depth integer
---@return boolean ok
local function spell(pieces, value, depth)
  local kind = type(value)
  if kind == "number" or kind == "table" and depth == 0 then
    return false
  elseif kind == "string" then
    pieces[#pieces + 1] = '"' .. value
  elseif kind ~= "table" or next(value) == nil then
    pieces[#pieces + 1] = json.encode(value)
  else
    pieces[#pieces + 1] = value[1] == nil and "{" or "["
    for _, name in ipairs(sorted_keys(value)) do
      pieces[#pieces + 1] = "." .. name
      if not spell(pieces, value[name], depth - 1) then
        return false
      end
    end
    pieces[#pieces + 1] = "end"
  end
  return true
end

---@param content any
---@return string? text nil if there is anything else, such as an image
local function text_of(content)
  if type(content) ~= "table" then
    return type(content) == "string" and content or nil
  end
  local texts = {}
  for i, part in ipairs(content) do
    local is_text = type(part) == "table" and part.type == "text" and type(part.text) == "string"
    if not is_text or #sorted_keys(part) > 2 then
      return nil
    end
    texts[i] = part.text
  end
  return texts[1] and table.concat(texts, "\n")
end

---@param messages table[]
---@return string? question the last message's text, if it is the user's and the chat has no media
local function question_of(messages)
  for _, message in ipairs(messages) do
    local parts = type(message) == "table" and message.content
    for _, part in ipairs(type(parts) == "table" and parts or {}) do
      if type(part) ~= "table" or part.type ~= "text" then
        return nil
      end
    end
  end
  local last = messages[#messages]
  return type(last) == "table" and last.role == "user" and text_of(last.content) or nil
end

-- Members go in as they were written: seeds have 64 bits, and a schema's order shapes the answer.
---@param req perigee.Request
---@param body table
---@param partition string
---@return string? digest
local function digest_settings(req, body, partition)
  local pieces, names = { partition, req.path, req.query or "" }, sorted_keys(body)
  pieces[#pieces + 1] = req.pinned -- no name can pass for it, since members come in pairs
  if #names > MAX_MEMBERS then
    return nil
  end
  for _, name in ipairs(names) do
    if not LEFT_OUT[name] then
      local raw = req:get_raw(name)
      if not raw then
        return nil
      end
      pieces[#pieces + 1] = name
      pieces[#pieces + 1] = raw
    end
  end
  return M.digest(pieces)
end

---@class semantic_cache.Keys
---@field exact string
---@field choices number how many the answer must have
---@field question? string what may be matched by meaning
---@field context? string all but the question

---@param req perigee.Request
---@param partition string
---@return semantic_cache.Keys? keys nil for a body that is the engine's to judge
function M.of(req, partition)
  local body = json.decode(req:body())
  local messages = type(body) == "table" and body.messages
  if type(messages) ~= "table" or messages[1] == nil then
    return nil
  end
  -- Some engines stream for 1 or "true".
  local is_clear = type(body.stream) == "boolean" or body.stream == nil or body.stream == json.null
  local settings = is_clear and digest_settings(req, body, partition)
  if not settings then
    return nil
  end

  local keys = { choices = tonumber(body.n) or 1 }
  local question, pieces = question_of(messages), { settings }
  if question then
    local last = messages[#messages]
    local content = last.content
    last.content = nil
    if spell(pieces, messages, MESSAGE_DEPTH + 1) then
      keys.question, keys.context = question, M.digest(pieces)
      pieces = { keys.context }
      spell(pieces, content, MESSAGE_DEPTH)
      keys.exact = M.digest(pieces)
    end
  elseif spell(pieces, messages, MESSAGE_DEPTH + 1) then
    keys.exact = M.digest(pieces)
  end
  keys.exact = keys.exact or M.digest({ settings, "raw", req:get_raw("messages") })
  return keys
end

return M
