-- `perigee [serve]`: the control thread's life, from the options to the stop.
local access = require("perigee.access")
local admin = require("perigee.control.admin")
local batch = require("perigee.batch")
local discovery = require("perigee.discovery")
local dynamic_config = require("perigee.control.dynamic_config")
local events = require("perigee.discovery.events")
local export = require("perigee.export")
local kubernetes = require("perigee.kubernetes")
local listen = require("perigee.util.listen")
local messages = require("perigee.threads.messages")
local metaserver = require("perigee.split.metaserver")
local model_checks = require("perigee.health.model_checks")
local monitoring = require("perigee.health")
local node = require("perigee.node")
local options = require("perigee.options")
local own_metrics = require("perigee.metrics.own")
local perf_keeper = require("perigee.perf")
local precise = require("perigee.precise")
local questions = require("perigee.threads.questions")
local recording = require("perigee.export.recording")
local releases = require("perigee.control.releases")
local reload = require("perigee.control.reload")
local replicas = require("perigee.replicas")
local roles = require("perigee.split.roles")
local scraping = require("perigee.scraping")
local script_sources = require("perigee.control.script_sources")
local server = require("perigee.core.server")
local shared = require("perigee.core.shared")
local shutdown = require("perigee.control.shutdown")
local sleep = require("perigee.health.sleep")
local split_options = require("perigee.options.split")
local stage_metrics = require("perigee.split.metrics")
local stats_logger = require("perigee.stats.logger")
local store = require("perigee.store")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")
local timelines = require("perigee.timelines")
local workers = require("perigee.threads.workers")

local M = {}

---@param settings perigee.Settings
---@return string? problem
local function configure(settings)
  server.configure(settings)
  shared.configure(settings.shared_memory_mb * 2 ^ 20)
  store.configure(settings)
  timelines.configure(settings)
  own_metrics.export_process()
  stage_metrics.start(settings)
  node.setup(settings)
  return discovery.configure(settings)
end

-- Before the workers get the settings, which then have the URL that engines call.
---@param settings perigee.Settings
---@return integer[]? sockets
---@return string? problem
local function open_metaserver(settings)
  if not split_options.has_metaserver(settings) then
    return {}
  end
  local sockets, url =
    listen.open(settings.metaserver_host, settings.metaserver_port, settings.workers)
  if not sockets then
    return nil, "--metaserver-port: " .. url
  end
  settings.metaserver_url = settings.metaserver_url or url
  system.log("info", "metaserver for decode engines on " .. url)
  return sockets
end

---@param settings perigee.Settings
---@param metaserver_sockets integer[]
---@return string? problem
local function open_ports(settings, metaserver_sockets)
  local sockets, url = listen.open(settings.host, settings.port, settings.workers)
  if not sockets then
    return url
  end
  if settings.admin_port then
    local admin_sockets, admin_url = listen.open(settings.admin_host, settings.admin_port, 1)
    if not admin_sockets then
      return admin_url
    end
    admin.start(admin_sockets[1], admin_url, settings)
  end
  workers.ask(function(index)
    return { kind = "accept", fd = sockets[index], metaserver_fd = metaserver_sockets[index] }
  end)
  url = settings.tls_cert_file and url:gsub("^http", "https") or url
  local plural = settings.workers == 1 and "" or "s"
  system.log("info", ("listening on %s with %d worker%s"):format(url, settings.workers, plural))
end

---@param settings perigee.Settings
---@return string? problem
local function start(settings)
  local files, fingerprint = reload.read(settings.script_dir)
  if not files then
    return "--script-dir: " .. fingerprint
  end
  local metaserver_sockets, problem = open_metaserver(settings)
  problem = problem or configure(settings) or access.start(settings) or recording.start(settings)
  problem = problem or batch.start(settings) or replicas.start(settings)
  if problem or not metaserver_sockets then
    return problem
  end
  export.start(settings)
  discovery.watch(events.follow)
  discovery.watch(roles.reporter(settings))
  scraping.start(settings)
  perf_keeper.start(settings)
  monitoring.start(settings)
  model_checks.start(settings)
  sleep.start(settings)
  dynamic_config.configure(settings)
  precise.start(settings)
  problem = kubernetes.follow(settings)
  if problem then
    return problem
  end
  discovery.start()
  stats_logger.start(settings)
  workers.start(settings.workers)
  workers.ask({ kind = "setup", settings = settings, fleet = discovery.description })
  problem = releases.release(files, false) or store.start(settings)
  if not problem then
    script_sources.settle(node.live)
    problem = open_ports(settings, metaserver_sockets)
  end
  if not problem then
    task.spawn(reload.watch, settings, fingerprint)
    dynamic_config.start(settings)
  end
  return problem
end

---@param stop fun(status: integer, signal: string)
local function handle_messages(stop)
  local is_stopping = false
  local function on_stop_signal(message)
    system.log("info", (is_stopping and "stopping at once on " or "stopping on ") .. message.kind)
    if is_stopping then
      shutdown.hurry()
    end
    is_stopping = true
    stop(0, message.kind)
  end
  local handlers = {
    done = workers.on_done,
    idle = shutdown.on_worker_idle,
    trial = reload.on_trial,
    question = questions.on_question,
    answer = questions.on_answer,
    perf_pair = perf_keeper.on_pair,
    callback = metaserver.NOTICES.callback, -- for a subrequest from on_tick
    SIGINT = on_stop_signal,
    SIGTERM = on_stop_signal,
    SIGHUP = function()
      access.reload()
      task.spawn(reload.request)
    end,
  }
  while true do
    local message = messages.receive()
    handlers[message.kind](message)
  end
end

---@param args string[]
---@return integer status
function M.main(args)
  local settings, message, status = options.load(args)
  if not settings and status ~= 0 and options.salvage_log_format(args) == "json" then
    system.start_log("critical", "json")
    system.log("critical", assert(message))
    return assert(status)
  elseif not settings then
    return options.report(message, status)
  end
  system.start_log(settings.log_level, settings.log_format)
  for _, warning in ipairs(settings.warnings) do
    system.log("warning", warning)
  end

  local stopping, exit_status, is_serving = task.signal(), 0, false
  local first_signal
  local function stop(code, signal)
    exit_status, first_signal = code, first_signal or signal
    stopping:notify()
  end
  thread.watch_signals()
  task.spawn(handle_messages, stop)
  task.spawn(function()
    local _, problem = xpcall(start, debug.traceback, settings)
    is_serving = not problem
    if problem then
      problem = options.locate(problem, settings.origins) or problem
      system.log("critical", "cannot start: " .. problem)
      stop(1)
    end
  end)
  stopping:wait()
  if is_serving then
    shutdown.drain(settings, first_signal)
  end
  workers.stop()
  store.stop()
  replicas.stop()
  recording.stop()
  export.stop()
  return exit_status
end

return M
