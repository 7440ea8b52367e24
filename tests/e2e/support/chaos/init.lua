-- A chaos run against one router: see docs/reliability.md. It is a series of rounds, each with a
-- new fleet, a storm, and a quiet point. Whatever is wrong raises at once.
local Dice = require("support.chaos.dice")
local Fleet = require("support.chaos.fleet")
local Response = require("support.response")
local Tally = require("support.chaos.tally")
local clients = require("support.chaos.clients")
local e2e = require("support")
local garbage = require("support.chaos.garbage")
local health = require("support.health")
local http = require("support.http")
local loop = require("support.loop")
local questions = require("support.chaos.questions")
local quiet = require("support.chaos.quiet")
local samples = require("support.samples")
local scope = require("support.scope")
local scripts = require("support.chaos.scripts")
local upsets = require("support.chaos.upsets")

local Run = {}
Run.__index = Run

local CLIENTS_PER_SECOND, MAX_CLIENTS = 60, 64
local LEAST_ROUNDS, LONGEST_STORM, MAX_EXTRA_ROUNDS = 3, 20, 10
-- Seconds after which a request hangs, or a count is stuck.
local PATIENCE = 60

-- No timeout here ends a request that the router has merely forgotten, which would hide a hang.
local ARGS = {
  "--queue-timeout=1h",
  "--stream-timeout=1",
  "--send-timeout=1",
  "--head-timeout=1",
  "--keepalive-timeout=1",
  "--body-timeout=1",
  "--health-check-interval=0.5",
  "--health-check-timeout=0.4",
  "--slow-start=1",
  "--engine-stats-interval=0.5",
  "--script-timeout-ms=100",
  "--max-event-size=" .. garbage.MAX_EVENT_SIZE,
  "--prefix-index-size=1MiB",
  "--access-log",
  "--log-stats-aggregate",
}

-- The router's own word that the faults reached it: a counter, and labels.
local SIGNS = {
  ["router: retried"] = { "perigee_retries_total" },
  ["router: resumed"] = { "perigee_resumes_total" },
  ["router: resumed a stalled stream"] = { "perigee_resumes_total", { reason = "stall" } },
  ["router: moved a stream"] = { "perigee_resumes_total", { reason = "evacuate" } },
  ["router: reloaded"] = { "perigee_reloads_total", { result = "ok" } },
  ["router: refused a reload"] = { "perigee_reloads_total", { result = "failed" } },
  ["router: rolled back"] = { "perigee_reloads_total", { result = "rolled_back" } },
  ["router: refused a dynamic file"] = { "perigee_config_reloads_total", { result = "failed" } },
}

local function all_faults()
  local names = { "router: dropped a client that never reads", "router: ejected", "router: queued" }
  local function add(prefix, map)
    for name in pairs(map) do
      names[#names + 1] = prefix .. name
    end
  end
  add("", SIGNS)
  add("client: ", clients.KINDS)
  for lane, kinds in pairs(upsets) do
    add(lane .. ": ", kinds)
  end
  for _, name in ipairs(questions.FAULTS) do
    names[#names + 1] = name
  end
  return names
end

local function client_deck(dice)
  local cards = {}
  for _, kind in ipairs(Dice.names(clients.SHARES)) do
    for _ = 1, clients.SHARES[kind] do
      cards[#cards + 1] = kind
    end
  end
  return dice:deck(cards)
end

local function answer_and_close(call)
  call:reply(200, "", { Connection = "close" })
end

-- The run's own calls are made again if a stall of the machine has run them into a timeout.
local function insist(server)
  function server:request(method, path, body, headers)
    return e2e.wait("an answer to " .. path, function()
      local connection = self:connect():begin(method, path, body, headers)
      local response = Response.read(connection)
      local is_answered = response and response:drain().complete and response.status ~= 408
      connection:close()
      return is_answered and response
    end)
  end
end

local function lengthen_waits()
  local usual = loop.TIMEOUT
  loop.TIMEOUT = PATIENCE
  scope.own({
    close = function()
      loop.TIMEOUT = usual
    end,
  })
end

-- `options` has `seed`, and may have `scripts` (more files, by name), `args` and `log`, a function
-- that is given a line for each round.
function Run.start(options)
  lengthen_waits()
  local self = setmetatable({ serial = 0, stamp = 0, points = {} }, Run)
  self.patience = { hang = PATIENCE, counts = PATIENCE, descriptors = PATIENCE }
  self.log, self.dice = options.log or function() end, Dice.new(options.seed)
  self.tally, self.open = Tally.new(all_faults()), {}
  self.deal_client, self.lanes = client_deck(self.dice:fork()), {}
  for i, name in ipairs(Dice.names(upsets)) do
    self.lanes[i] = { name = name, deal = self.dice:fork():deck(Dice.names(upsets[name])) }
  end
  self.witnesses = Fleet.witnesses()
  self.scripts = e2e.directory(options.scripts)
  self.scripts:write("steady.lua", scripts.STEADY)
  self.scripts:write("changing.lua", scripts.good(self.stamp, scripts.HABITS[1]))
  -- Its probes go on between rounds, and make libcurl close its connections to dead engines.
  self.anchor = e2e.mock({ on_probe = answer_and_close })
  self.config = e2e.directory({ ["dynamic.json"] = '{"service_discovery":"none"}' })
  local args = { "--dynamic-config-json", self.config:file("dynamic.json"), unpack(ARGS) }
  for _, arg in ipairs(options.args or {}) do
    args[#args + 1] = arg
  end
  self.router = e2e.router({ scripts = self.scripts, workers = 3, admin = true, args = args })
  insist(self.router)
  insist(self.router.admin)
  self:configure()
  e2e.wait("a probe", function()
    return self.anchor.probes[1]
  end)
  self.descriptors = quiet.fewest_descriptors(self.router)
  return self
end

-- Writes the dynamic file, and waits until the router has its fleet.
function Run:configure()
  local entries = self.fleet and self.fleet:entries() or {}
  table.insert(entries, { url = self.anchor.url, models = { "anchor" } })
  self.config:save("dynamic.json", http.encode({ backends = entries, shadow_policy = self.shadow }))
  e2e.eventually(function()
    local listed = 0
    for _, backend in ipairs(self.router.admin:get("/admin/backends").json.backends) do
      listed = listed + (backend.source == "static" and 1 or 0)
    end
    assert(listed == #entries, "the dynamic file was not applied")
  end)
end

function Run:add_spare()
  self.router.admin:post("/admin/backends", Fleet.entry(self.fleet.spare))
end

function Run:remove_spare()
  self.router.admin:request("DELETE", "/admin/backends?url=" .. self.fleet.spare.url)
end

-- Runs `fn(run, dice)` beside the others, and counts it once it has ended.
function Run:begin(name, fn, dice)
  local key = {}
  self.open[key] = name
  return e2e.spawn(function()
    fn(self, dice)
    self.open[key] = nil
    self.tally:add(name)
  end)
end

function Run:open_names()
  local names = {}
  for _, name in pairs(self.open) do
    names[#names + 1] = name
  end
  return names
end

function Run:wait_for_all()
  local has_ended = loop.poll(function()
    loop.raise_task_failure()
    return not next(self.open)
  end, self.patience.hang)
  assert(has_ended, "these hang: " .. table.concat(self:open_names(), "; "))
end

function Run:storm(seconds)
  local dice, deadline = self.dice:fork(), e2e.now() + seconds
  for _, lane in ipairs(self.lanes) do
    local lane_dice = dice:fork()
    e2e.spawn(function()
      e2e.sleep(lane_dice:between(0.1, 0.5))
      while e2e.now() < deadline do
        local kind = lane.deal()
        self
          :begin(lane.name .. ": " .. kind, upsets[lane.name][kind], lane_dice:fork())
          :join(math.huge)
        e2e.sleep(lane_dice:between(0, 0.3))
      end
    end)
  end
  local due = e2e.now()
  while e2e.now() < deadline do
    if due <= e2e.now() and #self:open_names() < MAX_CLIENTS then
      local kind = self.deal_client()
      self:begin("client: " .. kind, clients.KINDS[kind], dice:fork())
      due = math.max(due + 1 / CLIENTS_PER_SECOND, e2e.now() - 0.5)
    else
      e2e.sleep(math.max(due - e2e.now(), 0.001))
    end
  end
end

local function check_recovery(self)
  local dice = self.dice:fork()
  for _, model in ipairs({ "simulated", unpack(Fleet.STRICT_KINDS) }) do
    local deadline = e2e.now() + PATIENCE
    while clients.ask(self, questions.plain(self, dice, model)) ~= "right" do
      assert(e2e.now() < deadline, "the router has not recovered for the model " .. model)
      e2e.sleep(0.1)
    end
  end
end

local function read_signs(self)
  local page = samples.scrape(self.router)
  for name, sign in pairs(SIGNS) do
    self.tally.counts[name] = page:sum(unpack(sign))
  end
  self.tally:add("router: queued", select(2, self.router.stderr:gsub(" queued=[%d.]*[1-9]", "")))
  -- These series leave with their backends.
  self.tally:add("router: ejected", page:sum("perigee_backend_ejections_total") or 0)
end

local function settle(self)
  self:wait_for_all()
  -- A backend's load shows only while it is in the fleet.
  self:add_spare()
  for _, member in ipairs(self.fleet.simulated) do
    health.ask(self.router, "restore", member)
  end
  quiet.check_counts(self)
  for _, finish in ipairs(self.after_quiet) do
    finish()
  end
  check_recovery(self)
  quiet.check_scripts(self.router)
  read_signs(self)
  self:remove_spare()
end

local function open_fleet(self)
  self.fleet, self.after_quiet = Fleet.start(#self.points + 1), {}
  self:configure()
end

-- Calls `storm` with a new fleet, checks the quiet point, and ends the fleet.
function Run:round(storm)
  scope.within(function()
    open_fleet(self)
    storm()
    settle(self)
  end)
  self.fleet = nil
  self:configure()
  local descriptors = quiet.check_descriptors(self)
  self.router:forget_log()
  self.anchor.probes = {}
  for _, witness in pairs(self.witnesses) do
    witness.calls, witness.connections = {}, {}
  end
  local point = quiet.measure(self.router)
  point.descriptors, point.answers = descriptors, self.tally.judged
  table.insert(self.points, point)
  local line =
    "round %d: %d answers, %d descriptors, %.1f MiB resident, %.1f MiB of Lua, %.1f s of CPU"
  local resident, lua = point.resident / 2 ^ 20, point.lua / 2 ^ 20
  self.log(
    line:format(#self.points, self.tally.judged, point.descriptors, resident, lua, point.cpu)
  )
end

-- Stops the router under open streams, which must be told.
function Run:stop()
  open_fleet(self)
  clients.crowd(self, self.dice:fork(), 8, function()
    self.router:close()
  end)
end

-- The whole run. It goes on past its time while some fault has yet to happen.
function Run:play(seconds)
  local deadline = e2e.now() + seconds
  local function round()
    self:round(function()
      self:storm(math.min(seconds / (LEAST_ROUNDS + 1), LONGEST_STORM))
    end)
  end
  while e2e.now() < deadline or #self.points < LEAST_ROUNDS do
    round()
  end
  for _ = 1, MAX_EXTRA_ROUNDS do
    if self.tally:missing()[1] then
      round()
    end
  end
  self:stop()
  self.log(self.tally:report())
  self.tally:check()
  quiet.check_memory(self.points)
end

return Run
