-- A router in front of a split fleet of strict engines: `require("support.split").start("nixl")`.
local Trip = require("support.split.trip")
local assert = require("luassert")
local busted = require("busted")
local e2e = require("support")
local engine = require("support.split.engine")
local engines = require("support.engines")
local http = require("support.http")
local strict_fleet = require("support.strict.fleet")
local traffic = require("support.traffic")
local transcript = require("support.strict.transcript")

local M = { chat = strict_fleet.chat, completion = strict_fleet.completion }

-- stylua: ignore
M.PROTOCOLS = { "nixl", "layerwise", "sglang", "trtllm", "disaggregated_prefill",
  "disaggregated_prefill_orchestrated" }
M.TWO_PAIRS = { "prefill", "prefill", "decode", "decode" }
-- For `chat` and `completion`, which stream unless they are given this.
M.WHOLE = { stream = false, stream_options = false }

function M.protocol(name)
  return require("support.split.protocols." .. name)
end

function M.image(name)
  return { type = "image_url", image_url = { url = "data:image/png;base64," .. name } }
end

local Fleet = {}
Fleet.__index = Fleet

-- Engines alone. They are in `engines`, and by role in `prefill`, `decode`, `encode` and `both`.
function M.engines(protocol, roles)
  local world = { trips = {}, caches = {}, waiting = {}, violations = {} }
  world.protocol = M.protocol(protocol or "nixl")
  local self = setmetatable({ world = world, engines = {}, open_trips = {}, sent = 0 }, Fleet)
  for i, role in ipairs(roles) do
    self.engines[i], self[role] = engine.new(world, role), self[role] or {}
    table.insert(self[role], self.engines[i])
  end
  world.has_encoder = self.encode ~= nil
  local apart = { trips = world.trips, violations = world.violations, protocol = world.protocol }
  self.reference = engine.new(apart, "both")
  return self
end

-- With no protocol, only encoding is split off. The options are the router's, and:
--   roles     one for each engine; a prefill and a decode unless given
--   backends  what else a configuration file says about each
--   scripts   files by name; `policy.lua` is selected
function M.start(protocol, options)
  options = options or {}
  local roles = options.roles or { "prefill", "decode" }
  local self = M.engines(protocol, roles)
  local args = { "--retry-floor=1000", "--slow-start=0", unpack(strict_fleet.ARGS) }
  local is_logic = self.world.protocol.is_routing_logic
  args[#args + 1] = protocol and not is_logic and "--disaggregation=" .. protocol or nil
  args[#args + 1] = protocol == "layerwise" and "--metaserver-port=0" or nil
  if options.backends then
    for i, entry in ipairs(options.backends) do
      entry.url, entry.role = self.engines[i].url, roles[i]
      self.engines[i].bootstrap_port = entry.bootstrap_port
    end
    local config = http.encode({ backends = options.backends })
    args[#args + 1] = "--config=" .. e2e.directory():write("config.json", config)
  else
    args[#args + 1] = "--static-roles=" .. table.concat(roles, ",")
  end
  for _, arg in ipairs(options.args or {}) do
    args[#args + 1] = arg
  end
  local scripts = options.scripts
  self.router = e2e.router({
    backends = not options.backends and self.engines or nil,
    scripts = scripts and e2e.directory(scripts),
    policy = is_logic and protocol
      or scripts and scripts["policy.lua"] and "policy"
      or options.policy,
    workers = options.workers or 1,
    admin = true,
    args = args,
    env = options.env,
  })
  return self
end

-- Sends a body, a table or a string, and returns its trip. `server` is the router unless given.
function Fleet:begin(body, plan, headers, server)
  local trip, all = Trip.new(plan), {}
  self.sent = self.sent + 1
  for name, value in pairs(headers or {}) do
    all[name] = value
  end
  all["x-trip"] = tostring(self.sent)
  self.world.trips[all["x-trip"]] = trip
  table.insert(self.open_trips, trip)
  body = http.encode(body)
  local path = body:find('"messages"', 1, true) and traffic.CHAT or "/v1/completions"
  trip.client = (server or self.router):begin("POST", path, body, all)
  return trip
end

-- The finished response, and the trip.
function Fleet:send(...)
  local trip = self:begin(...)
  return trip:response():finish(), trip
end

-- All that a client can tell from an answer, but its id and time.
local function said(response)
  assert.equal(200, response:finish().status, response.body)
  if response.events[1] then
    return transcript.of(response)
  end
  response.json.id, response.json.created = nil, nil
  return response.json
end

-- Checks that the trip ends in what one engine says to this body when it does all the work.
function Fleet:assert_unbroken(body, trip)
  local got = trip:response():finish()
  assert.same({}, self.world.violations)
  assert.same(said((self:send(body, nil, nil, self.reference))), said(got))
  return trip
end

function Fleet:serves(body, plan, headers)
  return self:assert_unbroken(body, self:begin(body, plan, headers))
end

-- Waits for the client to have had some of a stream's text.
function M.read_output(trip)
  repeat
    local choice = trip:response():next_event().json.choices[1]
  until (choice.text or choice.delta.content or "") ~= ""
end

-- Waits until an engine's row in /admin/backends has these values.
function Fleet:wait_load(backend, expected)
  e2e.eventually(function()
    local row, seen = engines.row(self.router, backend), {}
    for name in pairs(expected) do
      seen[name] = row[name]
    end
    assert.same(expected, seen)
  end)
end

-- Waits until no leg or callback is open and every count is 0. No engine may have seen a violation.
function Fleet:settle()
  local trips = self.open_trips
  self.open_trips = {}
  -- stylua: ignore
  traffic.wait_counts(self.router, { inflight = 0, in_prefill = 0, in_decode = 0, queued = 0,
    pending_tokens = 0, active_tokens = 0, detached_legs = 0, buffered_bytes = 0 })
  for _, trip in ipairs(trips) do
    for _, call in ipairs(trip.calls) do
      e2e.wait(("the %s leg and its callback to end"):format(call.role), function()
        return call.is_over and not call.is_calling_back
      end)
    end
  end
  assert.same({}, self:take_violations())
end

function Fleet:take_violations()
  local violations = self.world.violations
  local taken = { unpack(violations) }
  for i = #violations, 1, -1 do
    violations[i] = nil
  end
  return taken
end

-- For a `describe` block: one fleet for all its tests, which must settle after each.
function M.shared(protocol, options)
  local fleet = {}
  busted.lazy_setup(function()
    local started = M.start(protocol, options)
    setmetatable(fleet, { __index = started, __newindex = started })
  end)
  busted.after_each(function()
    fleet:settle()
  end)
  return fleet
end

return M
