-- A stand-in for the C core's side of an exchange: no sockets, and legs that answer at once.
-- It keeps its record in `s.fake`, and follows lua/types/core/{request,exchange,leg,record}.lua.
local core_ledger = require("perigee.core.ledger")
local core_prompt = require("perigee.core.prompt")
local exchange = require("perigee.testing.host.exchange")
local fakes = require("perigee.testing.host.fake")
local leg = require("perigee.testing.host.leg")
local request = require("perigee.testing.host.request")
local system = require("perigee.core.system")

local records = {}

function records.note(s, key, value, url)
  local fake = fakes.of(s)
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
  local fake = fakes.of(s)
  fake.prompt = fake.prompt or core_prompt.new()
  return core_prompt.read_text(fake.prompt, layout, meter, fake.body)
end

function prompt.match(s, ...)
  return core_prompt.match(fakes.of(s).prompt, ...)
end

function prompt.blocks(s)
  return core_prompt.blocks(fakes.of(s).prompt)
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
