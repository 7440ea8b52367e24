-- Whether this replica is in touch with the others: for the log, the metrics and the admin API.
local registry = require("perigee.core.registry")
local system = require("perigee.core.system")

local M = {}

---@class perigee.ReplicaStatus
---@field server string Redis's host and port
---@field is_in_touch boolean
---@field problem? string
---@field series table<string, perigee.core.Series>
local Status = {}
Status.__index = Status

---@type table<string, any[]>
local METRICS = {
  connected = { "gauge", "perigee_redis_connected", "1 while in touch with Redis." },
  failures = {
    "counter",
    "perigee_redis_failures_total",
    "Connections to Redis that failed or were lost.",
  },
  peers = { "gauge", "perigee_replica_peers", "Other replicas that this one hears from." },
  sent = { "counter", "perigee_replica_sent_bytes_total", "Bytes of messages sent to Redis." },
  snapshots = {
    "counter",
    "perigee_replica_snapshots_total",
    "Times that this replica has sent all it knows, for one that had missed something.",
  },
}

function Status:succeed()
  if not self.is_in_touch then
    system.log("info", "replicas: in touch with Redis at " .. self.server)
    self.series.connected:set(1)
  end
  self.is_in_touch, self.problem = true, nil
end

---@param problem string
function Status:fail(problem)
  if problem ~= self.problem then
    local message = "replicas: out of touch with Redis at %s, so going on alone: %s"
    system.log("warning", message:format(self.server, problem))
  end
  self.is_in_touch, self.problem = false, problem
  self.series.connected:set(0)
  self.series.failures:add(1)
end

---@param address perigee.RedisAddress
---@return perigee.ReplicaStatus
function M.new(address)
  local series = {}
  for key, metric in pairs(METRICS) do
    series[key] = registry.family(unpack(metric)):series()
    series[key]:add(0)
  end
  local server = (address.host:find(":") and "[%s]:%d" or "%s:%d"):format(
    address.host,
    address.port
  )
  return setmetatable({ server = server, is_in_touch = false, series = series }, Status)
end

return M
