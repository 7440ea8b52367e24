-- `perigee engine`: a simulated vLLM server, for demos and for trying policies.
local drivers = require("perigee.engine.driver")
local flags = require("perigee.engine.flags")
local listen = require("perigee.util.listen")
local parser = require("perigee.options.parser")
local publishers = require("perigee.engine.publisher")
local scheduler = require("perigee.engine.scheduler")
local server = require("perigee.engine.server")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")

local M = {}

local DEFAULTS = scheduler.DEFAULTS
local DEFAULT_CACHE_TOKENS = DEFAULTS.block_size * DEFAULTS.num_gpu_blocks
local DEFAULT_CONTEXT = 131072

-- Fills in the defaults that depend on other flags.
---@param settings perigee.engine.Settings
---@return string? cause
local function size_cache(settings)
  settings.num_gpu_blocks = settings.num_gpu_blocks
    or math.ceil(DEFAULT_CACHE_TOKENS / settings.block_size)
  local capacity = settings.num_gpu_blocks * settings.block_size
  settings.max_model_len = settings.max_model_len or math.min(DEFAULT_CONTEXT, capacity)
  if settings.max_model_len > capacity then
    local template = "--max-model-len %d does not fit the KV cache of %d tokens; "
      .. "raise --num-gpu-blocks"
    return template:format(settings.max_model_len, capacity)
  end
end

---@param settings perigee.engine.Settings
---@param socket integer
---@param publisher? perigee.engine.Publisher
---@return integer status
local function serve(settings, socket, publisher)
  local clock = { now = system.monotonic, sleep = task.sleep }
  local driver = drivers.new(settings, clock, task.signal())
  local stopping, status = task.signal(), 0
  if publisher then
    driver:report_to(publisher)
  end
  server.start(driver, socket)
  task.spawn(function()
    local _, problem = xpcall(driver.run, debug.traceback, driver)
    system.log("critical", "internal error: " .. tostring(problem))
    status = 1
    stopping:notify()
  end)
  task.spawn(function()
    local signal
    repeat
      signal = thread.receive()
    until signal ~= "SIGHUP"
    system.log("info", "stopping on " .. signal)
    stopping:notify()
  end)
  stopping:wait()
  return status
end

---@param args string[]
---@return integer status
function M.main(args)
  local settings, message, status = parser.parse(flags.COMMAND, args)
  if not settings then
    return parser.report(message, status)
  end
  local cause = size_cache(settings)
  if settings.kv_replay_port and not settings.kv_events_port then
    cause = "--kv-replay-port needs --kv-events-port"
  elseif
    (settings.role == "prefill" or settings.role == "decode") and not settings.disaggregation
  then
    cause = ("--role %s needs --disaggregation"):format(settings.role)
  end
  if cause then
    return parser.report(select(2, parser.invalid(flags.COMMAND, cause)))
  end

  system.start_log("info")
  thread.watch_signals()
  local sockets, url = listen.open(settings.host, settings.port, 1)
  local publisher, problem = nil, not sockets and url or nil
  if sockets and settings.kv_events_port then
    publisher, problem =
      publishers.open(settings.host, settings.kv_events_port, settings.kv_replay_port)
  end
  if problem or not sockets then
    system.log("critical", "cannot start: " .. problem)
    return 1
  end
  settings.port = assert(tonumber(url:match("%d+$"))) -- tickets name it
  local template = "listening on %s as a simulated vLLM with the model %s (no real model runs)"
  system.log("info", template:format(url, settings.model))
  return serve(settings, sockets[1], publisher)
end

return M
