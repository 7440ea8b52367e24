-- Queues spans, and sends them in batches, one at a time.
local backoff = require("perigee.util.backoff")
local collectors = require("perigee.traces.collector")
local context = require("perigee.traces.context")
local otel = require("perigee.options.otel")
local otlp = require("perigee.traces.otlp")
local registry = require("perigee.core.registry")
local spans = require("perigee.traces.spans")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

local MAX_QUEUED_BYTES = 16 * 2 ^ 20
local BATCH_BYTES = 2 ^ 20
local MAX_ATTEMPTS = 5
local FIRST_BACKOFF_SECONDS = 1
local MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.05, 300
local STOP_SECONDS = 3
-- A collector that fails every other batch must not fill the log.
local QUIET_SECONDS = 60

local sent =
  registry.family("counter", "perigee_spans_sent_total", "Spans that the collector has taken.")
local dropped = registry.family(
  "counter",
  "perigee_spans_dropped_total",
  "Spans that were given up, by reason.",
  { "reason" }
)

---@class perigee.SpanBatch
---@field bytes integer
---@field [integer] string

---@class perigee.Tracer
---@field settings perigee.Settings
---@field collector perigee.Collector
---@field resource table<string, string>
---@field batches perigee.SpanBatch[] not yet under way; only the last has room
---@field bytes integer in those, and in the one that is under way
---@field count integer likewise
---@field lost integer spans dropped since the log last said so
---@field in_outage? boolean and the log has said so
---@field quiet_until number
---@field stopping? boolean
---@field batch_due perigee.core.Signal
---@field stop_asked perigee.core.Signal
---@field stopped perigee.core.Signal
local Tracer = {}
Tracer.__index = Tracer

---@param problem string
function Tracer:report_problem(problem)
  local now = system.monotonic()
  if not self.in_outage and now >= self.quiet_until then
    self.in_outage, self.quiet_until = true, now + QUIET_SECONDS
    local message = "traces: cannot send spans to %s: %s"
    system.log("warning", message:format(self.settings.otel_endpoint, problem))
  end
end

function Tracer:report_recovery()
  if self.in_outage then
    system.log("info", "traces: spans are sent again", { dropped_spans = self.lost })
    self.in_outage, self.lost = false, 0
  end
end

---@param count integer
---@param reason "queue_full"|"rejected"|"unavailable"
function Tracer:drop(count, reason)
  dropped:series(reason):add(count)
  self.lost = self.lost + count
end

---@param timeline perigee.Timeline
function Tracer:add(timeline)
  if not (timeline.trace and context.is_sampled(timeline.trace)) then
    return
  elseif self.bytes >= MAX_QUEUED_BYTES then
    self:report_problem("it takes them more slowly than they are made")
    return self:drop(spans.count(timeline), "queue_full")
  end
  local batch = self.batches[#self.batches]
  if not batch or batch.bytes >= BATCH_BYTES then
    batch = { bytes = 0 }
    table.insert(self.batches, batch)
  end
  for _, span in ipairs(spans.of(timeline)) do
    local encoded = otlp.span(span)
    batch[#batch + 1], batch.bytes = encoded, batch.bytes + #encoded
    self.bytes, self.count = self.bytes + #encoded, self.count + 1
  end
  if batch.bytes >= BATCH_BYTES then
    self.batch_due:notify()
  end
end

-- The pause after the last attempt too is kept, since Retry-After is about any request.
---@param body string
---@return perigee.Attempt last
function Tracer:try(body)
  local attempt
  for number = 1, MAX_ATTEMPTS do
    local is_last = self.stopping
    attempt = self.collector:send(body)
    if attempt.problem then
      self:report_problem(attempt.problem)
    end
    if not attempt.may_retry or is_last then
      break
    elseif not self.stopping and (number < MAX_ATTEMPTS or attempt.retry_after) then
      local own = backoff.jittered(FIRST_BACKOFF_SECONDS, MAX_PAUSE_SECONDS, number - 1)
      local pause = math.max(attempt.retry_after or own, MIN_PAUSE_SECONDS)
      self.stop_asked:wait(math.min(pause, MAX_PAUSE_SECONDS))
    end
  end
  return attempt
end

function Tracer:send_batch()
  local batch = table.remove(self.batches, 1)
  local attempt = self:try(otlp.request(self.resource, batch))
  self.bytes, self.count = self.bytes - batch.bytes, self.count - #batch
  if attempt.may_retry then
    return self:drop(#batch, "unavailable")
  end
  local rejected = math.min(attempt.rejected or 0, #batch)
  self:drop(rejected, "rejected")
  sent:series():add(#batch - rejected)
  if rejected == 0 then
    self:report_recovery()
  end
end

function Tracer:wait_for_batch()
  local due = system.monotonic() + self.settings.otel_interval
  repeat
    local first, left = self.batches[1], due - system.monotonic()
    local is_ready = self.stopping or left <= 0 or first and first.bytes >= BATCH_BYTES
  until is_ready or not self.batch_due:wait(left)
end

function Tracer:run()
  while self.batches[1] or not self.stopping do
    self:wait_for_batch()
    if self.batches[1] then
      self:send_batch()
    end
  end
  self.stopped:notify()
end

-- Gives each batch that is left one more attempt, and waits a moment for them.
function Tracer:stop()
  self.stopping = true
  self.batch_due:notify()
  self.stop_asked:notify()
  self.stopped:wait(STOP_SECONDS)
  local unsent = self.lost + self.count
  if unsent > 0 then
    system.log("warning", "traces: stopping with spans not sent", { dropped_spans = unsent })
  end
end

---@param settings perigee.Settings
---@return perigee.Tracer
function M.start(settings)
  local resource = assert(otel.parse_pairs(settings.otel_resource_attributes))
  resource["service.name"] = settings.otel_service_name
  resource["service.version"] = resource["service.version"] or system.version
  local tracer = setmetatable({
    settings = settings,
    collector = collectors.new(settings),
    resource = resource,
    batches = {},
    bytes = 0,
    count = 0,
    lost = 0,
    quiet_until = 0,
    batch_due = task.signal(),
    stop_asked = task.signal(),
    stopped = task.signal(),
  }, Tracer)
  sent:series()
  for _, reason in ipairs({ "queue_full", "rejected", "unavailable" }) do
    dropped:series(reason)
  end
  task.spawn(tracer.run, tracer)
  system.log("info", "traces: sending spans to " .. settings.otel_endpoint)
  return tracer
end

return M
