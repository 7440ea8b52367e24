-- production-stack's flags that are other names for ours.
local tables = require("perigee.util.tables")

local M = {}

local SYNONYMS = {
  max_instance_failover_reroute_attempts = { key = "max_attempts", add = 1 },
  backend_health_check_timeout_seconds = { key = "health_check_timeout", add = 0 },
}

---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@return string? cause
function M.fill(settings, given)
  for _, theirs in ipairs(tables.sorted_keys(SYNONYMS)) do
    local ours = SYNONYMS[theirs].key
    local value = settings[theirs] and settings[theirs] + SYNONYMS[theirs].add
    if value and given[ours] and (given[ours].value or value) ~= value then
      local template = "%s and %s set the same thing, and disagree; keep one"
      return template:format(given[theirs].origin, given[ours].origin)
    end
    settings[ours] = value or settings[ours]
  end
end

return M
