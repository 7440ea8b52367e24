-- The base URL of a backend: http or https, a host, and perhaps a port and a path prefix.
local text = require("perigee.util.text")

local M = {}

---@class perigee.Url
---@field url string as it was spelled, without surrounding spaces and final slashes
---@field tls boolean
---@field host string an IPv6 address has no brackets
---@field port integer
---@field authority string for the Host header
---@field prefix string "" or such as "/x"

local DEFAULT_PORTS = { http = 80, https = 443 }
local MAX_HOST = 253
local MAX_URL = 2048

---@param host string
---@return boolean
local function is_ipv4(host)
  local parts = { host:match("^(%d+)%.(%d+)%.(%d+)%.(%d+)$") }
  for _, part in ipairs(parts) do
    -- A resolver would read a leading zero as octal.
    if tonumber(part) > 255 or part:find("^0.") then
      return false
    end
  end
  return #parts == 4
end

---@param groups string such as "fe80:1"
---@return number count infinite if one is malformed
local function count_groups(groups)
  local count = 0
  for group in (groups == "" and "" or groups .. ":"):gmatch("(.-):") do
    count = count + (group:find("^%x%x?%x?%x?$") and 1 or math.huge)
  end
  return count
end

---@param host string
---@return boolean
local function is_ipv6(host)
  local head, last = host:match("^(.*:)(.*)$")
  if head and is_ipv4(last) then
    host = head .. "0:0"
  end
  local before, after = host:match("^(.-)::(.*)$")
  if before then
    return count_groups(before) + count_groups(after) < 8
  end
  return count_groups(host) == 8
end

-- Whether this is a host name or an IP address, without brackets.
---@param host string
---@return boolean
function M.is_host(host)
  if #host > MAX_HOST then
    return false
  elseif host:find(":") then
    return is_ipv6(host)
  elseif host:find("^[%d.]+$") then
    return is_ipv4(host)
  end
  return host:find("^[%w_][%w_.-]*$") ~= nil and not host:find("..", 1, true)
end

---@param host string
---@return boolean
function M.is_loopback(host)
  return host:lower() == "localhost"
    or host == "::1"
    or (is_ipv4(host) and host:sub(1, 4) == "127.")
end

---@param part string of a URL
---@return string
function M.unescape(part)
  return (part:gsub("%%(%x%x)", function(hex)
    return string.char(tonumber(hex, 16))
  end))
end

---@param bytes string
---@return string part of a URL
function M.escape(bytes)
  return (bytes:gsub("[^%w._~-]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

---@param query string?
---@param name string of letters and underscores
---@return string?
function M.parameter(query, name)
  local given = ("&" .. (query or "")):match("&" .. name .. "=([^&]*)")
  return given and M.unescape(given)
end

---@param host string an IPv6 address without brackets, or any other host
---@param port integer
---@return string
function M.authority(host, port)
  return (host:find(":") and "[%s]:%d" or "%s:%d"):format(host, port)
end

-- The URL for a message, without the parts that may hold a secret.
---@param url string
---@return string
function M.quote(url)
  local scheme, rest = url:match("^(%s*%a*:?/*/)(.*)$")
  rest = (rest or url):gsub("^.*@", "***@"):gsub("([?#]).+", "%1***")
  return text.quote((scheme or "") .. rest)
end

---@param url string
---@return string? cause
local function find_foreign_part(url)
  if #url > MAX_URL then
    return ("it is longer than %d bytes"):format(MAX_URL)
  elseif url:find("%c") then
    return "it holds a control character"
  elseif url:find("^[^/]*/?/?[^/]*@") then
    return "it holds credentials; give the engine's key with key_file"
  elseif url:find("?", 1, true) then
    return 'it has a query; remove the "?" and what follows'
  elseif url:find("#", 1, true) then
    return 'it has a fragment; remove the "#" and what follows'
  elseif url:find("://.*[ ,;]%a+://") then
    return "it holds several URLs; use commas between them in a flag, and a list in a file"
  elseif url:find(" ") then
    return "it holds a space; remove it, or write %20 in a path"
  elseif url:find("[\128-\255]") then
    return "it holds a character outside ASCII; retype it, or use punycode or percent-encoding"
  elseif url:find('["<>\\^`{|}]') then
    return ("it holds the character %s"):format(url:match('["<>\\^`{|}]'))
  end
end

---@param url string
---@return string
local function explain_scheme(url)
  local scheme, rest = url:match("^([%w+.-]*):?//+(.*)$")
  if not scheme then
    scheme, rest = url:match("^([Hh][Tt][Tt][Pp][Ss]?):/?(%D.*)$")
  end
  local fixed = (scheme and scheme:lower() == "https" and "https://" or "http://") .. (rest or url)
  return ("it must begin with http:// or https:// (did you mean %s?)"):format(M.quote(fixed))
end

---@param authority string
---@return string? host
---@return string port_or_cause the port keeps its colon, and may be empty
local function split_authority(authority)
  local host, port = authority:match("^%[(.*)%](.*)$")
  if host then
    if not is_ipv6(host) then
      return nil, "the address in brackets is not an IPv6 address"
    end
    return host, port
  elseif authority:find("^[%x:]*:%x*:[%x:.]*$") then
    return nil, "an IPv6 address needs brackets, as in http://[::1]:8000"
  end
  host, port = authority:match("^([^:]*)(.*)$")
  if host == "" then
    return nil, "it has no host"
  elseif not M.is_host(host) then
    return nil, "its host is not a host name or an IP address"
  end
  return host, port
end

---@param spelled string
---@return perigee.Url? url
---@return string? cause does not repeat the URL; see `quote`
function M.parse(spelled)
  local url = text.trim(spelled)
  local cause = url == "" and "it is empty" or find_foreign_part(url)
  if cause then
    return nil, cause
  end
  local scheme, authority, path = url:match("^(%a+)://([^/]*)(.*)$")
  local default_port = scheme and DEFAULT_PORTS[scheme:lower()]
  if not default_port then
    return nil, explain_scheme(url)
  elseif path:find("^//") and authority:find("^%a+:$") then
    return nil, "it has two schemes; remove one"
  end
  local host, written_port = split_authority(authority)
  if not host then
    return nil, written_port
  end
  local port = written_port == "" and default_port or tonumber(written_port:match("^:(%d+)$") or 0)
  if port < 1 or port > 65535 then
    return nil, "its port must be a number from 1 to 65535"
  end
  local prefix = path:match("^.*[^/]") or ""
  return {
    url = scheme .. "://" .. authority .. prefix,
    tls = scheme:lower() == "https",
    host = host,
    port = port,
    authority = authority,
    prefix = prefix,
  }
end

return M
