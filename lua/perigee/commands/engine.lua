-- `perigee engine`: a simulated vLLM server, for demos and for trying policies.
local drivers = require("perigee.engine.driver")
local handoff = require("perigee.engine.handoff")
local listen = require("perigee.util.listen")
local parser = require("perigee.options.parser")
local publishers = require("perigee.engine.publisher")
local scheduler = require("perigee.engine.scheduler")
local server = require("perigee.engine.server")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")
local thread = require("perigee.core.thread")

local M = {}

---@class perigee.engine.Settings: perigee.engine.SchedulerConfig
---@field host string
---@field port integer
---@field model string
---@field max_model_len integer
---@field no_delay boolean
---@field encode_time number
---@field role "encode"|"prefill"|"decode"|"both"
---@field disaggregation? string
---@field kv_events_port? integer
---@field kv_replay_port? integer

local DEFAULTS = scheduler.DEFAULTS
local DEFAULT_CACHE_TOKENS = DEFAULTS.block_size * DEFAULTS.num_gpu_blocks
local DEFAULT_CONTEXT = 131072
local MAX_BLOCKS = 2 ^ 22

-- stylua: ignore
---@type perigee.Command
local COMMAND = {
  name = "perigee engine",
  summary = "Serves a simulated vLLM: its API, timing and metrics, with no model and no GPU.",
  options = {
    { section = "Server",
      name = "port", type = "integer", required = true, min = 0, max = 65535,
      help = "the port to listen on, 0 for any free one" },
    { name = "host", type = "host", default = "127.0.0.1", help = "the address to listen on" },
    { name = "model", type = "string", placeholder = "NAME", default = "simulated",
      help = "the model's name" },
    { name = "max-model-len", type = "integer", min = 2,
      help = "tokens of prompt and output together; 131072, or the cache's size if that is less" },

    { section = "In a split fleet",
      name = "role", type = "choice", choices = { "encode", "prefill", "decode", "both" },
      default = "both", help = "the stage that it serves" },
    { name = "disaggregation", type = "choice", choices = tables.sorted_keys(handoff.PROTOCOLS),
      help = "how a prefill is handed to a decode" },

    { section = "Speed",
      name = "prefill-rate", type = "number", default = DEFAULTS.prefill_rate, min = 1,
      help = "uncached prompt tokens a second" },
    { name = "decode-time", type = "time", default = DEFAULTS.decode_time, min = 0, max = "1h",
      help = "time for each output token" },
    { name = "decode-time-per-request", type = "time", min = 0, max = "1h",
      default = DEFAULTS.decode_time_per_request,
      help = "more time for each output token, per running request" },
    { name = "encode-time", type = "time", default = 0.03, min = 0, max = "1h",
      help = "time for each image, video or sound that no encoder has handed over" },
    { name = "no-delay", type = "switch", help = "take no time at all" },

    { section = "Batching and cache",
      name = "max-num-seqs", type = "integer", default = DEFAULTS.max_num_seqs, min = 1,
      help = "sequences that run at once" },
    { name = "max-num-batched-tokens", type = "integer", min = 1,
      default = DEFAULTS.max_num_batched_tokens, help = "tokens in one step" },
    { name = "block-size", type = "integer", default = DEFAULTS.block_size, min = 1, max = 65536,
      help = "tokens in a block of the KV cache" },
    { name = "num-gpu-blocks", type = "integer", min = 1, max = MAX_BLOCKS,
      help = "blocks in the KV cache; enough for 1024000 tokens unless given" },
    { name = "kv-events-port", type = "integer", min = 0, max = 65535,
      help = "publish the cache's changes there, as vLLM does; 0 for any free port" },
    { name = "kv-replay-port", type = "integer", min = 0, max = 65535,
      help = "send the last 10000 batches of them again, to whoever asks there" },
  },
}

M.OPTIONS = assert(COMMAND.options)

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
  local settings, message, status = parser.parse(COMMAND, args)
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
    return parser.report(select(2, parser.invalid(COMMAND, cause)))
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
