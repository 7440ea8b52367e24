-- A stand-in for the C core's side of an exchange: no sockets, and legs that answer at once.
-- It keeps its record in `s.fake`, and follows lua/types/core/{request,exchange,leg,record}.lua.
local core_ledger = require("perigee.core.ledger")
local core_prompt = require("perigee.core.prompt")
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

---@class perigee.FakeExchange
---@field headers table<string, string> by lower-case name
---@field body string
---@field remote_addr? string
---@field marks { headers: table<string, string>, body: string }[]
---@field calls perigee.testing.Call[]
---@field legs perigee.FakeLeg[]
---@field status integer
---@field answer_headers table<string, string>
---@field pieces string[]
---@field max_copy_size? integer
---@field committed? boolean
---@field ended_at? number
---@field arrived_at number
---@field notes table<string, any>
---@field backend_notes table<string, table<string, any>>
---@field ledger? perigee.core.Ledger
---@field prompt? perigee.core.Prompt
---@field stale? boolean

---@param s table
---@return perigee.FakeExchange
local function fake_of(s)
  if s.fake.stale then
    error("this req is stale: it belongs to another request", 0)
  end
  return s.fake
end

---@param headers table<string, string>
---@param name any
---@param value any
local function set_field(headers, name, value)
  if type(name) ~= "string" or not name:find("^[%w!#$%%&'*+.^_`|~-]+$") then
    error(("%q is not a valid header name"):format(tostring(name)), 0)
  elseif value ~= nil and type(value) ~= "string" and type(value) ~= "number" then
    error(("the value of header %s must be a string, not %s"):format(name, type(value)), 0)
  elseif value and tostring(value):gsub("\t", " "):find("%c") then
    error(("the value of header %s has a line break or another control character"):format(name), 0)
  end
  headers[name:lower()] = value and tostring(value)
end

local request = { check = fake_of }

function request.remote_addr(s)
  return fake_of(s).remote_addr
end

function request.header(s, name)
  set_field({}, name, nil)
  return fake_of(s).headers[name:lower()]
end

function request.set_header(s, name, value)
  set_field(fake_of(s).headers, name, value)
end

function request.body_start(s, count)
  return request.body(s):sub(1, count)
end

function request.body(s)
  return fake_of(s).body
end

function request.set_body(s, body)
  fake_of(s).body = body
end

function request.index(s)
  local body = fake_of(s).body
  local model = json.get(body, "model")
  if type(model) ~= "string" then
    return nil, "missing_model"
  end
  return model, json.get(body, "stream") == true
end

for _, name in ipairs({ "get", "get_raw", "get_start", "len" }) do
  request[name] = function(s, place, count)
    return json[name](fake_of(s).body, place, count)
  end
end

for _, name in ipairs({ "set_raw", "insert_raw" }) do
  request[name] = function(s, place, raw)
    s.fake.body = json[name](fake_of(s).body, place, raw)
  end
end

function request.mark(s)
  table.insert(s.fake.marks, { headers = tables.copy(s.fake.headers), body = s.fake.body })
end

function request.undo(s)
  local mark = table.remove(s.fake.marks)
  s.fake.headers, s.fake.body = mark.headers, mark.body
end

local exchange = {}

-- Nothing changes by itself here, so only time can pass.
function exchange.wait(_, timeout)
  system.skip_time(timeout or error("the request would wait for ever", 0))
end

function exchange.set_head(s, status, headers)
  local fields = {}
  for name, value in pairs(headers or {}) do
    set_field(fields, name, value)
  end
  if not s.fake.committed then
    s.fake.status, s.fake.answer_headers = status, fields
  end
end

function exchange.drop_head(s)
  exchange.set_head(s, 0)
end

function exchange.write(s, bytes, last)
  local fake = s.fake
  if not fake.ended_at then
    fake.committed, fake.pieces[#fake.pieces + 1] = true, bytes
    fake.ended_at = last and system.monotonic() or nil
  end
  return false
end

function exchange.keep_copy(s, max_size)
  s.fake.max_copy_size = math.max(s.fake.max_copy_size or 0, max_size)
end

function exchange.copy(s)
  local body = table.concat(s.fake.pieces)
  return #body <= s.fake.max_copy_size and body or nil
end

function exchange.congested()
  return false
end

function exchange.cut(s)
  exchange.write(s, "", true)
end

function exchange.progress(s)
  return s.fake.committed == true, s.fake.ended_at ~= nil, s.fake.status
end

function exchange.times(s)
  return s.fake.arrived_at, s.fake.ended_at or system.monotonic()
end

function exchange.queue()
  return true
end

function exchange.ask_for_turn()
  return true
end

function exchange.is_out_of_turn()
  return false
end

function exchange.unqueue() end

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
    set_field(record.headers, name, value)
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
  local fake, view = fake_of(s), handle.view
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
  set_field(s.fake.legs[id].headers, name, value)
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

local records = {}

function records.note(s, key, value, url)
  local fake = fake_of(s)
  if url then
    fake.backend_notes[url] = fake.backend_notes[url] or {}
  end
  local notes = url and fake.backend_notes[url] or fake.notes
  notes[key] = value
end

function records.notes(s)
  return s.fake.notes, s.fake.backend_notes
end

function records.conclude(_, _, outcome)
  return outcome or "ok"
end

-- The real one, which needs no exchange.
local ledger = {}
for _, name in ipairs({ "expect", "pass", "close", "sent", "read", "ids", "give_up" }) do
  ledger[name] = function(s, ...)
    s.fake.ledger = s.fake.ledger or core_ledger.new()
    return core_ledger[name](s.fake.ledger, ...)
  end
end

local prompt = {}

function prompt.read(s, layout, meter)
  local fake = fake_of(s)
  fake.prompt = fake.prompt or core_prompt.new()
  return core_prompt.read(fake.prompt, layout, meter, fake.body)
end

function prompt.match(s, ...)
  core_prompt.match(fake_of(s).prompt, ...)
end

function prompt.blocks(s)
  return core_prompt.blocks(fake_of(s).prompt)
end

---@type perigee.Host
return {
  prompt = prompt,
  ledger = ledger,
  request = request,
  exchange = exchange,
  leg = leg,
  record = records,
  now = system.monotonic,
} --[[@as any]]
