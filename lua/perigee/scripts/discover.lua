-- Calls a script's `discover`, and checks the backends that it returns.
local backends = require("perigee.options.backends")
local guard = require("perigee.sandbox.guard")

local M = {}

local MAX_BACKENDS = 10000

---@param list any
---@param settings perigee.Settings
---@return perigee.BackendEntry[]? entries
---@return string? problem
local function read_list(list, settings)
  if type(list) ~= "table" or list[1] == nil and next(list) then
    return nil, "it must return a list of backends, or nil"
  elseif #list > MAX_BACKENDS then
    return nil, ("it returned more than %d backends"):format(MAX_BACKENDS)
  end
  local entries, by_identity = {}, {}
  for i = 1, #list do
    local entry, cause = backends.discovered(list[i], settings)
    local first = entry and by_identity[backends.identity(entry)]
    if entry and first then
      cause = backends.merge(first, entry)
    elseif entry then
      entries[#entries + 1], by_identity[backends.identity(entry)] = entry, entry
    end
    if cause then
      return nil, ("backend %d: %s"):format(i, cause)
    end
  end
  return entries
end

-- May wait. A failure is reported as any handler's is.
---@param script perigee.LoadedScript
---@return perigee.BackendEntry[]? entries nil if its backends are to stay as they are
function M.call(script)
  local version, discover, problem = script.version, script.handlers.discover, nil
  if not discover or script.missing then
    return nil
  end
  -- The list is the script's own table, so reading it is held to the script's budget.
  local ok, result = version:run(script, "discover", function()
    local list, entries = discover(script.options), nil
    if list ~= nil then
      entries, problem = read_list(list, version.settings)
    end
    return entries
  end)
  if problem or not ok then
    return guard.report(script, "discover", problem or result)
  end
  return result
end

return M
