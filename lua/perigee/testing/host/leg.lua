-- A stand-in for perigee.core.leg, whose legs answer at once.
local core_ledger = require("perigee.core.ledger")
local exchange = require("perigee.testing.host.exchange")
local fakes = require("perigee.testing.host.fake")
local json = require("perigee.core.json")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")

---@class perigee.FakeLeg
---@field status? integer
---@field headers table<string, string>
---@field events? string[] the data of each
---@field taken integer
---@field body string
---@field reason? string

local leg = {}

---@param reply perigee.testing.Reply
---@return perigee.FakeLeg
local function new_leg(reply)
  local function encode(value)
    return type(value) == "string" and value or json.encode(value)
  end
  local record = { headers = {}, taken = 0, body = encode(reply.body or ""), reason = reply.breaks }
  if reply.breaks ~= "unreachable" then
    record.status = reply.status or 200
  end
  record.headers["content-type"] = reply.events and "text/event-stream" or "application/json"
  for name, value in pairs(reply.headers or {}) do
    fakes.set_field(record.headers, name, value)
  end
  if reply.events then
    record.events = {}
    for i, event in ipairs(reply.events) do
      record.events[i] = encode(event)
    end
    record.events[#record.events + 1] = not reply.breaks and "[DONE]" or nil
  end
  return record
end

function leg.start(s, handle, capacity, target, _, detached, _, _, _, added)
  local fake, view = fakes.of(s), handle.view
  local body = added and fake.body:match("^(.*)}") .. added .. "}" or fake.body
  if capacity and view.inflight >= capacity then
    return nil, "full"
  end
  local call = {
    backend = view,
    path = target,
    headers = tables.copy(fake.headers),
    body = body,
    json = json.decode(body),
    detached = detached == true,
  }
  table.insert(fake.calls, call)
  table.insert(fake.legs, new_leg(handle.reply(call)))
  return detached and 0 or #fake.legs
end

function leg.poll(s, id)
  local record = s.fake.legs[id]
  return true, record.status, record.reason ~= nil, record.events ~= nil
end

function leg.forward()
  return false
end

function leg.failure(s, id)
  return s.fake.legs[id].reason, s.fake.legs[id].reason
end

function leg.header(s, id, name)
  return s.fake.legs[id].headers[name:lower()]
end

function leg.set_header(s, id, name, value)
  fakes.set_field(s.fake.legs[id].headers, name, value)
end

function leg.use_head(s, id, status)
  exchange.set_head(s, status, s.fake.legs[id].headers)
end

function leg.next_event(s, id)
  local record = s.fake.legs[id]
  local data = record.events[record.taken + 1]
  if data then
    record.taken = record.taken + 1
    return "data: " .. data .. "\n\n", data
  end
end

function leg.body(s, id)
  local record = s.fake.legs[id]
  local events = record.events and { unpack(record.events, record.taken + 1) } or {}
  return events[1] and "data: " .. table.concat(events, "\n\ndata: ") .. "\n\n" or record.body
end

function leg.set_body(s, id, body)
  s.fake.legs[id].body, s.fake.legs[id].events = body, s.fake.legs[id].events and {}
end

function leg.relay(s, id)
  local record, body = s.fake.legs[id], leg.body(s, id)
  local has_stopped
  if record.events and record.status == 200 and s.has_ledger then
    body, has_stopped = core_ledger.pass(s.fake.ledger, id, body)
  end
  if not record.reason or (record.events and body ~= "") then
    exchange.write(s, body, not record.reason and not has_stopped)
  end
end

function leg.recast() end

function leg.collect() end

function leg.hold_to_move()
  return false
end

function leg.cancel(s, id)
  s.fake.legs[id].reason = s.fake.legs[id].reason or "cancelled"
end

function leg.summary(s, id)
  local record, now = s.fake.legs[id], system.monotonic()
  local summary = { output_events = 0, output_bytes = 0, started_at = now, has_error = false }
  for _, text in ipairs(record.events or { record.body }) do
    local function read(kind, ...)
      local value = json.validate(text) and json.get(text, { ... })
      return type(value) == kind and value or nil
    end
    local output = read("string", "choices", 1, "delta", "content")
      or read("string", "choices", 1, "message", "content")
      or read("string", "choices", 1, "text")
    if output and output ~= "" then
      summary.output_events, summary.first_output_at = summary.output_events + 1, now
      summary.output_bytes = summary.output_bytes + #output
    end
    summary.finish_reason = read("string", "choices", 1, "finish_reason") or summary.finish_reason
    summary.prompt_tokens = read("number", "usage", "prompt_tokens") or summary.prompt_tokens
    summary.completion_tokens = read("number", "usage", "completion_tokens")
      or summary.completion_tokens
    summary.has_error = summary.has_error or read("table", "error") ~= nil
  end
  return summary
end

return leg
