-- What a client's request passes before the public routes: CORS preflights, and its key.
local core = require("perigee.core.access")
local dialects = require("perigee.dialects")
local registry = require("perigee.core.registry")
local router = require("perigee.exchange.router")
local tables = require("perigee.util.tables")
local timeline = require("perigee.exchange.timeline")

local M = {}

local OPEN_PATHS = tables.set_of({ "/health", "/health/", "/metrics", "/metrics/" })
local CHALLENGE = { ["www-authenticate"] = "Bearer" }
local NO_KEY = "The API key is missing or wrong. "
  .. "Send it as 'Authorization: Bearer KEY' or as 'x-api-key: KEY'."
local PREFLIGHT_SECONDS = 600

---@alias perigee.Serve fun(s: perigee.State)

---@param s perigee.State
---@param status integer
---@param code string
---@param message string
---@param headers? table<string, string>
local function refuse(s, status, code, message, headers)
  s.dialect = dialects.for_path(s.path)
  router.refuse(s, status, code, message, headers)
  timeline.publish_refusal(s)
end

-- The core has checked the key, and has not read the body of a request without one.
---@param serve perigee.Serve
---@return perigee.Serve
local function with_keys(serve)
  local help = "Requests refused for a missing or wrong API key."
  local refusals = registry.family("counter", "perigee_unauthorized_total", help):series()
  return function(s)
    s.identity = core.identity(s)
    if s.identity or OPEN_PATHS[s.path] then
      return serve(s)
    end
    refusals:add(1)
    refuse(s, 401, "invalid_api_key", NO_KEY, CHALLENGE)
  end
end

-- The core adds the origin's verdict to every answer, this one too.
---@param serve perigee.Serve
---@param origins table<string, true>
---@return perigee.Serve
local function with_preflights(serve, origins)
  return function(s)
    local header = s.host.request.header
    local method = s.method == "OPTIONS" and header(s, "access-control-request-method")
    local origin = method and header(s, "origin")
    if not origin then
      return serve(s)
    elseif not origins[origin] and not origins["*"] then
      return refuse(s, 403, "origin_not_allowed", "This origin is not one of --cors-origins.")
    end
    local fields = { ["access-control-max-age"] = PREFLIGHT_SECONDS } ---@type table
    fields["access-control-allow-methods"] = method
    -- By name, since "*" does not cover Authorization.
    fields["access-control-allow-headers"] = header(s, "access-control-request-headers")
    s.host.exchange.set_head(s, 204, fields)
    s.answered = true
    s.host.exchange.write(s, "", true)
  end
end

-- Returns `serve` itself where there is nothing to check.
---@param serve perigee.Serve
---@param settings perigee.Settings
---@return perigee.Serve
function M.guard(serve, settings)
  if settings.needs_key then
    serve = with_keys(serve)
  end
  if settings.cors_origins then
    serve = with_preflights(serve, tables.set_of(settings.cors_origins))
  end
  return serve
end

return M
