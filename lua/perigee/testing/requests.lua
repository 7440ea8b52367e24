-- Fake requests: the real `req`, over the stand-in host.
local arguments = require("perigee.util.arguments")
local caller = require("perigee.exchange.caller")
local dialects = require("perigee.dialects")
local fakes = require("perigee.testing.host.fake")
local json = require("perigee.core.json")
local pipeline = require("perigee.request.pipeline")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")

local M = {}

local FIELDS = {
  path = "string",
  query = "string",
  headers = "table",
  remote_addr = "string",
  caller = "string",
  caller_labels = "table",
  batch = "table",
  body = "table|string",
  model = "string",
  text = "string",
  stream = "boolean",
}

local created = 0

---@param fields perigee.testing.RequestFields
---@return string
local function body_of(fields)
  local given = fields.body
  if type(given) == "string" then
    return json.validate(given) or error("body is not valid JSON", 0)
  end
  local body = tables.copy(given or {})
  body.model = fields.model or body.model or "m"
  body.stream = fields.stream or body.stream
  if fields.text or not (body.messages or body.prompt or body.input or body.query) then
    body.messages = { { role = "user", content = fields.text or "Hello" } }
  end
  return json.encode(body)
end

-- Gives the state to a version, as if the request had come to it.
---@param s perigee.State
---@param version perigee.Version
function M.bind(s, version)
  setmetatable(s, version.state_class)
  s.chain = version.chain
end

---@param fields perigee.testing.RequestFields
---@param version perigee.Version
---@return perigee.State
function M.new(fields, version)
  arguments.check_fields("testing.request", fields, FIELDS)
  created = created + 1
  local path = fields.path or "/v1/chat/completions"
  local headers =
    { ["content-type"] = "application/json", ["x-request-id"] = "request-" .. created }
  local fake = fakes.new(headers, body_of(fields), system.monotonic())
  fake.remote_addr = fields.remote_addr or fake.remote_addr
  local s = { fake = fake, method = "POST", entry_path = path, path = path, query = fields.query }
  ---@cast s perigee.State
  M.bind(s, version)
  if fields.caller or fields.caller_labels then
    local labels = {}
    for name, value in pairs(fields.caller_labels or {}) do
      labels[name] = tostring(value) -- as from a key file
    end
    s.identity = caller.identity(fields.caller or "default", labels)
  end
  if fields.batch then
    local line = { batch_id = fields.batch.id, custom_id = json.encode(fields.batch.custom_id) }
    s.batch_line = line --[[@as perigee.BatchLine]]
  end
  s.dialect = dialects.for_path(path)
  for name, value in pairs(fields.headers or {}) do
    s.host.request.set_header(s, name, value)
  end
  local refusal = pipeline.admit(s)
  return refusal and error(refusal.message, 0) or s
end

-- What the client got.
---@param s perigee.State
---@return perigee.testing.Answer
function M.answer_of(s)
  local fake = rawget(s, "fake") --[[@as perigee.FakeExchange]]
  local body, events = table.concat(fake.pieces), {}
  for event in (s.sends_events and body or ""):gmatch("(.-)\n\n") do
    local data = event:gsub("^data: ", ""):gsub("\ndata: ", "\n")
    events[#events + 1] = json.decode(data) or data
  end
  return {
    status = fake.status,
    headers = fake.answer_headers,
    body = body,
    json = json.decode(body),
    events = events,
    backend = s.member and s.member.view or nil,
    calls = fake.calls,
  }
end

return M
