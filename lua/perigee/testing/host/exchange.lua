-- A stand-in for perigee.core.exchange.
local fakes = require("perigee.testing.host.fake")
local system = require("perigee.core.system")

local exchange = {}

-- Nothing changes by itself here, so only time can pass.
function exchange.wait(_, timeout)
  system.skip_time(timeout or error("the request would wait for ever", 0))
end

function exchange.set_head(s, status, headers)
  local fields = {}
  for name, value in pairs(headers or {}) do
    fakes.set_field(fields, name, value)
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

return exchange
