-- OpenAI's Responses API. An engine stores its responses itself, so the router remembers where each
-- is.
local admission = require("perigee.dialects.admission")
local core_reading = require("perigee.core.reading")
local dialects = require("perigee.dialects.dialect")
local failures = require("perigee.exchange.failures")
local fleet = require("perigee.fleet")
local json = require("perigee.core.json")
local openai = require("perigee.dialects.openai")
local url = require("perigee.util.url")

local HOME_SECONDS = 24 * 3600
local MAX_ID_LENGTH = 256
local NEWS_INTERVALS = 10
local BELOW = {
  GET = { [""] = true, ["/input_items"] = true },
  POST = { ["/cancel"] = true },
  DELETE = { [""] = true },
}

-- A client can be quicker than the news from the replica that gave it the id.
---@param s perigee.State
---@param key string
---@return any home
local function recall(s, key)
  local services, settings = s.version.services, s.version.settings
  local home = services.shared.get(key)
  for _ = 1, not home and settings.redis_url and NEWS_INTERVALS or 0 do
    services.sleep(settings.redis_interval)
    home = services.shared.get(key)
    if home then
      break
    end
  end
  return home
end

---@param s perigee.State
---@param id any
---@return string? url of a backend that is still in the fleet
---@return string? model
local function home_of(s, id)
  local home = type(id) == "string" and #id <= MAX_ID_LENGTH and recall(s, "response:" .. id)
  local its_url, model = tostring(home):match("^(%S+) (.*)$")
  local pool = fleet.current.pools[model]
  for _, member in ipairs(pool and pool.members or {}) do
    if member.url == its_url then
      return its_url, model
    end
  end
end

-- Before the client can have the id, so that its next request finds it on any worker.
---@param s perigee.State
---@param leg integer
---@param member perigee.Member
local function remember(s, leg, member)
  local host = s.host
  if s.version.services.host or host.request.get_raw(s, "store") == "false" then
    return
  elseif not select(4, host.leg.poll(s, leg)) then
    host.leg.collect(s, leg)
  end
  local id, has_output = core_reading.answer_id(s, leg)
  while not (id or has_output or host.leg.poll(s, leg)) do
    host.exchange.wait(s)
    id, has_output = core_reading.answer_id(s, leg)
  end
  if id then
    s.version.services.shared.set(
      "response:" .. json.decode(id),
      member.url .. " " .. member.model,
      HOME_SECONDS
    )
  end
end

local ANSWER = {
  { "output", "delta" },
  { "output", "output" },
  { "id", "response.id" },
  { "id", "id" },
  { "ends", "type", '"response.completed"' },
  { "ends", "type", '"response.incomplete"' },
  { "ends", "type", '"response.failed"' },
  { "error", "type", '"response.failed"' },
  { "error", "type", '"error"' },
  { "error", "error" },
}
-- A stream's last event has the whole response within it.
for _, within in ipairs({ "", "response." }) do
  for _, rule in ipairs({
    { "prompt_tokens", "usage.input_tokens" },
    { "cached_tokens", "usage.input_tokens_details.cached_tokens" },
    { "completion_tokens", "usage.output_tokens" },
    { "finish_reason", "status", '"completed"', "stop" },
    { "finish_reason", "incomplete_details.reason", '"max_output_tokens"', "length" },
    { "finish_reason", "incomplete_details.reason", '"content_filter"', "content_filter" },
  }) do
    table.insert(ANSWER, { rule[1], within .. rule[2], rule[3], rule[4] })
  end
end

local continued ---@type perigee.Dialect

local M = dialects.new({
  name = "openai",
  has_plain_errors = true,
  identity = { "model", "cache_salt" },
  preamble = { "tools" },
  inputs = { "instructions", "input" },
  answer = ANSWER,
  before_relay = remember,
  error_body = openai.error_body,

  admit = function(s)
    local failure = admission.by_member(s)
    local previous = not failure
      and s.host.request.get_start(s, "previous_response_id", MAX_ID_LENGTH + 1)
    if previous then
      s.dialect, s.home = continued, home_of(s, previous)
    end
    return failure
  end,

  -- With `error` too, on which the SDKs raise.
  error_event = function(status, code, message)
    local event = json.decode(openai.error_body(status, code, message))
    event.type, event.code, event.message, event.param = "error", code, message, json.null
    return "event: error\ndata: " .. json.encode(event) .. "\n\n"
  end,
})

continued = dialects.variant(M, { has_history = true })

local stored = dialects.new({
  name = "openai",
  inputs = {},
  error_body = openai.error_body,

  admit = function(s)
    local id, below = s.path:match("^/v1/responses/([^/]+)(.*)$")
    local is_route = id and BELOW[s.method][below]
    local home, model = home_of(s, is_route and url.unescape(id))
    if not home then
      return is_route and failures.unknown_response or failures.no_route(s.path)
    end
    s.pinned = home
    return admission.without_body(s, model)
  end,
})

---@type perigee.DialectRoutes
M.routes = {
  ["/v1/responses"] = { POST = M },
  ["/v1/responses/"] = { GET = stored, POST = stored, DELETE = stored },
}

return M
