-- The proxied routes, each with its dialect.
local openai = require("perigee.dialects.openai")

local M = {}

-- By path and method. A path that ends in a slash also takes those below it.
---@alias perigee.DialectRoutes table<string, table<string, perigee.Dialect>>

---@type perigee.DialectRoutes
M.routes = {}

for _, name in ipairs({ "openai", "responses", "anthropic", "tgi", "triton", "vllm", "mindie" }) do
  for path, by_method in pairs(require("perigee.dialects." .. name).routes) do
    M.routes[path] = by_method
  end
end

---@param path string
---@return perigee.Dialect?
local function find(path)
  local by_method = M.routes[path]
    or M.routes[path:gsub("/$", "")]
    or M.routes[path:match("^/[^/]*/[^/]*/")]
  return by_method and select(2, next(by_method))
end

---@param path string
---@return perigee.Dialect dialect OpenAI's, for a path that no dialect has
function M.for_path(path)
  return find(path) or openai
end

-- What a leg's answer will be in, when its path is not the one that the client sent.
---@param s perigee.State
---@return perigee.Dialect
function M.for_leg(s)
  local dialect = find(s.path) or s.dialect
  return dialect.by_body and dialect.by_body(s) or dialect
end

return M
