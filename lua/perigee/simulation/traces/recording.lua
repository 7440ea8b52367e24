-- What --record-trace writes. Its hashes are of bytes, and a trace's blocks are of tokens: so each
-- hash is given a position in tokens by the first request that has it, and keeps that.
local fields = require("perigee.simulation.traces.fields")
local recording_format = require("perigee.export.recording_format")

local M = {}

local VERSION, LINE_START = recording_format.VERSION, recording_format.LINE_START
local BLOCK_TOKENS = 64
local HASH_DIGITS = 8
local DIGIT_VALUES = {}
for byte = 0, 127 do
  DIGIT_VALUES[byte] = tonumber(string.char(byte), 16) or 0
end

-- What the first request with a prefix made of it. Its prefix of n hashes, from `known` on, is
-- `tokens + (n - known) * step` tokens long.
---@class perigee.simulation.FirstUse
---@field ids integer[]
---@field known integer
---@field tokens number
---@field step number

---@class perigee.simulation.RecordingFormat: perigee.simulation.TraceFormat
---@field private lines table<perigee.simulation.Row, { run: string, blocks: string }>
---@field private count integer
local Format = {}
Format.__index = Format

-- A crash or a full disk leaves such a line. Whole ones have no brace but the last.
---@param source string
---@return boolean
function M.is_cut_short(source)
  local start = source:sub(1, #LINE_START)
  return start ~= "" and start == LINE_START:sub(1, #start) and not source:find("}", 1, true)
end

---@param first_line table
---@return perigee.simulation.TraceFormat? # nil if it is not a recording
function M.open(first_line)
  return first_line.perigee_trace ~= nil
      and setmetatable({ block_tokens = BLOCK_TOKENS, lines = {}, count = 0 }, Format)
    or nil
end

---@param line table
---@return perigee.simulation.Row? row
---@return string? problem
function Format:read(line)
  local version, run, blocks = line.perigee_trace, line.run, line.blocks
  if type(version) == "number" and version > VERSION then
    local template = "a newer Perigee recorded it, in version %g of the format; this one reads %d"
    return nil, template:format(version, VERSION)
  elseif version ~= VERSION then
    return nil, fields.wrong("perigee_trace", tostring(VERSION), version)
  elseif type(run) ~= "string" then
    return nil, fields.wrong("run", "a string", run)
  elseif type(blocks) ~= "string" or not blocks:find("^%x*$") or #blocks % HASH_DIGITS ~= 0 then
    return nil, fields.wrong("blocks", "eight hex digits for each block", blocks)
  end
  local row, problem = fields.read(line)
  if row then
    self.lines[row] = { run = run, blocks = blocks }
  end
  return row, problem
end

---@param blocks string
---@param position integer
---@return number # equal for equal prefixes within a run
local function key_at(blocks, position)
  local key = position
  -- By bytes, since there are millions and a string for each is slow.
  for at = (position - 1) * HASH_DIGITS + 1, position * HASH_DIGITS do
    key = key * 16 + DIGIT_VALUES[blocks:byte(at)]
  end
  return key
end

---@private
---@param row perigee.simulation.Row
---@param blocks string
---@param uses table<number, perigee.simulation.FirstUse> by `key_at`
function Format:give_ids(row, blocks, uses)
  local count, known, earlier = #blocks / HASH_DIGITS, 0, nil
  while known < count and uses[key_at(blocks, known + 1)] do
    known = known + 1
  end
  local tokens = 0
  if known > 0 then
    earlier = uses[key_at(blocks, known)]
    tokens = math.min(earlier.tokens + (known - earlier.known) * earlier.step, row.input)
  end
  for i = 1, math.ceil(row.input / BLOCK_TOKENS) do
    self.count = self.count + 1
    row.ids[i] = earlier and i * BLOCK_TOKENS <= tokens and earlier.ids[i] or self.count
  end
  -- Half a block follows the last hash, on average.
  local step = (row.input - tokens) / (count - known + 0.5)
  local use = { ids = row.ids, known = known, tokens = tokens, step = step }
  for position = known + 1, count do
    uses[key_at(blocks, position)] = use
  end
end

---@param rows perigee.simulation.Row[]
function Format:finish(rows)
  local uses_by_run = {} -- each has a salt of its own
  for _, row in ipairs(rows) do
    local line = self.lines[row]
    uses_by_run[line.run] = uses_by_run[line.run] or {}
    self:give_ids(row, line.blocks, uses_by_run[line.run])
  end
end

return M
