-- production-stack's five gauges, and a counter that tells the tiers apart.
local perigee = require("perigee")

local shared = perigee.shared

local M = {}

local SERVER = "router"
local HITS, LOOKUPS = "semantic_cache:hits", "semantic_cache:lookups"

---@param name string
---@param help string
---@return perigee.Gauge
local function gauge(name, help)
  local options = { help = help, labels = { "server" }, values = { server = { SERVER } } }
  return perigee.metrics.gauge("vllm:semantic_cache_" .. name, options)
end

local hits = gauge("hits", "Requests that the cache answered.")
local misses = gauge("misses", "Requests that the cache had no answer for.")
local hit_ratio = gauge("hit_ratio", "Hits as a share of lookups.")
local size = gauge("size", "Answers in the cache.")
local latency = gauge("latency", "Seconds that the latest lookup took.")
local requests = perigee.metrics.counter("semantic_cache_requests_total", {
  help = "Chats, by what the cache did with them.",
  labels = { "result" },
  values = { result = { "exact", "shared", "semantic", "miss", "skipped" } },
})

-- Shows each gauge from the start, and keeps its value over a reload.
function M.start()
  for _, each in ipairs({ hits, misses, hit_ratio, size, latency }) do
    each:add(0, SERVER)
  end
end

---@param req perigee.Request
function M.count_skip(req)
  requests:inc("skipped")
  req:note("cache", "skipped")
end

---@param req perigee.Request
---@param hit? semantic_cache.Hit
---@param seconds number
function M.count_lookup(req, hit, seconds)
  local result, tally = hit and hit.tier or "miss", hit and hits or misses
  requests:inc(result)
  req:note("cache", result)
  req:note("cache_similarity", hit and hit.similarity)
  tally:add(1, SERVER)
  latency:set(math.max(seconds, 0), SERVER)
  local lookups, found = shared.incr(LOOKUPS, 1), shared.incr(HITS, hit and 1 or 0)
  if lookups and found then
    hit_ratio:set(math.min(found / lookups, 1), SERVER)
  end
end

---@param count integer
function M.show_size(count)
  size:set(count, SERVER)
end

return M
