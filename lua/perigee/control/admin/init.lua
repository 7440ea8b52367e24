-- The admin API and the dashboard, served by the control thread on a port of their own.
local access = require("perigee.control.admin.access")
local backends = require("perigee.control.admin.backends")
local cache = require("perigee.control.admin.cache")
local dashboard = require("perigee.control.admin.dashboard")
local draining = require("perigee.control.admin.draining")
local membership = require("perigee.control.admin.membership")
local node = require("perigee.node")
local reload = require("perigee.control.reload")
local replicas = require("perigee.replicas")
local reply = require("perigee.control.admin.reply")
local requests = require("perigee.control.admin.requests")
local router = require("perigee.exchange.router")
local scripts = require("perigee.control.admin.scripts")
local store = require("perigee.control.admin.store")
local system = require("perigee.core.system")
local traffic = require("perigee.control.admin.traffic")

local M = {}

---@param describe fun(): table
---@return fun(s: perigee.State)
local function showing(describe)
  return function(s)
    reply.json(s, describe())
  end
end

---@type perigee.Routes
local ROUTES = {
  ["/admin/scripts"] = { GET = showing(scripts.describe) },
  ["/admin/backends"] = {
    GET = showing(backends.describe),
    POST = membership.add,
    DELETE = membership.remove,
  },
  ["/admin/backends/drain"] = { POST = draining.drain },
  ["/admin/backends/evacuate"] = { POST = draining.evacuate },
  ["/admin/backends/restore"] = { POST = draining.restore },
  ["/admin/replicas"] = { GET = showing(replicas.describe) },
  ["/admin/cache"] = { GET = cache.show },
  ["/admin/cache/purge"] = { POST = cache.purge },
  ["/admin/store"] = { GET = store.show },
  ["/admin/store/purge"] = { POST = store.purge },
  ["/admin/traffic"] = { GET = showing(traffic.describe) },
  ["/admin/requests"] = { GET = requests.list },
  ["/admin/requests/"] = { GET = requests.show },
  ["/admin/reload"] = {
    POST = function(s)
      local problem = reload.request()
      if problem then
        return router.refuse(s, 422, "reload_failed", problem)
      end
      reply.json(s, { version = node.live.number })
    end,
  },
}

---@param s perigee.State
---@param files perigee.Routes
local function serve(s, files)
  local is_file = files[s.path] ~= nil
  local status, message = access.check(s, is_file)
  if status == 401 then
    router.refuse(s, status, "unauthorized", assert(message), { ["www-authenticate"] = "Bearer" })
  elseif status then
    router.refuse(s, status, "forbidden", assert(message))
  else
    router.route(is_file and files or ROUTES, s)
  end
end

---@param fd integer a listening socket
---@param url string its address
---@param settings perigee.Settings
function M.start(fd, url, settings)
  local files = dashboard.routes()
  traffic.start(settings)
  node.accept(fd, function(s)
    serve(s, files)
  end)
  system.log("info", "admin API on " .. url)
  system.log("info", ("dashboard on %s/"):format(url))
end

return M
