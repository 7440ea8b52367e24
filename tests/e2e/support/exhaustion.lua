-- For the specs in exhaustion/: a router under a memory cap, and ways to run it out of things.
local assert = require("luassert")
local e2e = require("support")
local ffi = require("ffi")
local scope = require("support.scope")
local traffic = require("support.traffic")
local uv = require("luv")

ffi.cdef("int prlimit(int pid, int resource, const unsigned long new[2], unsigned long old[2]);")

local M = {}

local RLIMIT_NOFILE = 7
local TICKS_A_SECOND = 100
local CALM_SECONDS, CALM_SHARE = 0.4, 0.15

-- An idle router takes a part of this for its threads' stacks and its allocators' first blocks.
M.CAP_MIB = 384

-- Adds to the options of `e2e.router`: the admin API, one worker, and a cap of `cap_mib` on its
-- writable memory. `nofile` is its limit on descriptors.
function M.capped(options)
  local mib, through = options.cap_mib or M.CAP_MIB, { "prlimit" }
  if e2e.sanitized then
    -- ASan maps terabytes. It ends the process instead, once this much is resident.
    local flags = "%s:hard_rss_limit_mb=%d:quarantine_size_mb=8"
    options.env = { ASAN_OPTIONS = flags:format(os.getenv("ASAN_OPTIONS") or "", 2 * mib) }
  else
    through[2] = ("--data=%d"):format(mib * traffic.MIB)
  end
  through[#through + 1] = options.nofile and "--nofile=" .. options.nofile
  for _, word in ipairs(options.through or {}) do
    through[#through + 1] = word
  end
  options.through, options.admin, options.workers = through, true, options.workers or 1
  return options
end

function M.router(options)
  return e2e.router(M.capped(options))
end

local function cpu_seconds(process)
  local file = assert(io.open(("/proc/%d/stat"):format(process.pid)))
  local user, system = file:read("*a"):match("%) " .. ("%S+ "):rep(11) .. "(%d+) (%d+)")
  file:close()
  return (user + system) / TICKS_A_SECOND
end

-- Waits for a while in which the process hardly runs. One that spins has none.
function M.assert_calm(process)
  e2e.eventually(function()
    local began, before = e2e.now(), cpu_seconds(process)
    e2e.sleep(CALM_SECONDS)
    local share = (cpu_seconds(process) - before) / (e2e.now() - began)
    assert(share < CALM_SHARE, ("it uses %d%% of a core"):format(100 * share))
  end)
end

-- The limit under which the process has this many free numbers.
local function limit_that_leaves(process, spare)
  local fd = 2
  while spare > 0 do
    fd = fd + 1
    spare = spare - (uv.fs_lstat(("/proc/%d/fd/%d"):format(process.pid, fd)) and 0 or 1)
  end
  return fd + 1
end

-- From now until the result is closed, the process can open nothing, as when the machine's own
-- table of files is full. Or else it can open a `spare` few.
function M.take_all_descriptors(process, spare)
  local old = ffi.new("unsigned long[2]")
  assert(ffi.C.prlimit(process.pid, RLIMIT_NOFILE, nil, old) == 0)
  local new = ffi.new("unsigned long[2]", limit_that_leaves(process, spare or 0), old[1])
  assert(ffi.C.prlimit(process.pid, RLIMIT_NOFILE, new, nil) == 0)
  return scope.own({
    close = function()
      ffi.C.prlimit(process.pid, RLIMIT_NOFILE, old, nil)
    end,
  })
end

-- `count` connections, each of which has sent `bytes`.
function M.crowd(server, count, bytes)
  local crowd = {}
  for i = 1, count do
    crowd[i] = server:connect()
    if bytes then
      crowd[i]:send(bytes)
    end
  end
  return crowd
end

function M.disperse(crowd)
  for _, connection in ipairs(crowd) do
    connection:close()
  end
end

local Stream = {}
Stream.__index = Stream

-- A stream that has had its first token. `call` is its request at the mock.
function M.open_stream(router, mock, connection, headers)
  local handler, calls = mock.handler, #mock.calls
  mock.handler = e2e.stall
  connection = (connection or router):begin_chat({ stream = true }, headers)
  local call = e2e.wait("the stream to reach the engine", function()
    return mock.calls[calls + 1]
  end)
  mock.handler = handler
  call:begin_stream()
  call:token("first")
  local self = setmetatable({ call = call, response = connection:response() }, Stream)
  self:expect("first")
  return self
end

function Stream:expect(text)
  local event = self.response:next_event()
  assert(event and event.json.choices, event and event.raw or "the stream has ended")
  traffic.assert_same_bytes(text, event.json.choices[1].delta.content)
end

-- The next token gets through. It is larger than one read, so the router has to hold a part of it.
function Stream:assert_flows()
  local text = traffic.filler(100 * traffic.KIB)
  self.call:token(text)
  self:expect(text)
end

function Stream:assert_ends_whole()
  self:assert_flows()
  self.call:finish()
  local events = self.response:finish().events
  assert.equal("[DONE]", events[#events].data)
end

-- A 503 of the router's own, which names the cause and says when to come back.
function M.assert_overloaded(response, cause)
  traffic.assert_error(response, 503, "overloaded", cause)
  assert.equal("1", response.headers["retry-after"])
end

return M
