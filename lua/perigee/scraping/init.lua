-- Reads every backend's metrics from the control thread, each in a task and at times of its own.
local discovery = require("perigee.discovery")
local system = require("perigee.core.system")
local targets = require("perigee.scraping.target")
local task = require("perigee.core.task")

local M = {}

-- Between the first scrapes of backends that come together.
local FIRST_SCRAPE_GAP = 0.001
-- Its multiples spread evenly over 0 to 1, however many of them are taken.
local GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
local MAX_BACKOFF = 32
local MAX_BACKOFF_SECONDS = 60

---@type table<string, perigee.ScrapeTarget> by URL
M.targets = {}

---@type table<string, perigee.core.Signal>
local alarms = {}
local started = 0

---@param earliest number
---@param interval number
---@param phase number from 0 to 1
---@return number time
local function next_turn(earliest, interval, phase)
  return (math.ceil(earliest / interval - phase) + phase) * interval
end

---@param target perigee.ScrapeTarget
---@param alarm perigee.core.Signal
---@param interval number
---@param delay number before the first scrape
local function keep_scraping(target, alarm, interval, delay)
  started = started + 1
  local phase, backoff = started * GOLDEN_RATIO % 1, 1
  local max_backoff = math.max(math.min(MAX_BACKOFF, math.floor(MAX_BACKOFF_SECONDS / interval)), 1)
  alarm:wait(delay)
  while not target.has_left do
    local began = system.monotonic()
    backoff = target:scrape() and math.min(2 * backoff, max_backoff) or 1
    local now = system.monotonic()
    local due = next_turn(math.max(began + (backoff - 0.5) * interval, now), interval, phase)
    if alarm:wait(due - now) then
      backoff = 1
    end
  end
end

-- Makes these the backends that are scraped.
---@param entries perigee.BackendEntry[]
---@param settings perigee.Settings
function M.follow(entries, settings)
  local departed, delay = M.targets, 0
  M.targets = {}
  for _, entry in ipairs(entries) do
    local url = entry.url
    local target = departed[url] or M.targets[url]
    if not target then
      target, alarms[url] = targets.new(entry, settings), task.signal()
      task.spawn(keep_scraping, target, alarms[url], settings.engine_stats_interval, delay)
      delay = delay + FIRST_SCRAPE_GAP
    elseif departed[url] and target:describe(entry) then
      alarms[url]:notify()
    end
    M.targets[url], departed[url] = target, nil
  end
  for url, target in pairs(departed) do
    target:leave()
    alarms[url]:notify()
    alarms[url] = nil
  end
end

-- Before discovery starts.
---@param settings perigee.Settings
function M.start(settings)
  discovery.watch(function(entries)
    M.follow(entries, settings)
  end)
end

return M
