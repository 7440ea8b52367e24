-- One attempt to give spans to the collector, and what OTLP makes of its answer.
local fetch = require("perigee.core.fetch")
local http_date = require("perigee.util.http_date")
local otel = require("perigee.options.otel")
local otlp = require("perigee.traces.otlp")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local url = require("perigee.util.url")

local M = {}

local RETRYABLE = tables.set_of({ 429, 502, 503, 504 })
local MAX_ANSWER = 2 ^ 20

---@class perigee.Attempt
---@field rejected? number how many spans the collector will never take; math.huge for all
---@field may_retry? boolean
---@field retry_after? number seconds
---@field problem? string

---@class perigee.Collector
---@field settings perigee.Settings
---@field headers table<string, string>
---@field secrets string[]
---@field is_local boolean so no proxy can reach it
local Collector = {}
Collector.__index = Collector

---@param settings perigee.Settings
---@return perigee.Collector
function M.new(settings)
  local headers, secrets = {}, {}
  for name, value in pairs(assert(otel.parse_pairs(settings.otel_headers))) do
    headers[name:lower()] = value
    secrets[#secrets + 1] = value:match("(%S+)%s*$") -- a key, without "Bearer"
  end
  headers["content-type"] = "application/x-protobuf"
  local is_local = url.is_loopback(assert(url.parse(settings.otel_endpoint)).host)
  local collector =
    { settings = settings, headers = headers, secrets = secrets, is_local = is_local }
  return setmetatable(collector, Collector)
end

-- A collector that refuses a key may repeat it.
---@param summary string
---@param message string? the collector's own
---@return string
function Collector:describe(summary, message)
  if not message or message == "" then
    return summary
  end
  for _, secret in ipairs(self.secrets) do
    message = message:gsub(secret:gsub("%p", "%%%0"), "***")
  end
  return summary .. ": " .. text.quote(message)
end

---@param header string? a number of seconds, or an HTTP date
---@return number? seconds
local function read_retry_after(header)
  return tonumber((header or ""):match("^%d+$")) or http_date.seconds_until(header)
end

-- Waits.
---@param body string
---@return perigee.Attempt
function Collector:send(body)
  local reply, reason = fetch.request({
    url = self.settings.otel_endpoint,
    headers = self.headers,
    body = body,
    timeout = self.settings.otel_timeout,
    max_size = MAX_ANSWER,
    ca_file = self.settings.otel_ca_file,
    no_proxy = self.is_local,
  })
  if not reply then
    -- That is how libcurl reads the first frame of HTTP/2.
    local hint = assert(reason):find("HTTP/0.9", 1, true) and "; is that a gRPC port?" or ""
    return { may_retry = true, problem = reason .. hint }
  elseif reply.status >= 200 and reply.status < 300 then
    local rejected, message = otlp.read_success(reply.body)
    local problem = rejected > 0 and self:describe("it rejected some", message) or nil
    return { rejected = rejected, problem = problem }
  end
  local problem = self:describe("it answered " .. reply.status, otlp.read_failure(reply.body))
  if RETRYABLE[reply.status] then
    local retry_after = read_retry_after(reply.headers["retry-after"])
    return { may_retry = true, retry_after = retry_after, problem = problem }
  end
  return { rejected = math.huge, problem = problem }
end

return M
