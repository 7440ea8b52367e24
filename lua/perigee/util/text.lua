-- Text as people save and type it, and text that is safe to put in a message.
local M = {}

local UTF8_BOM = "\239\187\191"
local REPLACEMENT_CHARACTER = 0xFFFD
local MAX_QUOTED = 120

---@param code integer
---@return string
local function encode_utf8(code)
  if code < 0x80 then
    return string.char(code)
  end
  local tail, room = "", 0x40
  while code >= room do
    tail = string.char(0x80 + code % 0x40) .. tail
    code, room = math.floor(code / 0x40), room / 2
  end
  return string.char(0x100 - 2 * room + code) .. tail
end

-- The code point of a UTF-16 surrogate pair, if the two units are one.
---@param high integer
---@param low integer
---@return integer?
function M.join_surrogates(high, low)
  if high >= 0xD800 and high < 0xDC00 and low >= 0xDC00 and low < 0xE000 then
    return 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00)
  end
end

---@param bytes string
---@param big_endian boolean
---@return string
local function from_utf16(bytes, big_endian)
  local function unit(at)
    local first, second = bytes:byte(at, at + 1)
    if not second then
      return REPLACEMENT_CHARACTER
    end
    return big_endian and first * 256 + second or second * 256 + first
  end
  local characters, at = {}, 1
  while at <= #bytes do
    local code = unit(at)
    local joined = M.join_surrogates(code, unit(at + 2))
    if code >= 0xD800 and code < 0xE000 then
      code = joined or REPLACEMENT_CHARACTER
    end
    characters[#characters + 1] = encode_utf8(code)
    at = at + (joined and 4 or 2)
  end
  return table.concat(characters)
end

-- A file's text as UTF-8: converts UTF-16 that has a byte order mark, and drops the mark. Line
-- ends stay as they are. Broken UTF-16 becomes U+FFFD; other bytes are not checked.
---@param bytes string
---@return string
function M.clean(bytes)
  local mark = bytes:sub(1, 2)
  if mark == "\255\254" or mark == "\254\255" then
    bytes = from_utf16(bytes, mark == "\254\255")
  end
  local start = 1
  while bytes:sub(start, start + 2) == UTF8_BOM do
    start = start + 3
  end
  return bytes:sub(start)
end

-- The cleaned text of a file.
---@param path string
---@param max_bytes integer
---@return string? text
---@return string? problem names the file
function M.read_file(path, max_bytes)
  local file, problem = io.open(path, "rb")
  local bytes
  if file then
    bytes, problem = file:read(max_bytes + 1)
    file:close()
  end
  if bytes and #bytes > max_bytes then
    problem = ("it is larger than %d bytes"):format(max_bytes)
  end
  if problem then
    return nil, ("cannot read %s: %s"):format(M.quote(path), problem:match("^.*: (.*)$") or problem)
  end
  return M.clean(bytes or "")
end

---@param path string
---@param content string
---@return string? problem as `io` gives it
function M.write_file(path, content)
  local file, problem = io.open(path, "wb")
  if file then
    local _, unwritten = file:write(content)
    local _, unclosed = file:close()
    problem = unwritten or unclosed
  end
  return problem
end

---@param text string
---@return string
function M.trim(text)
  local first = text:find("%S")
  return first and text:match("^.*%S", first) or ""
end

-- The items between commas or line ends, trimmed, without the empty ones.
---@param text string
---@return string[]
function M.split_list(text)
  local items = {}
  for item in text:gmatch("[^,\r\n]+") do
    if item:find("%S") then
      items[#items + 1] = M.trim(item)
    end
  end
  return items
end

-- For a message: in quotes, on one line, and cut if it is long.
---@param text string
---@return string
function M.quote(text)
  if #text > MAX_QUOTED then
    -- The last character may have been cut in two.
    text = text:sub(1, MAX_QUOTED):gsub("[\192-\255][\128-\191]*$", "") .. "..."
  end
  local escaped = text:gsub("%c", function(control)
    return ("\\x%02X"):format(control:byte())
  end)
  return '"' .. escaped .. '"'
end

return M
