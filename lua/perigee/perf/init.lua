-- Keeps the records of /perf_metrics, on the control thread. Reading an engine empties it, so all
-- workers' readers come here.
local discovery = require("perigee.discovery")
local engine = require("perigee.perf.engine")
local joins = require("perigee.perf.join")
local log = require("perigee.util.log")
local questions = require("perigee.threads.questions")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

local MAX_ENGINES_AT_ONCE = 32
-- Engines that have not had their turn by then are left for the next read.
local LAST_START_SECONDS = 5
local SLICE_SECONDS = 0.004
local PIECE_BYTES = 48 * 1024

---@type perigee.Settings
local settings

---@type perigee.PerfJoin
local join

-- Those who have come since the last collection began, and share the next.
---@type { signal: perigee.core.Signal, count?: integer }[]
local readers = {}
local reader_came = task.signal()
local slice_end, has_warned = 0, false

local function pause()
  if system.monotonic() > slice_end then
    task.sleep(0)
    slice_end = system.monotonic() + SLICE_SECONDS
  end
end

-- A fault must not leave the readers waiting.
---@param work function
---@param ... any
---@return any result nil after a fault
local function safely(work, ...)
  local ok, result = xpcall(work, debug.traceback, ...)
  if not ok then
    log.seldom("perf_metrics fault", "error", "internal error: " .. tostring(result))
  end
  return ok and result or nil
end

---@param urls string[]
---@return table<string, perigee.PerfReading>
local function read_engines(urls)
  local backends, readings = {}, {}
  for _, backend in ipairs(discovery.description.entries) do
    backends[backend.url] = backend
  end
  join:keep_only(backends)
  for _, url in ipairs(urls) do
    readings[url] = backends[url] and "failed" or "none"
  end

  local taken, running, all_done = 0, math.min(#urls, MAX_ENGINES_AT_ONCE), task.signal()
  local last_start = system.monotonic() + LAST_START_SECONDS
  local function read_in_turn()
    while taken < #urls and system.monotonic() < last_start do
      taken = taken + 1
      local url = urls[taken]
      if backends[url] then
        readings[url] = safely(engine.read, backends[url], settings, join:entries_of(url), pause)
          or "failed"
      end
    end
    running = running - 1
    all_done:notify()
  end
  for _ = 1, running do
    task.spawn(read_in_turn)
  end
  while running > 0 do
    all_done:wait()
  end
  return readings
end

local function collect_for_ever()
  while true do
    while #readers == 0 do
      reader_came:wait()
    end
    local served = readers
    readers, has_warned = {}, false
    safely(join.collect, join, read_engines, system.monotonic())
    for _, reader in ipairs(served) do
      reader.count = join.ready:count()
      reader.signal:notify()
    end
  end
end

---@param message { pair: perigee.PerfPair }
function M.on_pair(message)
  if join:add(message.pair) and not has_warned then
    has_warned = true
    local text = "/perf_metrics drops its oldest requests: read it more often, or raise "
    log.seldom("perf_metrics full", "warning", text .. "--perf-metrics-max-requests")
  end
end

---@return { count: integer }
local function await_collection()
  local reader = { signal = task.signal() }
  table.insert(readers, reader)
  reader_came:notify()
  while not reader.count do
    reader.signal:wait()
  end
  return { count = reader.count }
end

---@return { records: string[] }
local function take_records()
  local records, size = {}, 0
  while size < PIECE_BYTES and join.ready:count() > 0 do
    records[#records + 1] = join.ready:shift()
    size = size + #records[#records]
  end
  return { records = records }
end

---@param given perigee.Settings
function M.start(given)
  if given.perf_metrics_max_requests > 0 then
    settings, join = given, joins.new(given.perf_metrics_max_requests, pause)
    questions.handle("perf_collect", await_collection)
    questions.handle("perf_take", take_records)
    task.spawn(collect_for_ever)
  end
end

return M
