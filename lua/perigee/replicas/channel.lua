-- The Redis stream that replicas write to and read. It holds their last few seconds of messages.
local redis = require("perigee.core.redis")
local system = require("perigee.core.system")

local M = {}

local TIMEOUT_SECONDS = 2
local KEPT_MS = 3000
local MAX_READ = 256 -- messages at a time

---@class perigee.Channel
---@field connection perigee.core.Redis
---@field key string
---@field cursor? string the id of the last message that was read
---@field clock_offset? number Redis's clock less the monotonic one, in seconds; never too little
local Channel = {}
Channel.__index = Channel

---@class perigee.Posted
---@field head string
---@field changes string
---@field age number seconds since Redis got it

---@param id string
---@return number
local function seconds_of(id)
  return tonumber(id:match("^%d+")) / 1000
end

-- Sends the commands at once, and waits for all replies.
---@param commands (string|integer)[][]
---@return any[]? replies
---@return string? problem
function Channel:call(commands)
  local connection, replies = self.connection, {}
  local deadline = system.monotonic() + TIMEOUT_SECONDS
  for _, words in ipairs(commands) do
    connection:send(unpack(words))
  end
  while #replies < #commands do
    local reply, is_error = connection:reply()
    local name = commands[#replies + 1][1]
    if is_error then
      -- The rest of an error may repeat the command's words.
      return nil,
        ("%s: %s"):format(name, name == "AUTH" and reply:match("^%u*") or reply:sub(1, 200))
    elseif reply ~= nil then
      replies[#replies + 1] = reply
    elseif connection:failure() then
      return nil, connection:failure()
    elseif system.monotonic() >= deadline then
      return nil, ("no answer in %d s"):format(TIMEOUT_SECONDS)
    else
      connection:wait(math.max(deadline - system.monotonic(), 0.001))
    end
  end
  return replies
end

-- Posts a message, if there is a `head`, and reads those that are new, its own too. The first call
-- must post, and reading starts from there.
---@param head string?
---@param changes string
---@return perigee.Posted[]? messages
---@return string? problem
function Channel:exchange(head, changes)
  local commands, key, began = {}, self.key, system.monotonic()
  if head then
    local now_ms = self.clock_offset and (began + self.clock_offset) * 1000 or 0
    local oldest = ("%.0f"):format(math.max(now_ms - KEPT_MS, 0))
    commands[1] = { "XADD", key, "MINID", oldest, "*", "head", head, "changes", changes }
    commands[2] = { "PEXPIRE", key, KEPT_MS }
  end
  if self.cursor then
    commands[#commands + 1] = { "XREAD", "COUNT", MAX_READ, "STREAMS", key, self.cursor }
  end
  local replies, problem = self:call(commands)
  if not replies then
    return nil, problem
  end
  local streams = self.cursor and replies[#replies]
  if head then
    self.clock_offset, self.cursor = seconds_of(replies[1]) - began, self.cursor or replies[1]
  end
  local messages, now = {}, system.monotonic() + self.clock_offset
  for i, entry in ipairs(streams and streams[1][2] or {}) do
    local id, fields = entry[1], entry[2]
    messages[i] = { head = fields[2], changes = fields[4] or "", age = now - seconds_of(id) }
    self.cursor = id
  end
  return messages
end

function Channel:close()
  self.connection:close()
end

---@param address perigee.RedisAddress
---@param key string
---@param connect_timeout number
---@return perigee.Channel? channel
---@return string? problem
function M.open(address, key, connect_timeout)
  local connection = redis.open(address.host, address.port, address.tls, connect_timeout)
  local channel, greeting = setmetatable({ connection = connection, key = key }, Channel), {}
  if address.user then
    greeting[1] = { "AUTH", address.user, address.password or "" }
  elseif address.password then
    greeting[1] = { "AUTH", address.password }
  end
  if address.database ~= 0 then
    greeting[#greeting + 1] = { "SELECT", address.database }
  end
  greeting[#greeting + 1] = { "PING" }
  connection:wait()
  local _, problem = channel:call(greeting)
  if problem then
    channel:close()
    return nil, problem
  end
  return channel
end

return M
