-- What scripts reach outside a request, for one rig: stores of its own, and no network.
local host = require("perigee.testing.host")
local json = require("perigee.core.json")
local limit = require("perigee.core.limit")
local registry = require("perigee.core.registry")
local shared = require("perigee.core.shared")
local entries = require("perigee.testing.store")
local system = require("perigee.core.system")

local M = {}

local WALL_OFFSET = system.wall_time() - system.monotonic()

---@return number
local function now()
  return system.monotonic() + WALL_OFFSET
end

-- The real store, under keys that no other rig uses.
---@generic T: table
---@param store T
---@return T
local function private(store)
  local prefix, wrapped = ("%d:"):format(system.random_seed()), {}
  for name, call in pairs(store) do
    wrapped[name] = function(key, ...)
      return call(type(key) == "string" and prefix .. key or key, ...)
    end
  end
  return wrapped
end

-- The real registry, under names that no other rig uses.
---@return perigee.MetricStore
local function private_metrics()
  local prefix = ("rig_%d:"):format(system.random_seed())
  local function family(kind, name, ...)
    return registry.family(kind, prefix .. name, ...)
  end
  return { family = family, live = {} }
end

---@param logs string[]
---@param http? fun(request: perigee.HttpRequest): table?, string?
---@param subrequest function
---@return perigee.Services
function M.new(logs, http, subrequest)
  return {
    host = host,
    shared = private(shared),
    limit = private(limit),
    metrics = private_metrics(),
    subrequest = subrequest,
    store = entries.new(now),
    now = now,
    sleep = function(seconds)
      system.skip_time(math.max(seconds, 0.001))
    end,
    log = function(_, message, fields)
      logs[#logs + 1] = message .. system.fields_as_text(fields)
    end,
    fetch = function(request)
      if not http then
        return nil, "there is no network here"
      end
      local reply, reason = http(request)
      local body = reply and reply.body or ""
      return reply and {
        status = reply.status or 200,
        headers = reply.headers or {},
        body = type(body) == "string" and body or json.encode(body),
      },
        reason
    end,
  }
end

return M
