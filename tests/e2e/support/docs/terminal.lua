-- Types commands of the docs into bash, one at a time, in a folder that is like a built checkout.
local Server = require("support.client").Server
local addresses = require("support.docs.addresses")
local e2e = require("support")
local uv = require("luv")

local Terminal = {}
Terminal.__index = Terminal

local COMMAND_SECONDS = 120

-- `home` is the folder, `env` its variables, and `commands` those that are still to be typed.
function Terminal.new(commands)
  local home = e2e.directory({ ["build/.keep"] = "", ["bench/.keep"] = "" })
  home:link("build/perigee", e2e.binary)
  home:link("bench/traces", uv.cwd() .. "/bench/traces")
  local env = {
    PATH = home:file("build") .. ":" .. os.getenv("PATH"),
    CURL_HOME = home.path,
    no_proxy = "*",
    PERIGEE_HOST = "127.0.0.1",
    PERIGEE_PORT = "0",
    PERIGEE_WORKERS = "2",
    PERIGEE_DRAIN_DELAY = "0",
    PERIGEE_DRAIN_TIMEOUT = "0",
  }
  home:write(".curlrc", "")
  local targets = { ["--admin-port 8002"] = "--admin-port 0" }
  return setmetatable({ commands = commands, home = home, env = env, targets = targets }, Terminal)
end

-- From now on each key, such as a host and its port, is typed as its value.
function Terminal:point(targets)
  for old, new in pairs(targets) do
    self.targets[old] = new
  end
  return self
end

local function spawn(self, edit)
  local command = assert(table.remove(self.commands, 1), "the block has no more commands")
  local script = addresses.point(command.variables .. edit(command.text), self.targets)
  local options = { cwd = self.home.path, env = self.env }
  return e2e.process({ "bash", "-euo", "pipefail", "-c", script }, options)
end

-- Runs the next command, which must succeed, and returns what it printed.
function Terminal:run(more_flags)
  local process = spawn(self, function(text)
    return more_flags and text .. " " .. more_flags or text
  end)
  assert(process:wait_exit(COMMAND_SECONDS) == 0, process.stdout .. process.stderr)
  return process.stdout
end

local function port_after(process, text)
  return tonumber(process:wait_for_log(text):match("://127%.0%.0%.1:(%d+)"))
end

-- Starts the next command, a router or an engine, and returns it when it listens.
function Terminal:start()
  local server = spawn(self, function(text)
    return "exec " .. text:gsub("&$", "")
  end)
  server:set_address("127.0.0.1", port_after(server, "listening on http"))
  if server:log_lines("admin API on ")[1] then
    server.admin = setmetatable({}, Server)
    server.admin:set_address("127.0.0.1", port_after(server, "admin API on "))
  end
  return server
end

return Terminal
