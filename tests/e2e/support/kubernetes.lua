-- A stand-in for Kubernetes' API server, which a test can make miss events, refuse or stop.
-- Its pods are mock engines that share a port, each on a loopback address of its own.
local e2e = require("support")
local http = require("support.http")

local M = {}

local Cluster = {}
Cluster.__index = Cluster

local PAGE_SIZE = 2

local function parameters_of(call)
  local parameters = {}
  for name, value in (call.query or ""):gmatch("([^&=]+)=([^&]*)") do
    parameters[name] = value:gsub("%%(%x%x)", function(hex)
      return string.char(tonumber(hex, 16))
    end)
  end
  return parameters
end

local function list(self, call)
  local names, items = {}, {}
  for name in pairs(self.objects[call.resource]) do
    names[#names + 1] = name
  end
  table.sort(names)
  local first = tonumber((call.parameters.continue or "from+1"):match("^from%+(%d+)$"))
  for i = first, math.min(first + PAGE_SIZE - 1, #names) do
    items[#items + 1] = http.encode(self.objects[call.resource][names[i]])
  end
  local rest = names[first + PAGE_SIZE] and "from+" .. first + PAGE_SIZE
  local metadata = http.encode({ resourceVersion = tostring(self.version), continue = rest })
  call:reply(200, ('{"metadata":%s,"items":[%s]}'):format(metadata, table.concat(items, ",")))
end

local function serve(self, call)
  call.resource, call.parameters =
    call.path:match("^/api/v1/namespaces/[^/]+/(%l+)"), parameters_of(call)
  local verb = call.method == "PATCH" and "patch" or call.parameters.watch and "watch" or "list"
  table.insert(self.asked[verb], call)
  if call.headers.authorization ~= "Bearer " .. self.token then
    call:reply(401, { message = "Unauthorized" })
  elseif self.refusals[verb] then
    call:reply(self.refusals[verb], { message = verb .. " is refused" })
  elseif verb == "list" then
    list(self, call)
  elseif verb == "patch" then
    call:reply(200, "{}")
  else
    call:begin_stream(200, { ["Content-Type"] = "application/json" })
    self.watches[call.resource] = call
  end
end

-- `objects` are by resource and name, `asked` has the calls and `refusals` a status by verb.
function M.cluster()
  local self = setmetatable({
    objects = { pods = {}, services = {}, endpoints = {} },
    asked = { list = {}, watch = {}, patch = {} },
    refusals = {},
    watches = {},
    version = 1,
    token = "first-secret",
    hosts = 1,
  }, Cluster)
  self.server = e2e.mock({
    handler = function(call)
      serve(self, call)
    end,
  })
  self.port = e2e.mock({ listening = false, host = "127.0.0.254" }).port
  self.files = e2e.directory({
    token = self.token .. "\n",
    config = table.concat({
      "current-context: test",
      "contexts: [{name: test, context: {cluster: c, user: u}}]",
      ("clusters: [{name: c, cluster: {server: '%s'}}]"):format(self.server.url),
      "users: [{name: u, user: {tokenFile: token}}]",
    }, "\n"),
  })
  return self
end

-- Starts an engine, and returns it with its ready `pod`, which is in `objects` but in no event.
function Cluster:engine(name, options)
  options = options or {}
  self.hosts = self.hosts + 1
  options.name, options.port, options.host =
    name, self.port, options.host or "127.0.0." .. self.hosts
  local engine = e2e.mock(options)
  engine.pod = {
    metadata = { name = name, uid = name, labels = options.labels, creationTimestamp = e2e.null },
    spec = { containers = { { name = "vllm", command = { "vllm", options.flag } } } },
    status = { phase = "Running", podIP = engine.host, containerStatuses = { { ready = true } } },
  }
  self.objects.pods[name] = engine.pod
  return engine
end

function Cluster:watch(resource)
  return e2e.wait("a watch", function()
    return self.watches[resource or "pods"]
  end)
end

-- The open watch, which the test is about to end.
function Cluster:take_watch()
  local call = self:watch()
  self.watches.pods = nil
  return call
end

function Cluster:emit(kind, object, resource)
  local watch = self:watch(resource)
  self.version = self.version + 1
  object.metadata.resourceVersion = tostring(self.version)
  if object.metadata.name then
    self.objects[resource or "pods"][object.metadata.name] = kind ~= "DELETED" and object or nil
  end
  watch:chunk(http.encode({ type = kind, object = object }) .. "\n")
end

function Cluster:router(options)
  options = options or {}
  local args = options.args or {}
  options.admin, options.args =
    true, { "--service-discovery", "k8s", "--k8s-port", self.port, unpack(args) }
  options.env = options.env
    or { KUBECONFIG = self.files:file("config"), KUBERNETES_SERVICE_HOST = "" }
  return e2e.router(options)
end

-- Waits until these pods, and no others, serve a model.
function M.expect(router, names)
  local found
  e2e.eventually(function()
    found = {}
    for _, backend in ipairs(router.admin:get("/admin/backends").json.backends) do
      found[#found + 1] = backend.models[1] and backend.name or nil
    end
    assert(table.concat(found, " ") == names, "the fleet is " .. table.concat(found, " "))
  end)
end

return M
