-- /prometheus/metrics: a split fleet's requests and legs, under the names that TensorRT-LLM's
-- disaggregated server gives them. The core counts the legs.
local core = require("perigee.core.stages")
local perf = require("perigee.split.perf")
local registry = require("perigee.core.registry")
local router = require("perigee.exchange.router")
local scrapes = require("perigee.exchange.scrapes")
local system = require("perigee.core.system")

local M = {}

-- stylua: ignore
local SHORT = { 0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5,
  10, 20, 40, 80, 160, 640, 2560 }
-- stylua: ignore
local LONG = { 0.1, 0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480,
  960, 1920 }

-- Each is our key, the name, the help, and a histogram's buckets.
-- stylua: ignore
local OF_REQUESTS = {
  { "all", "total_requests", "Requests with a valid body." },
  { "streamed", "stream_requests", "Those that ask for a stream." },
  { "whole", "nonstream_requests", "Those that ask for a whole answer." },
  { "invalid", "validation_exceptions", "Requests whose body is not valid." },
  { "refused", "http_exceptions", "Valid requests that were answered with a 4xx or a 503." },
  { "failed", "internal_errors", "Valid requests that were answered with another 5xx." },
  { "responses", "total_responses", "Answers that have begun, and not with an error." },
  { "queue_time", "queue_latency_seconds", "From a request's arrival to its first leg.", SHORT },
}
-- stylua: ignore
local OF_LEGS = {
  { "started", "total_requests", "Legs that have started, without retries." },
  { "failed", "error_requests", "Legs that have failed, and were not retried." },
  { "retried", "retry_requests", "Retries of legs that failed before any output." },
  { "ended", "completed_requests", "Legs that have ended in any way, without those retried." },
  { "first_read", "first_token_latency_seconds", "From dispatch to a stream's first read.", SHORT },
  { "duration", "complete_latency_seconds", "From dispatch to a successful end.", LONG },
  { "read_gap", "per_token_latency_seconds", "Between the reads of a stream.", SHORT },
}
local PREFIXES = { { "prefill", "ctx_" }, { "decode", "gen_" }, { "encode", "mme_" } }
local SERVICE_UNAVAILABLE = 503

-- Spells the names as Python's client does.
---@param definitions table[]
---@param prefix string
---@return table<string, perigee.core.Series>
local function open(definitions, prefix)
  local opened = {}
  for _, definition in ipairs(definitions) do
    local key, name, help, buckets = unpack(definition)
    name = prefix .. name
    local kind, suffix = buckets and "histogram" or "counter", buckets and "" or "_total"
    opened[key] = registry.family(kind, name .. suffix, help, nil, buckets, true):series()
    local created = registry.family("gauge", name .. "_created", help, nil, nil, true):series()
    created:set(created:value() or system.wall_time())
  end
  return opened
end

---@type table<string, perigee.core.Series>?
local of_requests

---@param key string
local function count(key)
  of_requests = of_requests or open(OF_REQUESTS, "")
  of_requests[key]:add(1)
end

local is_open, is_on = false, false

local function open_all()
  core.use_for_requests(open(OF_REQUESTS, ""))
  for _, stage in ipairs(PREFIXES) do
    core.use_for_legs(open(OF_LEGS, stage[2]), stage[1])
  end
  is_open = true
end

-- On the control thread, before discovery starts.
---@param settings perigee.Settings
function M.start(settings)
  if settings.disaggregation then
    open_all()
  end
end

-- On the control thread. The series come with the first role, and stay.
---@param entries perigee.BackendEntry[]
---@return boolean is_open so that any thread may switch on
function M.follow(entries)
  for _, entry in ipairs(entries) do
    if not is_open and entry.role ~= "both" then
      open_all()
    end
  end
  return is_open
end

---@return boolean was_off on this thread
function M.switch_on()
  local was_off = not is_on
  is_on = true
  return was_off
end

---@return boolean
function M.are_on()
  return is_on
end

---@param s perigee.State
---@param is_valid boolean
function M.count_arrival(s, is_valid)
  if not is_valid then
    return count("invalid")
  end
  count("all")
  count(s.stream and "streamed" or "whole")
  core.count(s)
end

---@param s perigee.State
---@param outcome perigee.Outcome
function M.count_end(s, outcome)
  local committed, _, status = s.host.exchange.progress(s)
  if s.req and committed and status >= 400 then
    count((status < 500 or status == SERVICE_UNAVAILABLE) and "refused" or "failed")
  elseif outcome == "ok" then
    perf.note(s)
  end
end

---@param s perigee.State
function M.serve(s)
  if s.counts_stages then
    return scrapes.send(s, registry.scrape(true))
  end
  local message = "/prometheus/metrics needs --disaggregation or backends with roles; see /metrics."
  router.refuse(s, 404, "not_found", message)
end

return M
