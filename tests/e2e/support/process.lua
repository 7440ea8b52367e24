-- A child process, which must end cleanly. Once it has an address it is a Server too.
--   pid, stdout, stderr
--   status   once it has ended: the exit status, or 128 plus the signal
local Server = require("support.client").Server
local loop = require("support.loop")
local scope = require("support.scope")
local uv = require("luv")

local Process = setmetatable({}, Server)
Process.__index = Process

local LOG_TAIL_BYTES = 8000
local FAULTS = { "%u%a+Sanitizer", ":%d+:%d+: runtime error:", "internal error" }

-- PERIGEE_* and OTEL_* variables are options, so the caller's own must not leak into a test.
local function environment(extra)
  local list = {}
  for name, value in pairs(uv.os_environ()) do
    if not name:find("^PERIGEE_") and not name:find("^OTEL_") and extra[name] == nil then
      list[#list + 1] = name .. "=" .. value
    end
  end
  for name, value in pairs(extra) do
    list[#list + 1] = value and name .. "=" .. value or nil
  end
  return list
end

local function capture(self, stream, pipe)
  pipe:read_start(function(_, data)
    if data then
      self[stream] = self[stream] .. data
    else
      pipe:close()
      self.open_pipes = self.open_pipes - 1
    end
  end)
end

-- `command` is the program and its arguments. `options` has `env` (false unsets) and `cwd`.
function Process.start(command, options)
  options = options or {}
  local self = setmetatable({ stdout = "", stderr = "", open_pipes = 2 }, Process)
  local args, stdout, stderr = {}, uv.new_pipe(), uv.new_pipe()
  for i = 2, #command do
    args[i - 1] = tostring(command[i])
  end
  self.title = command[1]:match("[^/]*$") .. " " .. table.concat(args, " ")
  self.handle, self.pid = uv.spawn(command[1], {
    args = args,
    env = environment(options.env or {}),
    cwd = options.cwd,
    stdio = { nil, stdout, stderr },
  }, function(status, signal)
    self.status = signal == 0 and status or 128 + signal
    self.handle:close()
  end)
  if not self.handle then
    stdout:close()
    stderr:close()
    loop.fail("cannot start %s: %s", command[1], self.pid)
  end
  capture(self, "stdout", stdout)
  capture(self, "stderr", stderr)
  self.log_pipe = stderr
  return scope.own(self)
end

-- Stops reading the log, as a stuck reader would.
function Process:pause_log()
  self.log_pipe:read_stop()
  self.log_paused = true
end

function Process:resume_log()
  if self.log_paused then
    self.log_paused = false
    capture(self, "stderr", self.log_pipe)
  end
end

function Process:ended()
  return self.open_pipes == 0 and self.status
end

-- `name` is "sighup" and the like.
function Process:signal(name)
  if not self.status then
    assert(self.handle:kill(name))
  end
end

-- Waits for the process to end, and returns its status, which is then the test's to judge.
function Process:wait_exit(timeout)
  self.judged = loop.wait(self.title .. " to exit", function()
    return self:ended()
  end, timeout)
  return self.status
end

-- A crash that the test wants.
function Process:kill()
  self:signal("sigkill")
  self:wait_exit()
end

function Process:evidence()
  return ("--- stderr of %s\n%s"):format(self.title, self.stderr:sub(-LOG_TAIL_BYTES))
end

local function find_report(self)
  for _, pattern in ipairs(FAULTS) do
    local at = self.stderr:find(pattern)
    if at then
      return "reported: " .. self.stderr:match("[^\n]*", at), at
    end
  end
end

local function find_fault(self)
  if self.status ~= 0 and not self.judged then
    return "ended with status " .. self.status
  end
  return (find_report(self))
end

-- For a long run: forgets the log's whole lines, and marks with them. Raises if they have a fault.
function Process:forget_log()
  local report, at = find_report(self)
  if report then
    error(("the process %s\n%s"):format(report, self.stderr:sub(at, at + LOG_TAIL_BYTES)), 0)
  end
  self.stderr = self.stderr:match("^.*\n(.*)") or self.stderr
end

-- Sends SIGTERM. Raises unless the status is 0, with no sanitizer report and no internal error.
function Process:close()
  if self.closed then
    return
  end
  self.closed = true
  local function ended()
    return self:ended()
  end
  self:resume_log()
  self:signal("sigcont")
  self:signal("sigterm")
  local fault
  if loop.poll(ended) then
    fault = find_fault(self)
  else
    fault = "did not stop on SIGTERM"
    self:signal("sigkill")
    loop.poll(ended)
  end
  if fault then
    error(("the process %s\n%s"):format(fault, self:evidence()), 0)
  end
end

-- A place in the log, for the `since` of the calls below.
function Process:log_mark()
  return #self.stderr
end

-- The whole lines of the log that contain `text`.
function Process:log_lines(text, since)
  local lines = {}
  for line in self.stderr:sub((since or 0) + 1):gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line:find(text, 1, true) and line or nil
  end
  return lines
end

-- Waits for a line that contains `text`, or one of a list of texts, and returns the line.
function Process:wait_for_log(text, since)
  local texts = type(text) == "table" and text or { text }
  local what = ("%q in the log"):format(table.concat(texts, '" or "'))
  return loop.wait(what, function()
    for _, wanted in ipairs(texts) do
      local line = self:log_lines(wanted, since)[1]
      if line then
        return line
      end
    end
    return self:ended() and loop.fail("the process ended (%d) without %s", self.status, what)
  end)
end

-- Calls `change`, or sends SIGHUP, and waits for the reload that follows.
-- Returns whether the new scripts are live, and the line that says so.
function Process:reload(change)
  local mark = self:log_mark()
  if change then
    change()
  else
    self:signal("sighup")
  end
  local line = self:wait_for_log({ " is live", "scripts: reload failed" }, mark)
  return line:find("scripts: version %d+ is live") ~= nil, line
end

-- Resident memory, in bytes.
function Process:rss()
  local file = assert(io.open(("/proc/%d/status"):format(self.pid)))
  local kib = file:read("*a"):match("VmRSS:%s*(%d+)")
  file:close()
  return tonumber(kib) * 1024
end

function Process:descriptors()
  local count = 0
  for _ in uv.fs_scandir_next, assert(uv.fs_scandir(("/proc/%d/fd"):format(self.pid))) do
    count = count + 1
  end
  return count
end

return Process
