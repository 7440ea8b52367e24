-- One backend as the control thread scrapes it: what it last said, and who is told.
local discovery = require("perigee.discovery")
local download = require("perigee.scraping.download")
local engine_call = require("perigee.fleet.call")
local engines = require("perigee.fleet.engine")
local gauges = require("perigee.scraping.gauges")
local members = require("perigee.fleet.member")
local profiles = require("perigee.profiles")
local readings = require("perigee.scraping.reading")
local reports = require("perigee.core.report")
local sleep = require("perigee.health.sleep")
local system = require("perigee.core.system")
local trackers = require("perigee.scraping.tracker")

local M = {}

local MIN_TIMEOUT, MAX_TIMEOUT = 3, 10

---@class perigee.ScrapeTarget
---@field entry perigee.BackendEntry
---@field tracker perigee.Tracker
---@field problem? string why the last scrape failed
---@field has_left boolean
---@field private handle perigee.core.Backend
---@field private gauges perigee.EngineGauges
---@field private source perigee.PageSource
---@field private settings perigee.Settings
---@field private path? string
---@field private lifetime number
---@field private stale_at number
---@field private cache_tokens? number
---@field private resets? integer
---@field private page? perigee.core.Page
local Target = {}
Target.__index = Target

---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return perigee.ScrapeTarget
function M.new(entry, settings)
  local url, interval = entry.url, settings.engine_stats_interval
  local timeout = math.min(math.max(interval, MIN_TIMEOUT), MAX_TIMEOUT)
  local target = setmetatable({
    tracker = trackers.new(settings.request_stats_window),
    has_left = false,
    settings = settings,
    handle = members.open(entry),
    gauges = gauges.new(url),
    source = { url = url, timeout = timeout, ca_file = settings.backend_ca_file },
    -- Figures last until the next scrape has had its chance.
    lifetime = interval + timeout,
    stale_at = 0,
  }, Target)
  target:describe(entry)
  return target
end

---@param entry perigee.BackendEntry
---@return boolean is_asked_differently
function Target:describe(entry)
  local metrics = profiles.of(entry.engine_kind).metrics
  local path = metrics and metrics.path or "/metrics"
  local key = engine_call.key_for(entry, self.settings)
  local has_changed = path ~= self.path or key ~= self.source.key
  if has_changed then
    self.path, self.source.url, self.source.key = path, entry.url .. path, key
  end
  self.entry = entry
  return has_changed
end

---@return boolean
function Target:is_fresh()
  return system.monotonic() < self.stale_at
end

-- A new table, which is empty if the figures are stale.
---@param growth? perigee.Quantities in place of the recent growth
---@return perigee.EngineFigures
function Target:figures(growth)
  if not self:is_fresh() then
    return {}
  end
  local figures = self.tracker:figures(growth)
  figures.age = system.monotonic() - self.tracker.at
  return figures
end

---@private
---@param page? perigee.core.Page
function Target:keep(page)
  if self.page then
    self.page:close()
  end
  self.page = page
  if not page then
    self.stale_at = 0
    reports.clear(self.handle)
  end
end

-- Keeps the prefix index's picture of the engine's cache true.
---@private
---@param figures perigee.EngineFigures
function Target:follow_cache(figures)
  local tokens = figures.prefix_caching == false and 0 or figures.kv_capacity_tokens
  if tokens and tokens ~= self.cache_tokens then
    self.handle:resize_cache(tokens)
  end
  if figures.sleeping or (figures.resets or 0) > (self.resets or 0) then
    self.handle:clear_cache()
  end
  self.cache_tokens, self.resets = tokens or self.cache_tokens, figures.resets or self.resets
end

---@private
---@param page perigee.core.Page
---@param began number
function Target:succeed(page, began)
  local entry, now = self.entry, system.monotonic()
  local named_kind = profiles.kind_of_page(page)
  if named_kind then
    discovery.suggest_kind(entry, named_kind)
  end
  local metrics = profiles.of(entry.engine_kind).metrics
    or named_kind and profiles.of(named_kind).metrics
  self.tracker:add(readings.of(page, metrics or nil), now)
  local figures = self.tracker:figures()

  self:follow_cache(figures)
  self:keep(page)
  self.stale_at = now + self.lifetime
  reports.publish(self.handle, page, engines.digest(figures, now), self.stale_at)
  self.gauges:show(figures)
  if self.problem then
    system.log("info", ("%s: %s can be read again"):format(entry.url, self.path))
  end
  self.problem = nil
  sleep.observe(entry.url, figures.sleeping, began)
end

---@private
---@param problem string
function Target:fail(problem)
  if not self.problem then
    local message = "%s: cannot read %s, so it has no engine figures: %s"
    system.log("warning", message:format(self.entry.url, self.path, problem))
  end
  self.problem = problem
  self:keep(nil)
  self.tracker:interrupt()
  self.gauges:show(nil)
end

-- Waits.
---@return boolean? is_futile asking again soon is unlikely to help
function Target:scrape()
  local began = system.monotonic()
  local page, problem, is_lasting = download.page(self.source, self.page)
  if self.has_left then
    return page and page:close()
  elseif page then
    self:succeed(page, began)
  else
    self:fail(assert(problem))
  end
  if is_lasting then -- nothing would ever say that it woke
    sleep.observe(self.entry.url, nil, began)
  end
  return is_lasting
end

function Target:leave()
  self.has_left = true
  -- A download that is under way may still compare with the page, so that is left to the collector.
  self.page = nil
  self:keep(nil)
  self.gauges:withdraw()
end

return M
