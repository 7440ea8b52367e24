-- The life of one batch. Each step begins from what the database has, so a restart goes on with the
-- step that was under way.
local attempt = require("perigee.batch.attempt")
local backoff = require("perigee.util.backoff")
local files = require("perigee.batch.files")
local json = require("perigee.core.json")
local line_reader = require("perigee.batch.lines")
local metrics = require("perigee.metrics.batches")
local obstacles = require("perigee.batch.obstacles")
local output = require("perigee.batch.output")
local pacer = require("perigee.batch.pacer")
local records = require("perigee.batch.records")
local server = require("perigee.core.server")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local validation = require("perigee.batch.validation")

local M = {}

-- Small enough that live requests on this thread do not notice the work on one.
local PIECE_SIZE = 128 * 1024
local MAX_LINE_SIZE = 16 * 2 ^ 20
-- Lines are read only between saves, so these also bound the results that a crash can undo.
local MAX_READY, MAX_READY_BYTES = 128, 512 * 1024
-- With this many lines waiting to go again, no new one starts.
local MAX_DEFERRED = 16
local TICK_SECONDS = 0.1
local LONGEST_STORAGE_PAUSE = 5
-- Of a batch that is to end. Any other waits for its input as long as it takes.
local MAX_FAILED_READS = 4

---@class perigee.BatchRun: perigee.Contender
---@field batch perigee.BatchRecord
---@field settings perigee.Settings
---@field live_version fun(): perigee.Version
---@field running table<perigee.BatchLine, true>
---@field ready perigee.BatchLine[]
---@field ready_bytes integer
---@field deferred perigee.BatchLine[] the first due first
---@field unsaved perigee.LineResult[]
---@field changed perigee.core.Signal
---@field reader? perigee.core.DiskFile
---@field is_saving? boolean
---@field is_paused? boolean by the disk
---@field is_ending? boolean no further line starts
local Run = {}
Run.__index = Run

-- One file at a time is validated, since that holds all its ids in memory. One that waits for
-- the disk gives up its turn.
---@type perigee.BatchRun?
local validating

-- Calls `step` until the disk lets it succeed.
---@param step fun(...): any, string?, string?
---@return any result
function Run:persist(step, ...)
  local pauses = 0
  while true do
    local result, problem, kind = step(...)
    if not problem then
      if pauses > 0 then
        self.is_paused = false
        obstacles.clear(self.batch.id)
      end
      return result
    end
    self.is_paused = true
    obstacles.report_storage(self.batch.id, problem, kind)
    task.sleep(backoff.doubled(TICK_SECONDS, LONGEST_STORAGE_PAUSE, pauses))
    pauses = pauses + 1
  end
end

---@param to perigee.BatchStatus
---@param columns? table<string, string|number>
function Run:move_to(to, columns)
  local batch = self.batch
  self.batch = self:persist(function()
    return records.change(batch, { records.transition(batch, batch.status, to, columns) })
  end)
end

function Run:close_input()
  if self.reader then
    self.reader:close()
    self.reader = nil
  end
end

---@return boolean
function Run:is_to_end()
  return self.is_ending or system.wall_time() >= self.batch.expires_at
end

---@param max_size? integer
---@return perigee.Lines # whose only problem is that the file is lost
function Run:open_input(max_size)
  local file, offset = self:persist(files.find_held, self.batch.input_file_id), 0
  local failures, cause = 0, "it is missing from the storage directory, or cut short"
  local function read_once()
    self.reader = self.reader or files.open(file)
    local piece, problem, kind = self.reader:read(offset, PIECE_SIZE)
    failures = piece and 0 or failures + 1
    if not piece then
      self:close_input()
    end
    if problem and failures >= MAX_FAILED_READS and self:is_to_end() then
      cause = problem
      return nil
    end
    return piece, kind ~= "missing" and problem or nil, kind
  end
  return line_reader.new(function()
    local piece = file and self:persist(read_once)
    if not (file and piece) or piece == "" and offset < file.bytes then
      return nil, cause
    end
    offset = offset + #piece
    return piece
  end, max_size or MAX_LINE_SIZE)
end

function Run:validate()
  while validating and not validating.is_paused and not self.is_ending do
    self.changed:wait(TICK_SECONDS / 10)
  end
  validating = self.is_ending and validating or self
  local rules = { endpoint = self.batch.endpoint, max_lines = self.settings.batch_max_lines }
  rules.max_size = math.min(MAX_LINE_SIZE, self.settings.max_body_size)
  local verdict, problem = validation.run(self:open_input(rules.max_size), rules, function()
    return self.is_ending == true
  end)
  validating = validating ~= self and validating or nil
  -- After a cancel none of these changes anything.
  if not verdict then
    self:move_to("failed", { errors = output.unreadable_input(assert(problem)) })
  elseif #verdict.errors > 0 then
    self:move_to("failed", { errors = json.encode(verdict.errors) })
  else
    self:move_to("in_progress", { total = verdict.total })
  end
end

---@return perigee.BatchLine?
function Run:peek()
  local again = self.deferred[1]
  if self.is_paused or self.is_ending then
    return nil
  elseif again and again.due <= system.monotonic() then
    return again
  end
  return #self.deferred < MAX_DEFERRED and self.ready[1] or nil
end

---@param line perigee.BatchLine
function Run:serve(line)
  metrics.running:add(1)
  local result, reason = attempt.run(self.batch, line, self.live_version())
  metrics.running:add(-1)
  pacer.release(self, line)
  if result then
    table.insert(self.unsaved, result)
  elseif not self.is_ending then
    metrics.count_wait(assert(reason))
    table.insert(self.deferred, line)
    table.sort(self.deferred, function(a, b)
      return a.due < b.due
    end)
  end
  if not (self.is_paused or self.is_ending) and (reason or #self.deferred == 0) then
    obstacles.report_line(self.batch.id, reason)
  end
  self.changed:notify()
end

---@param line perigee.BatchLine what `peek` gave
function Run:start(line)
  if line == self.deferred[1] then
    table.remove(self.deferred, 1)
  else
    table.remove(self.ready, 1)
    self.ready_bytes = self.ready_bytes - #line.body
    self.changed:notify()
  end
  task.spawn(self.serve, self, line)
end

---@return table<integer, true> # the numbers of the lines that have a saved result
function Run:find_saved()
  local saved, last = {}, 0
  repeat
    local listed = self:persist(records.list_results, self.batch, last)
    for _, result in ipairs(listed) do
      saved[result.line], last = true, result.line
    end
  until #listed == 0
  return saved
end

---@param lines perigee.Lines
---@param saved table<integer, true>
---@return boolean has_more
function Run:read_ahead(lines, saved)
  for _ = #self.ready + 1, MAX_READY do
    if self.ready_bytes >= MAX_READY_BYTES then
      break
    end
    local source = lines:next()
    while source and saved[lines.number] do
      source = lines:next()
    end
    local line = source and attempt.parse(self.batch.id, lines.number, source)
    if not line then
      return false
    end
    table.insert(self.ready, line)
    self.ready_bytes = self.ready_bytes + #line.body
    pacer.wake()
  end
  return true
end

function Run:save()
  local results, before = self.unsaved, self.batch
  self.unsaved, self.is_saving = {}, true
  local after = self:persist(records.save_results, before, results)
  self.batch, self.is_saving = after, false
  metrics.count_results(after.completed - before.completed, after.failed - before.failed)
end

function Run:abort_lines()
  local states = {}
  for line in pairs(self.running) do
    states[line.state or line] = true
  end
  server.cancel_subrequests(states)
end

function Run:execute()
  local saved, lines, has_more = self:find_saved(), self:open_input(), true
  pacer.join(self, self.settings.batch_concurrency)
  while true do
    self.is_ending = self:is_to_end()
    if self.is_ending then
      self:abort_lines()
    elseif has_more then
      has_more = self:read_ahead(lines, saved)
    end
    local is_left = has_more or #self.ready + #self.deferred > 0
    if #self.unsaved > 0 then
      self:save()
    elseif self.running_count == 0 and (self.is_ending or not is_left) then
      break
    else
      self.changed:wait(TICK_SECONDS)
    end
  end
  pacer.leave(self)
  obstacles.clear(self.batch.id)
  if self.batch.status == "in_progress" then
    self:move_to("finalizing")
  end
end

function Run:finish()
  self.batch = self:persist(function()
    return output.finish(self.batch, self:open_input())
  end)
end

local STEPS = {
  validating = Run.validate,
  in_progress = Run.execute,
  finalizing = Run.finish,
  cancelling = Run.finish,
}

-- Waits until the batch has ended.
function Run:live()
  while STEPS[self.batch.status] do
    STEPS[self.batch.status](self)
    self:close_input()
    local batch = self.batch
    if not STEPS[batch.status] then
      metrics.count_end(batch.status)
      local message = "batch %s: %s, with %d of %d requests answered well"
      system.log("info", message:format(batch.id, batch.status, batch.completed, batch.total))
    end
  end
  self:persist(records.close, self.batch)
end

-- Once the database says "cancelling".
function Run:cancel()
  self.is_ending = true
  self.changed:notify()
end

---@return boolean # whether stopping now would waste an engine's work
function Run:is_busy()
  return not self.is_paused and (self.running_count + #self.unsaved > 0 or self.is_saving == true)
end

---@param batch perigee.BatchRecord
---@return boolean
function M.is_under_way(batch)
  return STEPS[batch.status] ~= nil
end

---@param batch perigee.BatchRecord
---@param settings perigee.Settings
---@param live_version fun(): perigee.Version
---@return perigee.BatchRun
function M.new(batch, settings, live_version)
  return setmetatable({
    batch = batch,
    settings = settings,
    live_version = live_version,
    running = {},
    running_count = 0,
    ready = {},
    ready_bytes = 0,
    deferred = {},
    unsaved = {},
    changed = task.signal(),
  }, Run)
end

return M
