-- SGLang: both halves get the request at once, and meet in a room at the prefill.
local fields = require("perigee.engine.fields")
local json = require("perigee.core.json")
local peers = require("perigee.engine.handoff.peers")

-- A batch has an array for each member. Here all of it travels together.
---@param value any
---@return any
local function first(value)
  return fields.kind(value) == "array" and value[1] or value
end

---@param s perigee.engine.State
---@param body table
---@return perigee.engine.Half?
return function(s, body)
  local role = s.driver.settings.role
  if role == "both" and fields.kind(body.bootstrap_room) == "null" then
    return nil
  end
  local members = {}
  for _, name in ipairs({ "bootstrap_host", "bootstrap_port", "bootstrap_room" }) do
    members[name] = first(body[name])
  end
  fields.required(members, "bootstrap_room", "number")
  local peer = peers.named_by(members, "bootstrap_")
  -- As written, since a double would make neighbouring rooms one.
  local room = "room " .. json.get_raw(s.host.request.body(s), "bootstrap_room")

  local half = { takes_batches = true }
  if role == "prefill" then
    function half.send(parcel)
      s.shelf:put(room, parcel)
    end
  else
    function half.receive()
      return peers.pull(peer, room, peers.PATIENCE_SECONDS)
    end
  end
  return half
end
