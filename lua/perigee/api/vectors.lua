-- A script's vectors: opaque, of length 1, and kept as the bytes of 32-bit floats.
local base64 = require("perigee.util.base64")
local ffi = require("ffi")

local M = {}

local MAX_DIMENSIONS = 65536
local BYTES = {}
local metatable = { __metatable = "vector" }
local floats_type, floats_pointer = ffi.typeof("float[?]"), ffi.typeof("const float *")

---@param vector any
---@return string
function M.bytes_of(vector)
  return type(vector) == "table" and rawget(vector, BYTES)
    or error("the vector must be from perigee.vectors.new", 0)
end

---@param text string
---@return number[]?
local function decode(text)
  local bytes = #text <= MAX_DIMENSIONS * 8 and base64.decode(text)
  if not bytes or #bytes % 4 ~= 0 then
    return nil
  end
  local numbers, words = {}, ffi.cast("const uint32_t *", bytes)
  local floats = ffi.cast(floats_pointer, bytes)
  for i = 0, #bytes / 4 - 1 do
    -- LuaJIT would take some NaNs' bits for a value of another type.
    local is_finite = bit.band(words[i], 0x7f800000) ~= 0x7f800000
    numbers[i + 1] = is_finite and floats[i] or math.huge
  end
  return #numbers * 4 == #bytes and numbers or nil -- which keeps `bytes` alive until here
end

---@param given any often straight from an embedder, so that nothing here is misuse
---@return perigee.Vector? vector
---@return string? reason
function M.new(given)
  local numbers = type(given) == "string" and decode(given) or given
  if type(numbers) ~= "table" then
    return nil, "a vector is a list of numbers, or base64 of 32-bit floats"
  end
  local count, largest, squares = #numbers, 0, 0
  if count == 0 or count > MAX_DIMENSIONS then
    return nil, ("a vector has 1 to %d numbers, not %d"):format(MAX_DIMENSIONS, count)
  end
  for i = 1, count do
    local number = numbers[i]
    if type(number) ~= "number" or number - number ~= 0 then
      return nil, ("item %d of the vector is not a finite number"):format(i)
    end
    largest = math.max(largest, math.abs(number))
  end
  if largest == 0 then
    return nil, "the vector is all zeroes"
  end
  for i = 1, count do
    squares = squares + (numbers[i] / largest) ^ 2
  end
  local floats, length = floats_type(count), math.sqrt(squares)
  for i = 1, count do
    floats[i - 1] = numbers[i] / largest / length
  end
  local vector = setmetatable({ [BYTES] = ffi.string(floats, count * 4) }, metatable)
  return vector
end

-- As in core/store/vectors.c.
---@param a string
---@param b string as long
---@return number
function M.cosine(a, b)
  local x, y = ffi.cast(floats_pointer, a), ffi.cast(floats_pointer, b)
  local xy, xx, yy = 0, 0, 0
  for i = 0, #a / 4 - 1 do
    xy, xx, yy = xy + x[i] * y[i], xx + x[i] * x[i], yy + y[i] * y[i]
  end
  return a == b and 1 or math.max(-1, math.min(1, xy / math.sqrt(xx * yy)))
end

---@param a perigee.Vector
---@param b perigee.Vector
---@return number? similarity
---@return string? reason
function M.similarity(a, b)
  local x, y = M.bytes_of(a), M.bytes_of(b)
  if #x ~= #y then
    return nil, ("the vectors have %d and %d dimensions"):format(#x / 4, #y / 4)
  end
  return M.cosine(x, y)
end

return M
