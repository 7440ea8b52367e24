-- Fake backends: plain tables whose figures a spec sets, and which answer without a socket.
local arguments = require("perigee.util.arguments")
local core_backend = require("perigee.core.backend")
local engines = require("perigee.fleet.engine")
local figures = require("perigee.scraping.figures")
local fleet = require("perigee.fleet")
local health = require("perigee.fleet.health")
local members = require("perigee.fleet.member")
local pages = require("perigee.core.page")
local profiles = require("perigee.profiles")
local tables = require("perigee.util.tables")

local M = {}

local FIELDS = {
  url = "string",
  model = "string",
  role = "string",
  labels = "table",
  weight = "number",
  capacity = "number",
  fallback_only = "boolean",
  engine_kind = "string",
  upstream_model = "string",
  context_length = "number",
  healthy = "boolean",
  health = "string",
  inflight = "number",
  in_prefill = "number",
  in_decode = "number",
  pending_tokens = "number",
  watched_tokens = "number",
  active_tokens = "number",
  cached_tokens = "number",
  prefill_wait = "number",
  prefill_rate = "number",
  ttft_floor = "number",
  state = "table",
  engine = "table",
  metrics = "string",
  reply = "table|function",
}
for name in pairs(core_backend.figures) do
  FIELDS[name] = "number"
end
local USAGE = { prompt_tokens = 10, completion_tokens = 2, total_tokens = 12 }

local created = 0

---@param call perigee.testing.Call
---@return perigee.testing.Reply
local function usual_reply(call)
  local model, is_chat = call.json.model, call.path:find("^/v1/chat/")
  if not call.path:find("^/v1/[%a/]*completions") then
    local data = { { object = "embedding", index = 0, embedding = { 0.6, 0.8 } } }
    return {
      body = { model = model, data = data, usage = { prompt_tokens = 10, total_tokens = 10 } },
    }
  end
  local function piece(field, text, finish_reason, usage)
    local choice = { index = 0, finish_reason = finish_reason, text = not is_chat and text or nil }
    choice[field] = is_chat and { role = "assistant", content = text } or nil
    return { id = "cmpl-1", model = model, choices = { choice }, usage = usage }
  end
  if call.json.stream == true then
    return { events = { piece("delta", "Hello"), piece("delta", " there", "stop", USAGE) } }
  end
  return { body = piece("message", "Hello there", "stop", USAGE) }
end

---@param fields perigee.testing.BackendFields
---@return perigee.Engine
local function new_engine(fields)
  arguments.check_fields("testing.backend's engine", fields.engine or {}, figures.TYPES)
  local known, page, problem = tables.copy(fields.engine or {}), nil, nil
  if fields.metrics then
    page, problem = pages.parse(fields.metrics)
  end
  if problem then
    error("testing.backend's metrics: " .. problem, 0)
  end
  known.age = known.age or (page or next(known)) and 0
  return engines.fixed(known, page)
end

-- A spec sets `health` or `healthy`, at any time, and the other follows.
---@param view perigee.Backend
---@return integer
local function state_of(view)
  local state = health.BY_NAME[rawget(view, "health") or "up"]
  if not state then
    error("a backend's health must be up, warming, down, asleep or draining", 0)
  end
  return rawget(view, "healthy") == false and health.takes_requests(state) and health.EJECTED
    or state
end

local Backend = {}

function Backend:incr(name, by)
  self.state[name] = (self.state[name] or 0) + (by or 1)
  return self.state[name]
end

---@param fields? perigee.testing.BackendFields
---@return perigee.Backend
function M.new(fields)
  fields = fields or {}
  arguments.check_fields("testing.backend", fields, FIELDS)
  created = created + 1
  local in_decode = fields.in_decode or 0
  local inflight = fields.inflight or (fields.in_prefill or 0) + in_decode
  if fields.inflight and fields.in_prefill then
    in_decode = inflight - fields.in_prefill
  end
  local view = {
    -- Policies get backends sorted by URL, which is then the order in which they were made.
    url = fields.url or ("http://backend-%06d:8000"):format(created),
    model = fields.model or "m",
    role = fields.role or "both",
    labels = fields.labels or {},
    weight = fields.weight or 1,
    capacity = fields.capacity,
    fallback_only = fields.fallback_only or false,
    engine_kind = fields.engine_kind or profiles.PLAIN_KIND,
    abilities = tables.copy(profiles.of(fields.engine_kind).abilities),
    upstream_model = fields.upstream_model,
    context_length = fields.context_length,
    healthy = fields.healthy,
    health = fields.health,
    inflight = inflight,
    in_prefill = inflight - in_decode,
    in_decode = in_decode,
    pending_tokens = fields.pending_tokens or 0,
    watched_tokens = fields.watched_tokens or fields.pending_tokens or 0,
    active_tokens = fields.active_tokens or 0,
    cached_tokens = fields.cached_tokens,
    prefill_wait = fields.prefill_wait or 0,
    prefill_rate = fields.prefill_rate,
    ttft_floor = fields.ttft_floor,
    qps = 0,
    finished = 0,
    uptime = 0,
    state = fields.state or {},
    engine = new_engine(fields),
  }
  for name in pairs(core_backend.figures) do
    view[name] = fields[name] or view[name]
  end
  local reply = fields.reply or usual_reply
  local handle = {
    view = view,
    reply = type(reply) == "function" and reply or function()
      return reply
    end,
  }
  -- The runtime reads the load here, so a spec can change `inflight` between two requests.
  local load = setmetatable({}, {
    __index = function(_, part)
      return part == 2 and state_of(view)
        or part == 1 and view.in_decode
        or view.inflight - view.in_decode
    end,
  })
  local member = { view = view, handle = handle, meter = handle, load = load, warmth = 1 }
  state_of(view)
  members.of[view] = member
  return setmetatable(view, {
    __index = function(_, field)
      if field == "health" then
        return rawget(view, "healthy") == false and "down" or "up"
      elseif field == "healthy" then
        return health.takes_requests(state_of(view))
      end
      return Backend[field]
    end,
    __tostring = function()
      return view.url
    end,
    member = member, -- keeps it alive
  })
end

-- Makes these the fleet.
---@param views perigee.Backend[]
function M.install(views)
  local all, first_seen = {}, {}
  for i, view in ipairs(views) do
    local member = members.of[view] or error("a backend must come from testing.backend", 0)
    member.url, member.model, member.role, member.weight =
      view.url, view.model, view.role, view.weight
    member.capacity, member.fallback_only = view.capacity, view.fallback_only
    member.upstream_model = view.upstream_model
    member.profile = profiles.of(view.engine_kind)
    all[i], first_seen[view.model] = member, 0
  end
  fleet.current = fleet.new(all, first_seen)
end

return M
