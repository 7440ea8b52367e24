-- Takes snapshots of the running fleet. Each one's rates cover the time since the one before.
local discovery = require("perigee.discovery")
local fleet = require("perigee.fleet")
local scraping = require("perigee.scraping")
local snapshots = require("perigee.stats.snapshot")
local system = require("perigee.core.system")

local M = {}

-- production-stack allows an interval of 0 as long as nothing is logged.
local FALLBACK_INTERVAL = 10

-- Where one backend stood at the last snapshot.
---@class perigee.Standing
---@field finished integer
---@field mark? perigee.Mark
---@field since? perigee.Mark what that snapshot's rates began at

---@class perigee.Sampler
---@field private at number
---@field private standings table<perigee.ScrapeTarget, perigee.Standing>
local Sampler = {}
Sampler.__index = Sampler

---@param settings perigee.Settings
---@return number seconds between snapshots
function M.interval(settings)
  return settings.log_stats_interval > 0 and settings.log_stats_interval or FALLBACK_INTERVAL
end

---@return perigee.Sampler
function M.new()
  local sampler = setmetatable({ at = system.monotonic(), standings = {} }, Sampler)
  sampler:take()
  return sampler
end

---@param target perigee.ScrapeTarget
---@param view perigee.Backend?
---@param standing perigee.Standing is moved on
---@return perigee.BackendStats
---@return perigee.Quantities growth
local function sample(target, view, standing)
  local tracker, growth, ranks = target.tracker, {}, {}
  if target:is_fresh() then
    -- With no scrape since the last snapshot, that one's rates are still the newest.
    if not standing.mark or standing.mark.at < tracker.at then
      standing.since, standing.mark = standing.mark, tracker:mark(true)
    end
    growth, ranks = tracker:growth(standing.since), tracker:rank_figures(standing.since)
  end
  local stats = snapshots.of_backend(target.entry, view, target:figures(growth), ranks)
  stats.scrape_error = target.problem
  stats.idle = stats.idle and stats.router.finished == standing.finished
  standing.finished = stats.router.finished
  return stats, growth
end

---@return perigee.Snapshot
function Sampler:take()
  local views, backends, growths, standings = fleet.backends_by_url(), {}, {}, {}
  for _, entry in ipairs(discovery.description.entries) do
    local target, place = scraping.targets[entry.url], #backends + 1
    if target and not standings[target] then
      standings[target] = self.standings[target] or { finished = 0 }
      backends[place], growths[place] = sample(target, views[entry.url], standings[target])
    end
  end
  local before = self.at
  self.at, self.standings = system.monotonic(), standings
  return snapshots.new(backends, self.at - before, growths)
end

return M
