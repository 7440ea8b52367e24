-- What `require("perigee")` gives one file of one version. See lua/types/perigee.lua.
local arguments = require("perigee.util.arguments")
local delegation = require("perigee.api.delegation")
local fleet = require("perigee.fleet")
local flight = require("perigee.api.flight")
local hash = require("perigee.core.hash")
local json = require("perigee.core.json")
local log = require("perigee.api.log")
local lowest = require("perigee.api.lowest")
local metrics = require("perigee.api.metrics")
local ring = require("perigee.api.ring")
local store = require("perigee.api.store")
local stores = require("perigee.api.stores")
local system = require("perigee.core.system")
local waiting = require("perigee.api.waiting")

local M = {}

-- What reaches outside a request. perigee.testing has its own.
---@class perigee.Services
---@field host? perigee.Host
---@field shared perigee.core.shared
---@field limit perigee.core.limit
---@field store perigee.StoreService
---@field metrics perigee.MetricStore
---@field now fun(): number
---@field sleep fun(seconds: number)
---@field fetch fun(request: table): table?, string?
---@field subrequest function as in perigee.core.server
---@field log fun(level: perigee.LogLevel, message: string, fields?: table<string, any>)
---@field backends? fun(model?: string): perigee.Backend[] in place of the fleet's
---@field no_waiting? string why `sleep`, `http` and `subrequest` are refused

---@param version perigee.Version
---@param file string
---@return perigee
function M.new(version, file)
  local services = version.services
  return {
    version = system.version,
    log = log.new(services, file),
    json = {
      null = json.null,
      encode = json.encode,
      decode = json.decode,
      array = json.array,
      object = json.object,
      raw = json.raw,
    },
    now = services.now,
    hash = hash.hash,
    digest = hash.digest,
    lowest = lowest,
    ring = ring.new,
    backends = function(model)
      arguments.check("the model", model, "string|nil")
      return (services.backends or fleet.backends)(model)
    end,
    policy = function(name)
      return delegation.new(version, file, name)
    end,
    shared = stores.shared(version),
    limit = stores.limit(version),
    store = store.new(services),
    vectors = store.vectors(),
    metrics = metrics.new(version, file),
    flight = flight.new(services),
    sleep = waiting.sleep(services),
    http = waiting.http(services),
    subrequest = waiting.subrequest(services),
  }
end

return M
