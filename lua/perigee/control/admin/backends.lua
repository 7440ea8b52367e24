-- /admin/backends: the fleet, with each backend's load and figures.
local core_backend = require("perigee.core.backend")
local discovery = require("perigee.discovery")
local figures = require("perigee.scraping.figures")
local fleet = require("perigee.fleet")
local health = require("perigee.fleet.health")
local json = require("perigee.core.json")
local monitoring = require("perigee.health")
local precise = require("perigee.precise")
local scraping = require("perigee.scraping")
local server = require("perigee.core.server")

local M = {}

---@param target? perigee.ScrapeTarget
---@return table
local function describe_engine(target)
  local known, engine = target and target:figures() or {}, {}
  for name in pairs(figures.TYPES) do
    engine[name] = known[name] == nil and json.null or known[name]
  end
  return engine
end

---@return table
function M.describe()
  local views, backends = fleet.backends_by_url(), json.array()
  for i, entry in ipairs(discovery.description.entries) do
    local view, target = views[entry.url] or {}, scraping.targets[entry.url]
    local monitor = monitoring.monitors[entry.url]
    backends[i] = {
      url = entry.url,
      source = entry.source,
      name = entry.name or json.null,
      models = json.array({ unpack(discovery.published_models[entry] or {}) }),
      engine_kind = entry.engine_kind,
      role = entry.role,
      labels = entry.labels,
      weight = entry.weight,
      capacity = entry.capacity or json.null,
      fallback_only = entry.fallback_only,
      healthy = health.takes_requests(monitor.load[2]),
      health = health.name(monitor.load[2]),
      failing_models = json.object(discovery.description.failing[entry.url] or {}),
      health_error = monitor.cause or json.null,
      inflight = view.inflight or 0,
      in_prefill = view.in_prefill or 0,
      in_decode = view.in_decode or 0,
      pending_tokens = view.pending_tokens or 0,
      active_tokens = view.active_tokens or 0,
      prefill_rate = view.prefill_rate or json.null,
      engine = describe_engine(target),
      precise = precise.describe(entry.url),
      scrape_error = target and target.problem or json.null,
    }
    for name in pairs(core_backend.figures) do
      backends[i][name] = view[name] or json.null
    end
  end
  local description = server.counts()
  description.backends = backends
  return description
end

return M
