-- A worker thread: serves requests, and does what the control thread says.
local batch = require("perigee.batch")
local batch_obstacles = require("perigee.batch.obstacles")
local batch_runner = require("perigee.batch.runner")
local lifecycle = require("perigee.threads.lifecycle")
local members = require("perigee.fleet.member")
local messages = require("perigee.threads.messages")
local metaserver = require("perigee.split.metaserver")
local node = require("perigee.node")
local questions = require("perigee.threads.questions")
local server = require("perigee.core.server")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")

local M = {}

local DRAIN_POLL_SECONDS = 0.005

---@type perigee.Version?
local prepared
---@type integer?
local metaserver_tag

-- While the dynamic configuration changes, a new fleet waits for the rest of the change.
---@type { fleet?: perigee.FleetDescription }?
local held

-- The control thread waits for an answer to each of these. It is a problem, or nil.
---@type table<string, fun(message: table): string?>
local COMMANDS = {}

function COMMANDS.setup(message)
  node.setup(message.settings)
  batch.join(message.settings)
  node.install(message.fleet)
end

function COMMANDS.prepare(message)
  local problem
  prepared, problem = node.prepare(message.files, message.number, message.settings)
  return problem
end

function COMMANDS.discard()
  prepared = nil
end

function COMMANDS.hold_fleet()
  held = {}
end

function COMMANDS.release_fleet()
  if held and held.fleet then
    node.install(held.fleet)
  end
  held = nil
end

function COMMANDS.commit(message)
  local version = assert(prepared)
  local number = version.number
  prepared = nil
  version.trials_left = message.trials
  function version.report_trial(event)
    messages.send(messages.CONTROL, { kind = "trial", number = number, event = event })
  end
  COMMANDS.release_fleet(message)
  node.commit(version)
end

function COMMANDS.accept(message)
  node.accept(message.fd)
  metaserver_tag = message.metaserver_fd and node.accept(message.metaserver_fd, metaserver.serve)
  batch_runner.start(node.live.settings, function()
    return node.live
  end)
end

-- These get no answer.
---@type table<string, fun(message: table)>
local NOTICES = tables.copy(metaserver.NOTICES)

function NOTICES.fleet(message)
  if held then
    held.fleet = message.fleet
  else
    node.install(message.fleet)
  end
end

function NOTICES.evacuate(message)
  server.evacuate(members.open(message.backend), message.is_hung)
end

NOTICES.batch_obstacle = batch_obstacles.on_notice
NOTICES.batches_changed = batch_runner.on_changed
NOTICES.answer = questions.on_answer

function NOTICES.fail_health()
  lifecycle.is_stopping = true
end

function NOTICES.drain()
  server.drain(metaserver_tag)
  task.spawn(function()
    while server.is_busy() or batch_runner.is_busy() do
      task.sleep(DRAIN_POLL_SECONDS)
    end
    messages.send(messages.CONTROL, { kind = "idle" })
  end)
end

function NOTICES.give_up(message)
  local count = server.give_up()
  if count > 0 then
    local text = "worker %d ends its open requests (%d) with an error, after %s"
    system.log("warning", text:format(thread.index, count, message.why))
  end
end

---@return integer status
function M.main()
  while true do
    local message = messages.receive()
    if message.kind == "stop" then
      return 0
    elseif NOTICES[message.kind] then
      NOTICES[message.kind](message)
    else
      messages.send(messages.CONTROL, { kind = "done", problem = COMMANDS[message.kind](message) })
    end
  end
end

return M
