-- Checks the table that a script returns.
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")

local M = {}

local MIN_TICK_INTERVAL = 0.01

local HANDLERS = tables.set_of({
  "init",
  "on_request",
  "before_route",
  "filter",
  "route",
  "on_unavailable",
  "on_response",
  "on_chunk",
  "on_interrupt",
  "on_finish",
  "on_tick",
  "on_stats",
  "on_backend",
  "discover",
})

-- Each returns what the value should have been.
---@type table<string, fun(value: any): string?>
local SETTINGS = {
  options = function(value)
    return type(value) ~= "table" and "a table" or nil
  end,
  priority = function(value)
    return (type(value) ~= "number" or value ~= value) and "a number" or nil
  end,
  on_error = function(value)
    return value ~= "fail" and value ~= "skip" and '"fail" or "skip"' or nil
  end,
  shortlist = function(value)
    return type(value) ~= "function" and "a function" or nil
  end,
  tick_interval = function(value)
    local valid = type(value) == "number" and value >= MIN_TICK_INTERVAL
    return not valid and ("a number of seconds, at least %g"):format(MIN_TICK_INTERVAL) or nil
  end,
}

local KEYS = tables.sorted_keys(HANDLERS)
for key in pairs(SETTINGS) do
  KEYS[#KEYS + 1] = key
end

---@param key any
---@param value any
---@return string? problem
local function check_key(key, value)
  if not HANDLERS[key] and not SETTINGS[key] then
    return ("unknown key %q%s"):format(tostring(key), suggest.hint(key, KEYS))
  end
  local expected = SETTINGS[key] and SETTINGS[key](value)
    or HANDLERS[key] and type(value) ~= "function" and "a function"
  return expected and ("%s must be %s"):format(key, expected) or nil
end

-- Fills in `script` from what its file returned.
---@param script perigee.LoadedScript
---@param returned any
---@return string? problem
---@return any key the one that the problem is about
function M.read(script, returned)
  if type(returned) ~= "table" then
    local found = returned == nil and "nothing" or "a " .. type(returned)
    return ("a script must return a table of handlers, and this one returns %s"):format(found)
  end
  local handlers = {}
  for key, value in next, returned do
    local problem = check_key(key, value)
    if problem then
      return problem, key
    end
    handlers[key] = HANDLERS[key] and value or nil
  end
  if not next(handlers) then
    return "the table has no handler; a file for `require` belongs in lib/"
  elseif handlers.route and handlers.filter then
    return "filter is for plugins; a policy can narrow `backends` inside route", "filter"
  end
  script.handlers, script.is_policy = handlers, handlers.route ~= nil
  script.declared = rawget(returned, "options") or {}
  script.shortlist = rawget(returned, "shortlist")
  script.priority = rawget(returned, "priority") or 0
  script.tick_interval = rawget(returned, "tick_interval") or 1
  script.on_error = rawget(returned, "on_error") or (script.is_policy and "skip" or "fail")
end

return M
