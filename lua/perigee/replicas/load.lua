-- Load as replicas report it: whole figures in every message, so that a lost one leaves no error.
local replica = require("perigee.core.replica")

local M = {}

local SENT = 5

-- By URL, for each backend that is not idle: requests in prefill and in decode, pending and active
-- tokens, and the uncached tokens that it has been sent since the last report.
---@alias perigee.LoadReport table<string, number[]>

local NONE = { 0, 0, 0, 0, 0 }

---@type table<perigee.core.Backend, number>
local reported = setmetatable({}, { __mode = "k" })
---@type table<perigee.core.Backend, true> those that have load of other replicas
local loaded = {}

---@param backends table<string, perigee.core.Backend>
---@return perigee.LoadReport
function M.report(backends)
  local report = {}
  for url, handle in pairs(backends) do
    local in_prefill, in_decode, pending, active, sent = replica.own_load(handle)
    if in_prefill + in_decode > 0 then
      report[url] = { in_prefill, in_decode, pending, active, sent - (reported[handle] or 0) }
    end
    reported[handle] = sent
  end
  return report
end

---@param report any
---@return boolean
function M.is_report(report)
  if type(report) ~= "table" then
    return false
  end
  for _, figures in pairs(report) do
    for i = 1, #NONE do
      if type(figures) ~= "table" or type(figures[i]) ~= "number" then
        return false
      end
    end
  end
  return true
end

-- Keeps what was newly sent in a report that is replaced before it was applied.
---@param earlier perigee.LoadReport
---@param later perigee.LoadReport
function M.carry_over(earlier, later)
  for url, figures in pairs(later) do
    figures[SENT] = figures[SENT] + (earlier[url] or NONE)[SENT]
  end
end

-- Makes the sum of the peers' last reports part of each backend's load.
---@param peers table<string, perigee.Peer>
---@param backends table<string, perigee.core.Backend>
function M.apply(peers, backends)
  local sums = {}
  for _, peer in pairs(peers) do
    for url, figures in pairs(peer.load) do
      local handle = backends[url]
      if handle then
        local sum = sums[handle] or { unpack(NONE) }
        for i = 1, #NONE do
          sum[i] = sum[i] + figures[i]
        end
        sums[handle], loaded[handle], figures[SENT] = sum, true, 0
      end
    end
  end
  for handle in pairs(loaded) do
    replica.set_others_load(handle, unpack(sums[handle] or NONE))
    loaded[handle] = sums[handle] and true
  end
end

return M
