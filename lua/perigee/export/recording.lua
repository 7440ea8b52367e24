-- --record-trace: a line for each request that an engine worked on, for `perigee simulate`.
local format = require("perigee.export.recording_format")
local hash = require("perigee.core.hash")
local journal = require("perigee.core.journal")
local prompt = require("perigee.prompt")
local registry = require("perigee.core.registry")
local result = require("perigee.exchange.result")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local text = require("perigee.util.text")

local M = {}

local HEAD = format.LINE_START
  .. format.VERSION
  .. ',"run":"%s","timestamp":%.0f,"input_length":%d,"output_length":%d,"stream":%s%s%s,"blocks":"'
local REPORT_SECONDS = 1
local QUIET_SECONDS = 60

-- What all threads of a process record with.
---@class perigee.Recorder
---@field run string tells apart the processes that have added to a file
---@field salt integer for sessions; it is never written
---@field wall_offset number

local dropped_series ---@type perigee.core.Series?
local counted, logged, quiet_until = 0, 0, 0

---@param s perigee.State
---@param salt integer
---@return string member
local function session_of(s, salt)
  local key = s.version.settings.session_key
  local session = key and s.host.request.header(s, key)
  return session and (',"session_id":"%014x"'):format(hash.hash(session, salt)) or ""
end

-- On a worker, once the answer is over.
---@param s perigee.State
---@param recorder perigee.Recorder
function M.add(s, recorder)
  local usage = result.of(s).usage
  if usage.prompt_tokens < 1 then
    return
  end
  prompt.tokens(s) -- the leg has taken the blocks
  local head = HEAD:format(
    recorder.run,
    (s.host.exchange.times(s) + recorder.wall_offset) * 1000,
    math.min(usage.prompt_tokens, format.MAX_TOKENS), -- or one wild count spoils the whole file
    math.min(usage.completion_tokens, format.MAX_TOKENS),
    s.stream,
    usage.estimated and ',"estimated":true' or "",
    session_of(s, recorder.salt)
  )
  journal.add(head, s.host.prompt.blocks(s), '"}\n')
end

local function report_losses()
  local dropped, reason = journal.losses()
  assert(dropped_series):add(dropped - counted)
  counted = dropped
  if dropped > logged and system.monotonic() >= quiet_until then
    local message = ("--record-trace: left out %d requests: %s"):format(dropped - logged, reason)
    system.log("warning", message, { dropped_requests = dropped - logged })
    logged, quiet_until = dropped, system.monotonic() + QUIET_SECONDS
  end
end

-- On the control thread, before the workers get the settings.
---@param settings perigee.Settings
---@return string? problem
function M.start(settings)
  local path = settings.record_trace
  if not path then
    return nil
  end
  local _, problem = journal.open(path, format.LINE_START, settings.max_recording_size)
  if problem then
    return ("--record-trace %s: %s"):format(text.quote(path), problem)
  end
  settings.recorder = {
    run = ("%08x"):format(system.random_seed() % 2 ^ 32),
    salt = system.random_seed(),
    wall_offset = system.wall_time() - system.monotonic(),
  }
  local help = "Requests left out of --record-trace because the disk was slow or full."
  dropped_series = registry.family("counter", "perigee_recording_dropped_total", help):series()
  task.spawn(function()
    while true do
      task.sleep(REPORT_SECONDS)
      report_losses()
    end
  end)
end

-- Call once the workers have stopped.
function M.stop()
  if dropped_series then
    journal.close()
    quiet_until = 0
    report_losses()
  end
end

return M
