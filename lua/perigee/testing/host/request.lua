-- A stand-in for perigee.core.request.
local fakes = require("perigee.testing.host.fake")
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local request = { check = fakes.of }

function request.remote_addr(s)
  return fakes.of(s).remote_addr
end

function request.header(s, name)
  fakes.set_field({}, name, nil)
  return fakes.of(s).headers[name:lower()]
end

function request.set_header(s, name, value)
  fakes.set_field(fakes.of(s).headers, name, value)
end

function request.body_start(s, count)
  return request.body(s):sub(1, count)
end

function request.body(s)
  return fakes.of(s).body
end

function request.set_body(s, body)
  fakes.of(s).body = body
end

function request.index(s)
  local body = fakes.of(s).body
  local model = json.get(body, "model")
  if type(model) ~= "string" then
    return nil, "missing_model"
  end
  return model, json.get(body, "stream") == true
end

for _, name in ipairs({ "get", "get_raw", "get_start", "len" }) do
  request[name] = function(s, place, count)
    return json[name](fakes.of(s).body, place, count)
  end
end

for _, name in ipairs({ "set_raw", "insert_raw" }) do
  request[name] = function(s, place, raw)
    s.fake.body = json[name](fakes.of(s).body, place, raw)
  end
end

function request.mark(s)
  table.insert(s.fake.marks, { headers = tables.copy(s.fake.headers), body = s.fake.body })
end

function request.undo(s)
  local mark = table.remove(s.fake.marks)
  s.fake.headers, s.fake.body = mark.headers, mark.body
end

return request
