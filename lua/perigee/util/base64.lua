-- Base64, by OpenSSL.
local ffi = require("ffi")

ffi.cdef("int EVP_DecodeBlock(unsigned char *to, const char *from, int length);")

local M = {}

---@param encoded string with its padding; white space is passed over
---@return string? bytes
function M.decode(encoded)
  local digits = encoded:gsub("%s", "")
  local bytes = ffi.new("unsigned char[?]", #digits + 1)
  local length = ffi.C.EVP_DecodeBlock(bytes, digits, #digits)
  return length >= 0 and ffi.string(bytes, length - #digits:sub(-2):match("=*$")) or nil
end

return M
