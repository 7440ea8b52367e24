-- SGLang: the prefill and the decode meet in a room of the prefill's bootstrap service, and neither
-- goes on without the other.
local rules = require("support.split.rules")

local M = { kind = "sglang", is_concurrent = true }

local LARGEST_ROOM = "#9223372036854775807"

local function is_room(room)
  if type(room) == "number" then
    return room >= 0 and room < 2 ^ 53 and room % 1 == 0
  end
  return type(room) == "string"
    and room:find("^#%d+$")
    and (#room < #LARGEST_ROOM or #room == #LARGEST_ROOM and room <= LARGEST_ROOM)
end

-- One for each prompt, as "HOST:PORT/ROOM".
local function rooms_of(call)
  -- The engine gives every sample of a prompt the same room, whatever it is sent, and they hang.
  rules.demand((call.json.n or 1) == 1, "samples share a room")
  local body, rooms = rules.exact(call.body), {}
  for i = 1, #call.asks do
    local function member(name)
      local value = rules.demand(body[name], "%s is missing", name)
      local is_list = type(value) == "table"
      rules.demand(is_list == (#call.asks > 1), "%s does not have the prompt's shape", name)
      rules.demand(not is_list or #value == #call.asks, "%s is not one for each prompt", name)
      return is_list and value[i] or value
    end
    local room = member("bootstrap_room")
    rules.demand(is_room(room), "the room %s is not an integer of 63 bits", tostring(room))
    rooms[i] = ("%s:%d/%s"):format(member("bootstrap_host"), member("bootstrap_port"), room)
  end
  return rooms
end

local function await_all(call, rooms, present)
  for _, room in ipairs(rooms) do
    rules.await(call, function()
      return present[room]
    end)
  end
end

function M.prefill(call)
  local rooms, world = rooms_of(call), call.world
  local service = ("%s:%d/"):format(call.mock.host, call.mock.bootstrap_port or 8998)
  for i, room in ipairs(rooms) do
    rules.demand(room:sub(1, #service) == service, "%s is not at this prefill's %s", room, service)
    rules.demand(not world.caches[room], "%s is used twice", room)
    world.caches[room] = { prompt = call.asks[i].prompt }
  end
  await_all(call, rooms, world.waiting)
  return {}
end

function M.decode(call)
  local rooms, world = rooms_of(call), call.world
  for _, room in ipairs(rooms) do
    rules.demand(not world.waiting[room], "%s is used twice", room)
    world.waiting[room] = call
  end
  call:accept()
  await_all(call, rooms, world.caches)
  for i, room in ipairs(rooms) do
    rules.redeem(call, room, call.asks[i])
  end
  return {}
end

return M
