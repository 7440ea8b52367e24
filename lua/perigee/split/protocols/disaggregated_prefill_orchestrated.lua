-- production-stack's form of NIXL, for engines that do not know their own address.
local json = require("perigee.core.json")
local nixl = require("perigee.split.protocols.nixl")

---@param ticket string
---@param prefiller perigee.Member
---@return string
local function name_host(ticket, prefiller)
  return json.set_raw(ticket, "remote_host", json.encode(prefiller.entry.host))
end

---@type perigee.Protocol
return {
  decodes_alone = true,
  run = function(attempt)
    return nixl.run(attempt, name_host)
  end,
}
