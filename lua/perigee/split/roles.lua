-- Tells the operator of a model whose backends' roles cannot serve it, or leave some of them idle.
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")

local M = {}

---@param has table<string, true> the roles of one model's backends
---@param protocol string?
---@return perigee.LogLevel? level
---@return string? problem
local function judge(has, protocol)
  if has.both and protocol and has.decode and not has.prefill then
    return "warning", "has no prefill backend, so its decode backends get no requests"
  elseif has.both or protocol and has.prefill and has.decode then
    return nil
  elseif not protocol and (has.prefill or has.decode) then
    return "error", "cannot be served: prefill and decode backends need --disaggregation"
  end
  local missing = has.prefill and "decode" or has.decode and "prefill" or "prefill, decode"
  return "error", ("cannot be served: it has no backend whose role is %s or both"):format(missing)
end

-- A watcher of the fleet, which logs each problem when it arises.
---@param settings perigee.Settings
---@return fun(entries: perigee.BackendEntry[])
function M.reporter(settings)
  local reported = {}
  return function(entries)
    local roles, problems = {}, {}
    for _, entry in ipairs(entries) do
      for _, model in ipairs(entry.models or {}) do
        roles[model] = roles[model] or {}
        roles[model][entry.role] = true
      end
    end
    for _, model in ipairs(tables.sorted_keys(roles)) do
      local level, problem = judge(roles[model], settings.disaggregation)
      problems[model] = problem
      if level and problem ~= reported[model] then
        system.log(level, ("model %s %s"):format(model, problem))
      end
    end
    reported = problems
  end
end

return M
