-- A timeline as spans: the request, each leg, and each stay in the queue. Attributes follow
-- OpenTelemetry's conventions for HTTP and for generative AI.
local context = require("perigee.traces.context")
local fleet = require("perigee.fleet")
local otlp = require("perigee.traces.otlp")
local tables = require("perigee.util.tables")
local url = require("perigee.util.url")

local M = {}

-- By route. The conventions leave the others to us, which are named after their routes.
local OPERATIONS = {
  ["/v1/chat/completions"] = "chat",
  ["/v1/messages"] = "chat",
  ["/v1/responses"] = "chat",
  ["/v1/completions"] = "text_completion",
}
local HARMLESS_OUTCOMES = tables.set_of({ "ok", "responded", "client_left" })

---@type table<string, { host?: string, port?: integer, kind?: string }>
local known_backends, known_fleet = {}, nil

---@param leg perigee.TimelineLeg
---@return { host?: string, port?: integer, kind?: string }
local function backend_of(leg)
  if known_fleet ~= fleet.current then
    known_backends, known_fleet = {}, fleet.current
  end
  if not known_backends[leg.backend] then
    local parsed, pool = url.parse(leg.backend) or {}, fleet.current.pools[leg.model]
    local backend = { host = parsed.host, port = parsed.port }
    for _, member in ipairs(pool and pool.members or {}) do
      backend.kind = member.url == leg.backend and member.view.engine_kind or backend.kind
    end
    known_backends[leg.backend] = backend
  end
  return known_backends[leg.backend]
end

---@param timeline perigee.Timeline
---@param seconds number since its arrival
---@return integer
local function microseconds(timeline, seconds)
  return math.floor(timeline.arrived * 1e6 + 0.5) + math.floor(seconds * 1e6 + 0.5)
end

---@param timeline perigee.Timeline
---@param span table the rest of it, with times since the arrival
---@return perigee.Span
local function place(timeline, span)
  span.trace_id, span.state = timeline.trace_id, timeline.trace_state
  span.flags = context.flags(timeline.trace)
  span.started, span.ended =
    microseconds(timeline, span.started), microseconds(timeline, span.ended)
  return span
end

---@param attributes table<string, perigee.Attribute> is added to
---@param notes table<string, any>?
local function add_notes(attributes, notes)
  for key, value in pairs(notes or {}) do
    attributes["perigee.note." .. key] = type(value) == "number" and { double = value } or value
  end
end

-- URLs go into the values: a store that indexes each key would get new ones with every pod.
---@param attributes table<string, perigee.Attribute> is added to
---@param backend_notes table<string, table<string, any>>
local function add_candidates(attributes, backend_notes)
  for _, backend in ipairs(tables.sorted_keys(backend_notes)) do
    for key, value in pairs(backend_notes[backend]) do
      local name = "perigee.candidates." .. key
      attributes[name] = attributes[name] or {}
      table.insert(attributes[name] --[[@as string[] ]], backend .. "=" .. tostring(value))
    end
  end
end

-- A 4xx is the client's fault, and not the server span's.
---@param timeline perigee.Timeline
---@return string? type
local function error_of(timeline)
  local status = timeline.status or 0
  if status >= 500 or status < 400 and not HARMLESS_OUTCOMES[timeline.outcome] then
    return timeline.error or status >= 500 and tostring(status) or timeline.outcome
  end
end

---@param timeline perigee.Timeline
---@param route string
---@param operation string
---@return perigee.Span
local function request_span(timeline, route, operation)
  local failure, is_subrequest = error_of(timeline), not timeline.remote_addr
  local attributes = {
    ["http.request.method"] = timeline.method,
    ["http.route"] = route,
    ["http.response.status_code"] = timeline.status,
    ["url.path"] = timeline.path,
    ["url.scheme"] = "http",
    ["client.address"] = timeline.remote_addr,
    ["error.type"] = failure,
    ["gen_ai.operation.name"] = operation,
    ["gen_ai.request.model"] = timeline.original_model,
    ["gen_ai.request.stream"] = timeline.stream,
    ["perigee.request_id"] = timeline.id,
    ["perigee.outcome"] = timeline.outcome,
    ["perigee.error"] = timeline.error,
    ["perigee.policy"] = timeline.policy,
    ["perigee.script_version"] = timeline.script_version,
    ["perigee.backend"] = timeline.backend,
  }
  add_notes(attributes, timeline.notes)
  add_candidates(attributes, timeline.backend_notes)
  local events = {}
  for i, state in ipairs(timeline.states) do
    events[i] = { name = state.state, at = microseconds(timeline, state.at) }
  end
  return place(timeline, {
    span_id = timeline.span_id,
    parent_id = timeline.parent_span_id,
    has_remote_parent = timeline.parent_span_id ~= nil and not is_subrequest,
    name = timeline.method .. " " .. route,
    kind = is_subrequest and otlp.INTERNAL or otlp.SERVER,
    started = 0,
    ended = timeline.duration,
    attributes = attributes,
    events = events,
    error = failure and timeline.outcome,
  })
end

-- Only on the leg that they are from, so that a sum over a trace counts them once.
---@param attributes table<string, perigee.Attribute> is added to
---@param timeline perigee.Timeline
local function add_usage(attributes, timeline)
  local usage = timeline.usage
  attributes["gen_ai.response.finish_reasons"] = timeline.finish_reason
    and { timeline.finish_reason }
  if usage.prompt_tokens + usage.completion_tokens > 0 then
    attributes["gen_ai.usage.input_tokens"] = usage.prompt_tokens
    attributes["gen_ai.usage.output_tokens"] = usage.completion_tokens
    attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
    attributes["perigee.usage.estimated"] = usage.estimated
  end
end

---@param timeline perigee.Timeline
---@param leg perigee.TimelineLeg
---@param operation string
---@return perigee.Span
local function leg_span(timeline, leg, operation)
  local backend, cancelled = backend_of(leg), leg.reason == "cancelled"
  local failure = not cancelled and leg.reason
    or (leg.status or 0) >= 400 and tostring(leg.status)
    or leg.served and timeline.outcome == "engine_error" and "engine_error"
    or nil
  local attributes = {
    ["http.response.status_code"] = leg.status,
    ["server.address"] = backend.host,
    ["server.port"] = backend.port,
    ["error.type"] = failure,
    ["gen_ai.operation.name"] = operation,
    ["gen_ai.provider.name"] = backend.kind ~= "auto" and backend.kind or "openai",
    ["gen_ai.request.model"] = leg.model,
    ["perigee.backend"] = leg.backend,
    ["perigee.leg.role"] = leg.role,
    ["perigee.leg.resumes"] = leg.resumes or nil,
    ["perigee.leg.detached"] = leg.detached or nil,
    ["perigee.leg.cancelled"] = cancelled or nil,
  }
  if timeline.first_token and leg.first_output and leg.output_events > 0 then
    attributes["gen_ai.response.time_to_first_chunk"] = { double = leg.first_output - leg.started }
  end
  if leg.served then
    add_usage(attributes, timeline)
  end
  add_notes(attributes, timeline.backend_notes[leg.backend])
  return place(timeline, {
    span_id = leg.span_id,
    parent_id = timeline.span_id,
    name = operation .. " " .. leg.model,
    kind = otlp.CLIENT,
    started = leg.started,
    ended = leg.ended or leg.started,
    attributes = attributes,
    error = failure and (leg.cause or failure),
  })
end

---@param timeline perigee.Timeline with a trace
---@return integer
function M.count(timeline)
  return 1 + #timeline.legs + #timeline.waits
end

---@param timeline perigee.Timeline with a trace
---@return perigee.Span[]
function M.of(timeline)
  local route = timeline.path:gsub("/$", "")
  route = route:gsub("^/v1/responses/[^/]+", "/v1/responses/{id}")
  route = route:gsub("^/v2/models/[^/]+", "/v2/models/{name}")
  local operation = OPERATIONS[route] or route:gsub("/{id}$", ""):match("[^/]*$")
  local spans = { request_span(timeline, route, operation) }
  for i, wait in ipairs(timeline.waits) do
    spans[#spans + 1] = place(timeline, {
      span_id = context.child_id(timeline.trace, "wait", i),
      parent_id = timeline.span_id,
      name = "queue",
      kind = otlp.INTERNAL,
      started = wait.started,
      ended = wait.ended,
      attributes = {},
    })
  end
  for _, leg in ipairs(timeline.legs) do
    spans[#spans + 1] = leg_span(timeline, leg, operation)
  end
  return spans
end

return M
