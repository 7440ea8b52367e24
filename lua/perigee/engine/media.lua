-- Images, video and audio: each takes time to encode, unless an encoder has done that.
local fields = require("perigee.engine.fields")
local hash = require("perigee.core.hash")
local json = require("perigee.core.json")
local peers = require("perigee.engine.handoff.peers")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

---@param body table a request that has been checked
---@return string[] # the hashes of its different media
local function hashes_in(body)
  local found = {}
  for _, message in ipairs(body.messages) do
    for _, part in ipairs(fields.kind(message.content) == "array" and message.content or {}) do
      if part.type ~= "text" then
        found[hash.digest(json.encode(part))] = true
      end
    end
  end
  return tables.sorted_keys(found)
end

---@param s perigee.engine.State
---@param encoded integer
---@param received integer
local function spend(s, encoded, received)
  if encoded > 0 and not s.driver.settings.no_delay then
    task.sleep(encoded * s.driver.settings.encode_time)
  end
  s.driver.metrics:on_media(encoded, received)
end

-- For an engine that reads a chat's prompt: fetches what encoders hold, and encodes the rest.
---@param s perigee.engine.State
---@param body table
function M.gather(s, body)
  local hashes, received = hashes_in(body), 0
  local tickets = hashes[1] and fields.optional(body, "ec_transfer_params", "object") or {}
  for _, key in ipairs(hashes) do
    local ticket = fields.optional(tickets, key, "object")
    if ticket and peers.call(peers.named_by(ticket, "peer_"), { action = "peek", key = key }) then
      received = received + 1
    end
  end
  spend(s, #hashes - received, received)
end

-- For an encoder.
---@param s perigee.engine.State
---@param body table
---@param is_chat boolean
---@return perigee.engine.Half
function M.encode(s, body, is_chat)
  local hashes, tickets = is_chat and hashes_in(body) or {}, {}
  if not hashes[1] or fields.flag(body, "stream") then
    fields.refuse(nil, "This engine's role is encode: it takes chats with media, not streamed.")
  end
  spend(s, #hashes, 0)
  local host, port = peers.own_address(s)
  for _, key in ipairs(hashes) do
    s.shelf:put(key, { key })
    tickets[key] = { peer_host = host, peer_port = port }
  end
  return {
    send = function(_, document)
      document.ec_transfer_params = tickets
    end,
  }
end

return M
