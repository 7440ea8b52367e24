-- Replays one trace through one set of scripts, onto one fleet. A process can do this once, since
-- the clock, the queue and the prefix index are the process's own.
local agenda = require("perigee.simulation.agenda")
local backends = require("perigee.simulation.backend")
local bodies = require("perigee.simulation.bodies")
local core = require("perigee.core.simulation")
local core_health = require("perigee.core.health")
local fakes = require("perigee.testing.host.fake")
local fleet = require("perigee.fleet")
local host = require("perigee.simulation.host")
local loader = require("perigee.scripts.loader")
local observers = require("perigee.testing.observers")
local outcomes = require("perigee.simulation.outcome")
local pipeline = require("perigee.request.pipeline")
local server = require("perigee.core.server")
local services = require("perigee.testing.services")
local shared = require("perigee.core.shared")
local state = require("perigee.exchange.state")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = { SESSION_HEADER = "x-session-id" }

local MIB = 2 ^ 20
-- The simulation shares the scripts' memory, so their cap only stops one that runs away.
local OWN_MEMORY = 2048 * MIB
-- Each collection walks the whole trace, so they are made rare.
local GC_PAUSE = 400
-- What `perigee.now()` starts from: 2026-01-01.
local EPOCH = 1767225600

---@class perigee.simulation.Row
---@field at number seconds from the trace's start
---@field input integer prompt tokens
---@field output integer
---@field ids integer[] one for each block, even a partial one, and perhaps more; each below 2^31
---@field system_blocks? integer how many of them are the system prompt
---@field session? string
---@field stream? boolean true unless false

---@class perigee.simulation.Trace
---@field rows perigee.simulation.Row[] by time
---@field block_tokens integer
---@field notes? string[] what reading it has changed

---@class perigee.simulation.Failure
---@field engine integer
---@field at number seconds of the replay
---@field lasts? number for good, if nil

---@class perigee.simulation.Setup
---@field trace perigee.simulation.Trace
---@field speed number how many times faster than recorded
---@field engines perigee.simulation.EngineSpec[] all with the same `block_size`
---@field failures? perigee.simulation.Failure[]
---@field files table<string, string> the script directory
---@field settings perigee.Settings the policy is `routing_logic`
---@field seed integer
---@field on_progress? fun(done: integer, total: integer)

---@class perigee.simulation.Run
---@field setup perigee.simulation.Setup
---@field version perigee.Version
---@field backends perigee.simulation.Backend[]
---@field by_meter table<perigee.core.Meter, perigee.simulation.Backend>
---@field open table<integer, perigee.simulation.Visit> by number
---@field outcome perigee.simulation.Tally
local Run = {}
Run.__index = Run

---@param tally perigee.simulation.Tally
---@return perigee.Services
local function new_services(tally)
  local own = services.new({}, nil, function()
    return nil, "there are no subrequests in a simulation"
  end)
  own.host, own.sleep = host, agenda.sleep
  function own.now()
    return EPOCH + agenda.now - agenda.START
  end
  function own.log(_, message, fields)
    tally:add_log(message .. system.fields_as_text(fields))
  end
  return own
end

-- An engine's block is shared if the trace's block in which it ends is.
---@param row perigee.simulation.Row
---@param block_tokens integer
---@param block_size integer the engines'
---@return number[]
local function engine_hashes(row, block_tokens, block_size)
  local hashes = {}
  for i = 1, math.floor(row.input / block_size) do
    local last = i * block_size - 1
    hashes[i] = row.ids[math.floor(last / block_tokens) + 1] * block_tokens + last % block_tokens
  end
  return hashes
end

---@param row perigee.simulation.Row
---@param number integer
---@return perigee.State
function Run:new_state(row, number)
  local block_tokens = self.setup.trace.block_tokens
  local visit = {
    number = number,
    row = row,
    hashes = engine_hashes(row, block_tokens, self.backends[1].engine.config.block_size),
    body = bodies.of(row, block_tokens),
    outline = bodies.outline(row),
    backends = self.by_meter,
    generated = 0,
  }
  local headers = {
    ["content-type"] = "application/json",
    ["x-request-id"] = tostring(number),
    [(self.setup.settings.session_key or M.SESSION_HEADER):lower()] = row.session,
  }
  local fake = fakes.new(headers, visit.body, agenda.now)
  local path = "/v1/chat/completions"
  local s = { fake = fake, visit = visit, method = "POST", entry_path = path, path = path }
  s.chain = self.version.chain
  return setmetatable(s, self.version.state_class) --[[@as perigee.State]]
end

---@param number integer
function Run:arrive(number)
  local rows = self.setup.trace.rows
  local s = self:new_state(rows[number], number) --[[@as table]]
  self.open[number] = s.visit
  s.visit.task = agenda.spawn(function()
    state.enter(s)
    pipeline.serve(s)
    host.exchange.unqueue(s)
    for id, leg in ipairs(s.fake.legs) do
      if not leg.is_detached then
        host.leg.cancel(s, id)
      end
    end
    s.fake.stale, self.open[number] = true, nil
    state.enter(nil)
    self.outcome:add(s)
  end)
  self:book_arrival(number + 1)
end

---@param number integer
function Run:book_arrival(number)
  local row = self.setup.trace.rows[number]
  if row then
    agenda.book(agenda.START + row.at / self.setup.speed, function()
      for _, backend in ipairs(self.backends) do
        backend:update_age()
      end
      self:arrive(number)
    end)
  end
end

---@param interval number
---@param first_delay number
---@param call fun()
local function keep_calling(interval, first_delay, call)
  agenda.spawn(function()
    agenda.sleep(first_delay)
    while true do
      local due = agenda.now + interval
      call()
      agenda.sleep(due - agenda.now)
    end
  end)
end

---@param kind perigee.BackendEventKind
---@param backend perigee.simulation.Backend
---@param is_initial? boolean
function Run:announce(kind, backend, is_initial)
  for _, script in ipairs(self.version:ordered()) do
    if script.handlers.on_backend then
      agenda.spawn(function()
        local event = observers.event(kind, backend.member.view, is_initial)
        self.version:notify(script, "on_backend", event)
      end)
    end
  end
end

-- What the control thread does.
function Run:start_chores()
  local settings, version = self.setup.settings, self.version
  for i, backend in ipairs(self.backends) do
    local interval = settings.engine_stats_interval
    keep_calling(interval, interval * i / #self.backends, function()
      backend:scrape()
    end)
    function backend.on_event(kind)
      self:announce(kind, backend)
    end
    self:announce("came", backend, true)
  end
  for _, script in ipairs(version:ordered()) do
    if script.handlers.on_tick then
      keep_calling(script.tick_interval, 0, function()
        version:notify(script, "on_tick")
      end)
    end
    if script.handlers.on_stats then
      local interval = settings.log_stats_interval
      keep_calling(interval, interval, function()
        version:notify(script, "on_stats", observers.snapshot(fleet.backends(), interval))
      end)
    end
  end
end

function Run:book_failures()
  for _, failure in ipairs(self.setup.failures or {}) do
    local engine = self.backends[failure.engine].engine
    agenda.book(agenda.START + failure.at, engine.die, engine)
    if failure.lasts then
      agenda.book(agenda.START + failure.at + failure.lasts, function()
        return engine.scheduler or engine:start()
      end)
    end
  end
end

---@param setup perigee.simulation.Setup
local function configure(setup)
  local settings = setup.settings
  core.set_time(agenda.now)
  math.randomseed(setup.seed)
  collectgarbage("setpause", GC_PAUSE)
  server.configure(settings)
  shared.configure(settings.shared_memory_mb * MIB)
  core_health.configure(settings.eject_after, settings.slow_start)
  local memory = settings.script_memory_mb * MIB + collectgarbage("count") * 8192 + OWN_MEMORY
  task.limit_scripts(settings.script_timeout_ms, memory)
end

---@param setup perigee.simulation.Setup
---@return perigee.simulation.Outcome? outcome
---@return string? problem with the scripts
function M.run(setup)
  configure(setup)
  local run = setmetatable({ setup = setup, backends = {}, by_meter = {}, open = {} }, Run)
  local members, total = {}, #setup.trace.rows
  for i, spec in ipairs(setup.engines) do
    run.backends[i] = backends.new(i, spec, setup.settings)
    members[i] = run.backends[i].member
    run.by_meter[members[i].meter] = run.backends[i]
  end
  fleet.current = fleet.new(members, { [bodies.MODEL] = 0 })
  run.outcome = outcomes.new(total, setup.on_progress)

  local version, problem = loader.load(setup.files, setup.settings, new_services(run.outcome), 1)
  if not version then
    return nil, problem
  end
  version:commit()
  function version.on_problem(message)
    run.outcome:add_script_error(message)
  end
  run.version = version
  run:start_chores()
  run:book_failures()
  run:book_arrival(1)
  while run.outcome.count < total and agenda.advance() do
    for number in core.next_turn do
      agenda.wake(run.open[number].task)
    end
  end
  return run.outcome:conclude(run.backends)
end

return M
