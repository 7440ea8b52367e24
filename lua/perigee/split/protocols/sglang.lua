-- SGLang: both engines get the request at once, and meet at the prefill's bootstrap service.
local bodies = require("perigee.split.bodies")
local edits = require("perigee.request.edits")
local failures = require("perigee.request.failures")
local json = require("perigee.core.json")

-- The engine puts all the choices for a prompt in one room, whatever it is sent, and they hang.
---@class perigee.Sglang: perigee.Protocol
local M = { takes_prompts = true }

-- Each gets a room and a host, so a body of tiny prompts would grow manyfold.
local MAX_PROMPTS = 4096

---@param count integer
---@param make fun(): string
---@return string json a list, for several prompts
local function for_each_prompt(count, make)
  if count == 1 then
    return make()
  end
  local values = {}
  for i = 1, count do
    values[i] = make()
  end
  return "[" .. table.concat(values, ",") .. "]"
end

---@param s perigee.State
---@param prefiller perigee.Member
---@return string[][] members names, each with its JSON
local function arrange_meeting(s, prefiller)
  local entry, count = prefiller.entry, bodies.count_prompts(s)
  local host = json.encode(entry.host:find(":", 1, true) and "[" .. entry.host .. "]" or entry.host)
  local port = tostring(entry.bootstrap_port or s.version.settings.bootstrap_port)
  return {
    { "bootstrap_host", count == 1 and host or "[" .. host:rep(count, ",") .. "]" },
    { "bootstrap_port", count == 1 and port or "[" .. port:rep(count, ",") .. "]" },
    { "bootstrap_room", for_each_prompt(count, bodies.draw_id) },
  }
end

function M.run(attempt)
  local s, meeting = attempt.s, {}
  if bodies.count_prompts(s) > MAX_PROMPTS then
    return attempt:refuse(failures.too_many_prompts(MAX_PROMPTS))
  end
  local function name_meeting()
    for _, member in ipairs(meeting) do
      edits.set_raw(s, member[1], member[2])
    end
  end
  local prefill = attempt:ask("prefill", function(_, member)
    meeting = arrange_meeting(s, member)
    name_meeting()
  end)
  return attempt:join(prefill, prefill and attempt:start("decode", name_meeting))
end

return M
