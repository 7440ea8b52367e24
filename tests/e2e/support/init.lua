-- The end-to-end harness: `local e2e = require("support")`. See docs/testing.md.
local Directory = require("support.directory")
local Mock = require("support.mock")
local Process = require("support.process")
local client = require("support.client")
local http = require("support.http")
local loop = require("support.loop")
local scope = require("support.scope")
local uv = require("luv")

local M = {
  mock = Mock.new,
  directory = Directory.new,
  process = Process.start,
  chat_body = client.chat_body,
  request_bytes = client.request_bytes,
  chunk = http.chunk,
  null = http.null,
  now = loop.now,
  wait = loop.wait,
  eventually = loop.eventually,
  sleep = loop.sleep,
}

M.binary = assert(uv.fs_realpath(os.getenv("PERIGEE_BIN") or "build/perigee"))

-- The sanitizers hold freed memory back, so resident size says nothing under them.
do
  local file = assert(io.open(M.binary, "rb"))
  M.sanitized = file:read("*a"):find("__[at]san_init") ~= nil
  file:close()
end

-- A mock's handler that leaves the answer to the test, or to nobody.
function M.stall() end

function M.spawn(fn)
  return scope.own(loop.spawn(fn))
end

-- Runs fn(1) to fn(count) at once, and returns their results.
function M.parallel(count, fn, timeout)
  local tasks, results = {}, {}
  for i = 1, count do
    tasks[i] = M.spawn(function()
      return fn(i)
    end)
  end
  for i, task in ipairs(tasks) do
    results[i] = task:join(timeout)
  end
  return results
end

local function append(list, more)
  for _, item in ipairs(more or {}) do
    list[#list + 1] = item
  end
  return list
end

-- `options.through` is a command that execs the binary, such as { "prlimit", "--nofile=64" }.
local function start(args, options)
  local command = append(append({}, options.through), { M.binary })
  return Process.start(append(command, args), options)
end

local function announced_address(process, text)
  local host, port = process:wait_for_log(text):match(" on https?://(%S+):(%d+)")
  return host:gsub("[][]", ""), tonumber(port)
end

-- Runs the binary to its end. The result has `status`, `stdout` and `stderr`.
function M.run(args, options)
  local process = start(args, options or {})
  process:wait_exit()
  return process
end

-- Starts the router on loopback. The options, beside `env`, `cwd` and `through`:
--   backends  mocks, engines or URLs
--   scripts   a directory
--   policy    for --routing-logic
--   workers   2 unless given; false leaves the flag out
--   admin     true opens the admin API, as the server `router.admin`
--   args      more flags
function M.router(options)
  local args = { "serve", "--host", "127.0.0.1", "--port", 0 }
  local function flag(name, value)
    append(args, value and { name, value } or nil)
  end
  local urls = {}
  for i, backend in ipairs(options.backends or {}) do
    urls[i] = backend.url or backend
  end
  flag("--static-backends", urls[1] and table.concat(urls, ","))
  flag("--script-dir", options.scripts and options.scripts.path)
  flag("--routing-logic", options.policy)
  flag("--workers", options.workers == nil and 2 or options.workers)
  flag("--admin-port", options.admin and 0)

  -- Most tests end with a request open, which the stop is not to wait for.
  local env = { PERIGEE_DRAIN_DELAY = "0", PERIGEE_DRAIN_TIMEOUT = "0" }
  for name, value in pairs(options.env or {}) do
    env[name] = value or nil
  end
  local router =
    start(append(args, options.args), { env = env, cwd = options.cwd, through = options.through })
  router:set_address(announced_address(router, "listening on http"))
  if options.admin then
    router.admin = setmetatable({}, client.Server)
    router.admin:set_address(announced_address(router, "admin API on http://"))
  end
  return router
end

-- Starts `perigee engine`, the simulated engine, with these flags.
function M.engine(args, options)
  local engine = start(append({ "engine", "--port", 0 }, args), options or {})
  return engine:set_address(announced_address(engine, "listening on http://"))
end

-- Mocks named "a", "b" and so on, in the order of their URLs, which is the order that policies see.
function M.mocks(count, options)
  local mocks = {}
  for i = 1, count do
    mocks[i] = Mock.new(options)
  end
  table.sort(mocks, function(left, right)
    return left.url < right.url
  end)
  for i, mock in ipairs(mocks) do
    mock.name = string.char(("a"):byte() + i - 1)
  end
  return mocks
end

function M.call_counts(mocks)
  local counts = {}
  for i, mock in ipairs(mocks) do
    counts[i] = #mock.calls
  end
  return counts
end

return M
