-- The value of --redis-url. No message repeats any part of it, since any may be the password's.
local text = require("perigee.util.text")
local url = require("perigee.util.url")

local M = {}

local DEFAULT_PORT = 6379
local SHAPE = "expected redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS"

---@class perigee.RedisAddress
---@field host string
---@field port integer
---@field tls boolean
---@field database integer
---@field user? string
---@field password? string

---@param written string
---@return perigee.RedisAddress? address
---@return string? cause
function M.parse(written)
  local scheme, rest = text.trim(written):match("^(%a+)://(.*)$")
  scheme = scheme and scheme:lower()
  if scheme ~= "redis" and scheme ~= "rediss" then
    return nil, SHAPE
  end
  -- Up to the last "@", so that a password need not be escaped.
  local credentials, place = rest:match("^(.*)@(.*)$")
  local authority, path = (place or rest):match("^([^/?#]*)(.*)$")
  local server, cause = url.parse("http://" .. authority)
  local database = path:match("^/?(%d*)/?$")
  if not server then
    return nil, (assert(cause):gsub("http://", "redis://"))
  elseif path:find("[?#]") then
    return nil, "it takes no query or fragment; " .. SHAPE
  elseif not database or #database > 9 then
    return nil, "its path must be the number of a database, such as /0"
  end
  local user, password = (credentials or ""):match("^([^:]*):(.*)$")
  password = password or credentials or "" -- alone, it is the password, as for redis-cli
  return {
    host = server.host,
    port = authority:find(":%d+$") and server.port or DEFAULT_PORT,
    tls = scheme == "rediss",
    database = tonumber(database) or 0,
    user = user and user ~= "" and url.unescape(user) or nil,
    password = password ~= "" and url.unescape(password) or nil,
  }
end

---@param settings perigee.Settings
---@return string? cause
function M.check(settings)
  return settings.redis_url and select(2, M.parse(settings.redis_url))
end

return M
