-- A real Redis on loopback, and routers that share through it. PERIGEE_REDIS names another server,
-- such as valkey-server.
local e2e = require("support")
local uv = require("luv")

local M = {}

local Redis = {}
Redis.__index = Redis

local function free_port()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  return port
end

-- It keeps nothing on disk, so it starts empty.
function Redis:start()
  local command = { os.getenv("PERIGEE_REDIS") or "redis-server", "--bind", "127.0.0.1" }
  local ports = self.tls and { "--port", 0, "--tls-port", self.port } or { "--port", self.port }
  for _, words in ipairs({ { "--save", "" }, ports, self.args or {} }) do
    for _, word in ipairs(words) do
      command[#command + 1] = word
    end
  end
  self.process = e2e.process(command, { cwd = e2e.directory().path })
  e2e.wait("Redis to be ready", function()
    assert(not self.process:ended(), self.process.stdout)
    return self.process.stdout:find("Ready to accept connections", 1, true)
  end)
  return self
end

-- What redis-cli prints.
function Redis:cli(...)
  local cli = e2e.process({ "redis-cli", "-h", "127.0.0.1", "-p", self.port, ... })
  assert(cli:wait_exit() == 0, cli.stderr)
  return cli.stdout
end

-- One that is not running yet. `options` has `args`, and `tls`.
function M.new(options)
  local self = setmetatable(options or {}, Redis)
  self.port = free_port()
  self.url = "redis://127.0.0.1:" .. self.port
  return self
end

function M.state(router)
  return router.admin:get("/admin/replicas").json
end

-- Waits until each of the routers hears all the others, and no more.
function M.wait_together(...)
  local routers = { ... }
  for _, router in ipairs(routers) do
    e2e.wait("the replicas to find each other", function()
      return #M.state(router).peers == #routers - 1
    end)
  end
end

return M
