-- A router whose script makes any call of perigee.store and perigee.vectors that a test asks for.
local e2e = require("support")

local M = {}

M.SCRIPT = [[
local perigee = require("perigee")
perigee.store("a")

local function run(call)
  local store, options = perigee.store(call.store or "a"), call.options
  if call.verb == "search" then
    local vector = assert(perigee.vectors.new(call.vector))
    return perigee.vectors.search(store, call.partition or "", vector, options)
  elseif call.verb == "purge" then
    return store:purge(call.tags)
  elseif call.verb == "churn" then
    for i = 1, 1e6 do
      perigee.log.debug("churns")
      local options = { vector = perigee.vectors.new({ 1, i % 50 }) }
      assert(store:set("k" .. math.random(50), "v", options))
    end
  elseif options and options.vector then
    options.vector = assert(perigee.vectors.new(options.vector))
  end
  return store[call.verb](store, call.key, call.value, options)
end

return {
  on_request = function(req)
    local results = {}
    for i, call in ipairs(req:get("calls")) do
      local first, second = run(call)
      results[i] = { first = first, second = second }
    end
    req:respond(200, results)
  end,
}
]]

local Store = {}
Store.__index = Store

-- `options` are e2e.router's, and `dir` for --semantic-cache-dir.
function M.start(options)
  options = options or {}
  options.args = options.args or {}
  if options.dir then
    table.insert(options.args, "--semantic-cache-dir=" .. options.dir)
  end
  options.backends, options.admin = { e2e.mock() }, true
  options.scripts = options.scripts or e2e.directory({ ["calls.lua"] = M.SCRIPT })
  return setmetatable({ router = e2e.router(options) }, Store)
end

function Store:all(calls)
  local response = self.router:chat({ calls = calls })
  assert(response.status == 200, response.body)
  return response.json
end

function Store:call(call)
  local result = self:all({ call })[1]
  return result.first, result.second
end

function Store:get(key)
  return self:call({ verb = "get", key = key })
end

function Store:set(key, value, options)
  return self:call({ verb = "set", key = key, value = value, options = options })
end

function Store:size()
  return self:call({ verb = "size" })
end

-- The keys that a search finds.
function Store:find(vector, options, partition)
  local call = { verb = "search", vector = vector, options = options, partition = partition }
  local keys = {}
  for i, match in ipairs(assert(self:call(call))) do
    keys[i] = match.key
  end
  return keys
end

function Store:state()
  return self.router.admin:request("GET", "/admin/store").json
end

return M
