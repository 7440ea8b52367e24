-- Checks that the flags, metrics and files that the docs name exist.
local Publisher = require("support.publisher")
local e2e = require("support")
local pages = require("support.docs.pages")
local precise = require("support.precise")
local redis = require("support.redis")
local shell = require("support.docs.shell")
local tls = require("support.tls")
local uv = require("luv")

-- Other programs' flags that no block of commands has, and `--engine`, an example of a prefix.
local OTHER_FLAGS = [[
  --enable-sleep-mode --metrics --sleep-idle-seconds --disaggregation-ib-device
  --install --prefix --run --help --engine
]]
-- A member of a recording.
local NOT_METRICS = { perigee_trace = true }

local function add_all(set, text, pattern)
  for name in text:gmatch(pattern) do
    set[name] = true
  end
end

-- A name that ends in `-` or `_` stands for several, as in `--sentry-*`.
local function has(known, name)
  for other in pairs(name:find("[-_]$") and known or {}) do
    if other:sub(1, #name) == name then
      return true
    end
  end
  return known[name]
end

local function unknown_names(pattern, is_known)
  local unknown, count = {}, 0
  for _, page in ipairs(pages.all) do
    for name in pages.read(page.path):gmatch(pattern) do
      unknown[#unknown + 1] = not is_known(name, page) and page.path .. ": " .. name or nil
      count = count + 1
    end
  end
  assert.is_true(count > 0)
  return unknown
end

local FLAG = "%f[%w-](%-%-%l[%w-]*)"

local function known_flags()
  local flags = {}
  add_all(flags, OTHER_FLAGS, FLAG)
  for _, command in ipairs({ "serve", "simulate", "engine" }) do
    add_all(flags, e2e.run({ command, "--help" }).stdout, "\n  (%-%-[%w-]+)")
  end
  for _, path in ipairs(pages.files(".", "%.sh$")) do
    add_all(flags, pages.read(path), "\n +(%-%-[%w-]+)[ )]")
  end
  for _, path in ipairs(pages.files("bench", "%.py$")) do
    add_all(flags, pages.read(path), 'add[%w_]*%(%s*"(%-%-[%w-]+)"')
  end
  -- commands_spec.lua answers for these.
  for _, block in ipairs(pages.blocks("sh")) do
    for _, command in ipairs(shell.commands(block.text)) do
      add_all(flags, command.call, FLAG)
    end
  end
  return flags
end

-- A metric is on the page only once it has a series, so much has to go wrong first.
local function start_troubled_router()
  local engine, publisher, home = precise.engine(), Publisher.new(), e2e.directory()
  local certificate = tls.certificate("IP:127.0.0.1")
  local breaking = e2e.mock({
    models = { "breaking" },
    owned_by = "vllm",
    handler = function(call)
      call:begin_stream()
      call:token("Hi")
      call:close()
    end,
  })
  local backends = {
    precise.backend(engine, engine.publisher),
    precise.backend(breaking, publisher),
    { url = e2e.mock({ listening = false }).url, model = "dead", kv_events = "off" },
    { url = e2e.mock({ listening = false }).url, model = "dead", kv_events = "off" },
  }
  local router = precise.router(backends, {
    args = {
      "--tls-cert-file=" .. certificate.file,
      "--tls-key-file=" .. certificate.key,
      "--api-key=k",
      "--enable-batch-api",
      "--file-storage-path=" .. home:file("files"),
      "--record-trace=" .. home:file("trace"),
      "--dynamic-config-yaml=" .. home:write("dynamic.yaml", "max_attempts: 2\n"),
      "--redis-url=" .. redis.new():start().url,
      "--otel-endpoint=" .. e2e.mock().url,
      "--engine-stats-interval=0.1",
      "--shadow-policy=roundrobin",
    },
  })
  publisher:wait_for_subscriptions(1)
  return router, engine, publisher
end

local function cause_trouble(router, publisher)
  for _, model in ipairs({ "m", "breaking", "dead" }) do
    tls.connect(router):stream({ model = model }, { ["x-api-key"] = "k" }):drain()
  end
  publisher:skip({})
  publisher:publish({})
end

local function undocumented(metrics_page)
  local named, missing = {}, {}
  for _, page in ipairs(pages.all) do
    add_all(named, page.prose, "`([%w_:]+)")
  end
  for name in metrics_page:gmatch("# TYPE (%S+)") do
    -- A table may leave the prefix to its heading.
    missing[#missing + 1] = not (named[name] or named[name:match("^perigee_(.*)")]) and name or nil
  end
  return missing
end

describe("the docs name", function()
  it("only flags that exist", function()
    local flags = known_flags()
    local unknown = unknown_names(FLAG, function(flag)
      return has(flags, flag)
    end)
    assert.same({}, unknown)
  end)

  it("only metrics that exist, and all of the router's", function()
    local router, engine, publisher = start_troubled_router()
    local metrics, page = {}, nil
    add_all(metrics, engine:get("/metrics").body, "# TYPE (%S+)")
    e2e.eventually(function()
      cause_trouble(router, publisher)
      page = tls.connect(router):get("/metrics").body
      add_all(metrics, page, "# TYPE (%S+)")
      local unknown = unknown_names("perigee_[%w_]*", function(name)
        return has(metrics, name) or NOT_METRICS[name]
      end)
      assert.same({}, unknown)
    end)
    assert.same({}, undocumented(page))
  end)

  it("only files of the project that exist", function()
    local unknown = unknown_names("`([%w.]+/[%w_./-]*)[` ]", function(path, page)
      local top = path:match("^[^/]+")
      local is_ours = uv.fs_stat(top) and top ~= "build" and not path:find("%u%u")
      -- That page cites the files of other projects.
      return not is_ours or uv.fs_stat(path) or page.path == "docs/disaggregation-engines.md"
    end)
    assert.same({}, unknown)
  end)
end)
