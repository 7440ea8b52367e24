-- The lines of a file that is read in pieces, however it was saved: with a byte order mark, CRLF,
-- blank lines, no final newline, or as UTF-16.
local buffer = require("string.buffer")
local text = require("perigee.util.text")

local M = {}

local UTF8_MARK, LITTLE_ENDIAN, BIG_ENDIAN = "\239\187\191", "\255\254", "\254\255"

-- Waits. Gives "" at the end, or nil and a problem.
---@alias perigee.ReadPiece fun(): string?, string?, string?

-- Turns pieces of UTF-16 into UTF-8. Half a character waits for the next piece.
---@param mark string
---@return fun(piece: string): string
local function utf16_decoder(mark)
  local held = ""
  -- This keeps `clean` from taking a U+FEFF that begins a piece for a mark.
  local guard = mark == BIG_ENDIAN and "\0 " or " \0"
  return function(piece)
    local bytes = held .. piece
    local whole = piece == "" and #bytes or #bytes - #bytes % 2
    local high = piece ~= "" and whole > 0 and bytes:byte(mark == BIG_ENDIAN and whole - 1 or whole)
    if high and high >= 0xD8 and high < 0xDC then
      whole = whole - 2
    end
    held = bytes:sub(whole + 1)
    return text.clean(mark .. guard .. bytes:sub(1, whole)):sub(2)
  end
end

---@class perigee.Lines
---@field number integer of the last line given, from 1; blank ones count
---@field package read perigee.ReadPiece
---@field package max_size integer
---@field package piece string
---@field package at integer in the piece
---@field package decode? false|fun(piece: string): string nil before the first piece
---@field package is_over? boolean
local Lines = {}
Lines.__index = Lines

---@param self perigee.Lines
---@return string? problem
---@return string? kind
local function refill(self)
  local piece, problem, kind = self.read()
  if not piece then
    return problem, kind
  elseif self.decode == nil then
    local mark = piece:sub(1, 2)
    self.decode = (mark == LITTLE_ENDIAN or mark == BIG_ENDIAN) and utf16_decoder(mark)
  end
  self.is_over = piece == ""
  self.piece, self.at = self.decode and self.decode(piece) or piece, 1
end

---@param self perigee.Lines
---@return string|false|nil line
---@return string? problem
---@return string? kind
local function take(self)
  local start, size = nil, 0
  while true do
    local stop = self.piece:find("\n", self.at, true)
    local part = self.piece:sub(self.at, stop and stop - 1)
    self.at, size = (stop or #self.piece) + 1, size + #part
    local fits = size <= self.max_size
    if stop or self.is_over then
      self.number = self.number + 1
      return fits and (start and start:put(part):tostring() or part)
    end
    start = fits and (start or buffer.new()):put(part) or nil
    local problem, kind = refill(self)
    if problem then
      return nil, problem, kind
    end
  end
end

-- Waits. The next line that is not blank, false for one that is too long, and nil at the end.
-- After a problem the reader is of no further use.
---@return string|false|nil line
---@return string? problem
---@return string? kind
function Lines:next()
  while not (self.is_over and self.at > #self.piece) do
    local line, problem, kind = take(self)
    if not line then
      return line, problem, kind
    end
    -- Files that were joined have a mark on a later line too.
    line = line:sub(1, 3) == UTF8_MARK and line:sub(4) or line
    if line:find("[^ \t\r]") then
      return line
    end
  end
end

---@param read perigee.ReadPiece whose first piece has two bytes at least, if the file has
---@param max_size integer of a line
---@return perigee.Lines
function M.new(read, max_size)
  return setmetatable({ read = read, max_size = max_size, number = 0, piece = "", at = 1 }, Lines)
end

return M
