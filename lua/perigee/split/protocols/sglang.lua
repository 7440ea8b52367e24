-- SGLang: both engines get the request at once, and meet at the prefill's bootstrap service.
local bodies = require("perigee.split.bodies")
local failures = require("perigee.exchange.failures")
local json = require("perigee.core.json")

-- The engine puts all the choices for a prompt in one room, whatever it is sent, and they hang.
---@class perigee.Sglang: perigee.Protocol
local M = { takes_prompts = true }

-- Each gets a room and a host, so a body of tiny prompts would grow manyfold.
local MAX_PROMPTS = 4096

---@param s perigee.State
---@param prefiller perigee.Member
---@param count integer of prompts
---@return perigee.Changes
local function arrange_meeting(s, prefiller, count)
  local entry = prefiller.entry
  local host = json.encode(entry.host:find(":", 1, true) and "[" .. entry.host .. "]" or entry.host)
  local port, room =
    tostring(entry.bootstrap_port or s.version.settings.bootstrap_port), bodies.draw_id()
  if count > 1 then
    local rooms = {}
    for i = 1, count do
      rooms[i] = bodies.draw_id()
    end
    host, port = "[" .. host:rep(count, ",") .. "]", "[" .. port:rep(count, ",") .. "]"
    room = "[" .. table.concat(rooms, ",") .. "]"
  end
  return { "bootstrap_host", host, "bootstrap_port", port, "bootstrap_room", room }
end

---@param attempt perigee.Attempt
---@return perigee.Stage?
function M.run(attempt)
  local count, meeting = bodies.count_prompts(attempt.s), nil
  if count > MAX_PROMPTS then
    return attempt:refuse(failures.too_many_prompts(MAX_PROMPTS))
  end
  local prefill = attempt:ask("prefill", {
    changes_for = function(s, member)
      meeting = arrange_meeting(s, member, count)
      return meeting
    end,
  })
  return attempt:join(prefill, prefill and attempt:start("decode", { changes = meeting }))
end

return M
