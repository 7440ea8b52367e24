-- Finds the handler for a method and a path.
local answer = require("perigee.exchange.answer")
local failures = require("perigee.exchange.failures")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")

local M = {}

-- Handlers by path and method. A path that ends in a slash also takes those below it, and its
-- handlers get the rest of the path.
---@alias perigee.Routes table<string, table<string, fun(s: perigee.State, rest: string)>>

---@param s perigee.State
---@param status integer
---@param code string
---@param message string
---@param headers? table<string, string>
function M.refuse(s, status, code, message, headers)
  local failure =
    { outcome = "rejected", status = status, code = code, message = message, headers = headers }
  answer.fail(s, failure)
end

---@param routes perigee.Routes
---@param path string
---@return string? known
---@return string? rest
local function find_loosely(routes, path)
  local trimmed = path:gsub("/$", "")
  if routes[trimmed] then
    return trimmed, ""
  end
  for known in pairs(routes) do
    if #known > 1 and known:sub(-1) == "/" and path:sub(1, #known) == known then
      return known, path:sub(#known + 1)
    end
  end
end

---@param routes perigee.Routes
---@param s perigee.State
---@param on_refused? fun(s: perigee.State) after a 404 or a 405
function M.route(routes, s, on_refused)
  local path, rest = s.path, ""
  if not routes[path] or path:byte(-1) == 47 then
    local known, below = find_loosely(routes, path)
    if not known and not routes[path] then
      local hint = suggest.hint(path, tables.sorted_keys(routes))
      answer.fail(s, failures.no_route(path, hint))
      return on_refused and on_refused(s)
    end
    path, rest = known or path, below or ""
    s.path = rest == "" and path or s.path
  end
  local handlers = routes[path]
  local handler = handlers[s.method] or s.method == "HEAD" and handlers.GET
  if handler then
    return handler(s, rest)
  end
  local allowed = table.concat(tables.sorted_keys(handlers), ", ")
  allowed = handlers.HEAD and allowed:gsub(", HEAD", "") or allowed:gsub("GET", "GET, HEAD")
  local message = ("%s takes %s, not %s."):format(path, allowed, s.method)
  M.refuse(s, 405, "method_not_allowed", message, { allow = allowed })
  return on_refused and on_refused(s)
end

return M
