-- Joins served requests with their engines' entries, into the records of /perf_metrics.
local backlogs = require("perigee.perf.backlog")
local entries = require("perigee.perf.entries")
local json = require("perigee.core.json")

local M = {}

-- An engine that has restarted, or keeps no entries, will never give the one that is missing.
local PATIENCE_SECONDS = 30
local NULL = json.null

-- What came of reading an engine: its entries, that it has no such route, or a failure.
---@alias perigee.PerfReading "read"|"none"|"failed"

---@class perigee.PerfJoin
---@field ready perigee.Backlog of records, as JSON
---@field private waiting perigee.Backlog of pairs
---@field private unmatched table<string, perigee.PerfEntries> by URL
---@field private limit integer
---@field private pause fun()
local Join = {}
Join.__index = Join

---@param limit integer
---@param pause fun() called often in long work, and may wait
---@return perigee.PerfJoin
function M.new(limit, pause)
  local waiting, ready = backlogs.new(limit), backlogs.new(limit)
  return setmetatable(
    { waiting = waiting, ready = ready, unmatched = {}, limit = limit, pause = pause },
    Join
  )
end

-- An engine's entry, with what the router saw of the leg.
---@param pair perigee.PerfPair
---@param leg perigee.PerfLeg
---@return table
local function own_entry(pair, leg)
  local first_token = leg.first_output or leg.completed or NULL
  return {
    measured_by = "router",
    request_id = pair.id,
    ctx_request_id = pair.key and json.raw(pair.key) or NULL,
    perf_metrics = {
      first_iter = NULL,
      last_iter = NULL,
      timing_metrics = {
        server_arrival_time = leg.started,
        arrival_time = leg.started,
        first_scheduled_time = NULL,
        first_token_time = first_token,
        server_first_token_time = first_token,
        last_token_time = leg.completed or NULL,
      },
      kv_cache_metrics = {
        num_total_allocated_blocks = NULL,
        num_new_allocated_blocks = NULL,
        num_reused_blocks = NULL,
        num_missed_blocks = NULL,
      },
    },
  }
end

---@param leg? perigee.PerfLeg
---@return string
local function server_of(leg)
  return leg and leg.url:gsub("^%a+://", "") or ""
end

---@param url string
---@return perigee.PerfEntries
function Join:entries_of(url)
  self.unmatched[url] = self.unmatched[url] or entries.new()
  return self.unmatched[url]
end

---@param pair perigee.PerfPair
---@return boolean has_dropped the oldest that was waiting
function Join:add(pair)
  return self.waiting:push(pair) ~= nil
end

-- The record, unless it has to wait.
---@private
---@param pair perigee.PerfPair
---@param readings table<string, perigee.PerfReading>
---@param now number
---@return string?
function Join:record_of(pair, readings, now)
  local key, prefill, decode = pair.key or "", pair.prefill, pair.decode
  local function reading_of(leg)
    return pair.key and readings[leg.url] or "none"
  end
  local function lacks(leg)
    return reading_of(leg) ~= "none" and not self:entries_of(leg.url):has(key)
  end
  local function entry_of(leg)
    local text = pair.key and self:entries_of(leg.url):take(key, leg.started)
    return text and json.raw(text)
  end

  if lacks(decode) or prefill and lacks(prefill) and reading_of(prefill) == "failed" then
    pair.missed_at = pair.missed_at or now
    if now - pair.missed_at < PATIENCE_SECONDS then
      return nil
    end
  end
  local context, generation = prefill and entry_of(prefill), entry_of(decode)
  if prefill and not context and not (generation and reading_of(prefill) == "read") then
    context = own_entry(pair, prefill)
  end
  return json.encode({
    ctx_server = server_of(prefill),
    gen_server = server_of(decode),
    disagg_server_arrival_time = pair.arrived,
    disagg_server_first_token_time = pair.first_token or NULL,
    ctx_perf_metrics = context or NULL,
    gen_perf_metrics = generation or own_entry(pair, decode),
  })
end

-- The engines that these need, those of the oldest first.
---@param batch perigee.PerfPair[]
---@return string[] urls
local function engines_of(batch)
  local urls, seen = {}, {}
  local function add(leg)
    if leg and not seen[leg.url] then
      urls[#urls + 1], seen[leg.url] = leg.url, true
    end
  end
  for _, pair in ipairs(batch) do
    if pair.key then
      add(pair.prefill)
      add(pair.decode)
    end
  end
  return urls
end

-- Moves what is finished to `ready`. One call at a time; `add` may be called meanwhile.
---@param read fun(urls: string[]): table<string, perigee.PerfReading> fills `entries_of` each
---@param now number
function Join:collect(read, now)
  -- A request that ends later may have its entries made after the engines were read.
  local batch, unfinished = {}, {}
  for i = 1, self.waiting:count() do
    batch[i] = self.waiting:shift()
  end
  local readings = read(engines_of(batch))
  for _, pair in ipairs(batch) do
    local record = self:record_of(pair, readings, now)
    if record then
      self.ready:push(record)
    else
      table.insert(unfinished, pair)
    end
    self.pause()
  end

  for _ = 1, self.waiting:count() do
    table.insert(unfinished, self.waiting:shift())
  end
  for _, pair in ipairs(unfinished) do
    self.waiting:push(pair)
  end
  for url in pairs(readings) do
    self:entries_of(url):trim(self.limit, self.pause)
  end
end

-- Forgets the entries of all other engines.
---@param urls table<string, any>
function Join:keep_only(urls)
  for url in pairs(self.unmatched) do
    self.unmatched[url] = urls[url] and self.unmatched[url]
  end
end

return M
