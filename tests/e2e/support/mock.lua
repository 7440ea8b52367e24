-- A scripted engine inside the test's process. These options are fields, and may change later:
--   handler(call)   answers a request, and may wait. If it just returns, the test can answer later
--   on_head(call)   runs before the request's body is read
--   models, owned_by, metrics   what the probes are told; `metrics` may be a handler instead
--   health(call)    answers GET /health
--   on_probe(call)  answers GET /v1/models, /metrics and /health instead
-- These are fixed at the start: name, host ("::1" for IPv6), port, prefix (a path), listening.
-- It records `calls`, the `connections` that carried them, and apart from those, `probes`.
local Call = require("support.call")
local Server = require("support.client").Server
local Socket = require("support.socket")
local http = require("support.http")
local loop = require("support.loop")
local scope = require("support.scope")
local uv = require("luv")

local Mock = setmetatable({}, Server)
Mock.__index = Mock

local BACKLOG = 4096

local PROBES = {
  ["/v1/models"] = function(call)
    local cards = {}
    for i, id in ipairs(call.mock.models) do
      cards[i] = http.encode({ id = id, object = "model", owned_by = call.mock.owned_by })
    end
    call:reply(200, '{"object":"list","data":[' .. table.concat(cards, ",") .. "]}")
  end,
  ["/metrics"] = function(call)
    if type(call.mock.metrics) == "function" then
      return call.mock.metrics(call)
    end
    call:reply(200, call.mock.metrics, { ["Content-Type"] = "text/plain; version=0.0.4" })
  end,
  ["/health"] = function(call)
    if call.mock.health then
      return call.mock.health(call)
    end
    call:reply(200)
  end,
}
PROBES["/prometheus/metrics"] = PROBES["/metrics"] -- TensorRT-LLM's

local function read_body(call)
  local pieces = {}
  for piece in http.body_reader(call, 0) do
    pieces[#pieces + 1] = piece
  end
  call.body = table.concat(pieces)
  call.json = http.decode(call.body)
  return call.complete
end

local function find_probe(self, call)
  local under_prefix = call.path:sub(1, #self.prefix) == self.prefix
  return call.method == "GET" and under_prefix and PROBES[call.path:sub(#self.prefix + 1)]
end

local function serve(self, socket)
  local recorded = false
  for call in Call.read, socket do
    call.mock = self
    local probe = find_probe(self, call)
    if not probe and not recorded then
      recorded = true
      table.insert(self.connections, socket)
    end
    if not probe and self.on_head then
      self.on_head(call)
    end
    if not read_body(call) then
      return
    end
    table.insert(probe and self.probes or self.calls, call)
    local handler = probe and (self.on_probe or probe) or self.handler
    handler(call)
  end
end

local function accept(self)
  local handle = uv.new_tcp()
  if not self.listener:accept(handle) then
    return handle:close()
  end
  local socket = Socket.wrap(handle)
  -- A pooled connection may be idle for as long as it likes.
  socket.timeout = math.huge
  self.open[socket] = loop.spawn(function()
    serve(self, socket)
    socket:close()
    self.open[socket] = nil
  end)
end

local function bind(self, port)
  self.listener = uv.new_tcp()
  assert(self.listener:bind(self.host, port))
  self:set_address(self.host, assert(self.listener:getsockname()).port)
  self.url = self.url .. self.prefix
end

function Mock.new(options)
  local self = setmetatable({
    name = "mock",
    host = "127.0.0.1",
    prefix = "",
    models = { "m" },
    owned_by = "mock",
    metrics = "",
    handler = Call.answer,
    calls = {},
    probes = {},
    connections = {},
    open = {},
    calls_taken = 0,
  }, Mock)
  for name, value in pairs(options or {}) do
    self[name] = value
  end
  bind(self, self.port or 0)
  if self.listening ~= false then
    self:start()
  end
  return scope.own(self)
end

function Mock:start()
  assert(self.listener:listen(BACKLOG, function()
    accept(self)
  end))
end

-- Closes every connection, as an engine's keep-alive timeout would.
function Mock:drop_connections()
  for socket, task in pairs(self.open) do
    task:close()
    socket:close()
  end
  self.open = {}
end

function Mock:close()
  self:drop_connections()
  self.listener:close()
end

-- Dies. The port stays ours and refuses connections, until `start`.
function Mock:stop()
  self:close()
  bind(self, self.port)
end

-- Waits for the first call that this function has not returned yet.
function Mock:next_call(timeout)
  local call = loop.wait("a request to reach " .. self.name, function()
    return self.calls[self.calls_taken + 1]
  end, timeout)
  self.calls_taken = self.calls_taken + 1
  return call
end

-- How many of `connections` have not ended.
function Mock:open_connections()
  local count = 0
  for _, socket in ipairs(self.connections) do
    count = count + (socket.ended and 0 or 1)
  end
  return count
end

return Mock
