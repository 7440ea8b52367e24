-- `perigee check DIR`: loads a script directory as the router would, and tries each script on
-- sample requests and fleets.
local backend_options = require("perigee.options.backends")
local backends = require("perigee.testing.backends")
local bundle = require("perigee.scripts.bundle")
local chain = require("perigee.scripts.chain")
local figures = require("perigee.scraping.figures")
local discover = require("perigee.scripts.discover")
local files = require("perigee.core.files")
local observers = require("perigee.testing.observers")
local options = require("perigee.options")
local rigs = require("perigee.testing.rig")
local tables = require("perigee.util.tables")

local M = {}

local USAGE = [[
usage: perigee check DIR [the router's options...]

Loads a script directory as the router would, then runs each script on sample requests and fake
backends. Nothing is sent anywhere: perigee.http fails as if the network were down. Exits with 0 if
no script failed, and otherwise with 1.

Give it the router's --set, --routing-logic and other options. With --config or --static-backends,
the fake backends have the models and labels of yours.]]

local PARTS = {
  { type = "text", text = "What is in this picture?" },
  { type = "image_url", image_url = { url = "data:image/png;base64,AAAA" } },
}

---@type { [1]: string, [2]: perigee.testing.RequestFields }[]
local REQUESTS = {
  { "a chat request", { headers = { authorization = "Bearer key" }, body = { max_tokens = 16 } } },
  { "a streamed chat request", { stream = true } },
  {
    "a chat request with an image",
    { body = { messages = { { role = "user", content = PARTS } } } },
  },
  { "a completion", { path = "/v1/completions", body = { prompt = "Once upon" } } },
  {
    "a streamed completion of token ids",
    { path = "/v1/completions", stream = true, body = { prompt = { 1, 2, 3 } } },
  },
  { "an embedding request", { path = "/v1/embeddings", body = { input = { "one", "two" } } } },
}

-- Every figure that an engine can have.
---@param i integer
---@return perigee.EngineFigures
local function all_figures(i)
  ---@type table<string, any>
  local engine = { sleeping = false, lora_running = { adapter = true }, lora_waiting = {} }
  for name, kind in pairs(figures.TYPES) do
    local is_share = name:find("_rate$") or name == "kv_usage" or name == "draft_acceptance"
    if kind == "number" then
      engine[name] = is_share and i / (i + 1) or 2 * i
    end
  end
  return engine
end

-- Each gives the fields of the fleet's i-th backend.
---@type { [1]: string, [2]: fun(i: integer): perigee.testing.BackendFields? }[]
local FLEETS = {
  {
    "idle backends that have no figures yet",
    function()
      return {}
    end,
  },
  {
    "busy backends",
    function(i)
      return {
        in_prefill = i,
        in_decode = 40 * i,
        qps = 2.5 * i,
        ttft = 0.2 * i,
        itl = 0.02 * i,
        latency = 3 * i,
        engine = all_figures(i),
      }
    end,
  },
  {
    "backends whose engines give only some figures, or none",
    function(i)
      return { engine = ({ all_figures(i), { running = 1, waiting = 0 } })[i % 3] }
    end,
  },
  {
    "a single backend",
    function(i)
      return i == 1 and {} or nil
    end,
  },
  {
    "unreachable backends",
    function()
      return { reply = { breaks = "unreachable" } }
    end,
  },
  {
    "backends that answer 400",
    function()
      return { reply = { status = 400, body = { error = { message = "no" } } } }
    end,
  },
  {
    "backends that break off",
    function()
      return {
        reply = { events = { { choices = { { delta = { content = "Hi" } } } } }, breaks = "reset" },
      }
    end,
  },
}

---@param settings perigee.Settings
---@param fields_of fun(i: integer): perigee.testing.BackendFields?
---@return perigee.Backend[]
local function make_fleet(settings, fields_of)
  local views = {}
  for i, entry in ipairs(settings.backends[1] and settings.backends or { {}, {}, {} }) do
    for _, model in ipairs(fields_of(i) and (entry.models or { "m" }) or {}) do
      local fields = assert(fields_of(i))
      fields.url, fields.model, fields.labels =
        entry.url, model, backend_options.labels_of(entry, model)
      fields.weight, fields.role, fields.fallback_only =
        entry.weight, entry.role, entry.fallback_only
      views[#views + 1] = backends.new(fields)
    end
  end
  return views
end

-- Calls the handlers that have no request.
---@param script perigee.LoadedScript
---@param views perigee.Backend[]
local function observe(script, views)
  local version = script.version
  backends.install(views)
  version:notify(script, "on_tick")
  discover.call(script)
  for _, kind in ipairs(observers.EVENT_KINDS) do
    version:notify(script, "on_backend", observers.event(kind, views[1]))
  end
  version:notify(script, "on_stats", observers.snapshot(views, version.settings.log_stats_interval))
end

-- Alone, so that a guard which refuses the samples cannot hide another script's fault.
---@param rig perigee.RigInternals
---@param script perigee.LoadedScript
---@return string? problem
local function exercise(rig, script)
  local version = rig.version
  version.chain = chain.new({ not script.is_policy and script or nil })
  version.default_policy = script.is_policy and script or version:policy("least_loaded")
  version.model_policies, rig.errors = {}, {}

  for _, fleet in ipairs(FLEETS) do
    local views = make_fleet(version.settings, fleet[2])
    observe(script, views)
    if rig.errors[1] then
      return ("%s\n      with %s"):format(rig.errors[1], fleet[1])
    end
    for _, sample in ipairs(REQUESTS) do
      local request = tables.copy(sample[2])
      request.model = views[1].model
      rig:send(request, views)
      if rig.errors[1] then
        return ("%s\n      with %s and %s"):format(rig.errors[1], sample[1], fleet[1])
      end
    end
  end
end

---@param directory string
---@param settings perigee.Settings
---@return boolean ok
local function check(directory, settings)
  local contents, unreadable = files.read_tree(directory)
  local rig, problem
  if contents then
    local setup = { backends = make_fleet(settings, FLEETS[1][2]), allow_errors = true }
    rig, problem = rigs.new(contents, settings, setup)
  end
  if not rig then
    local located = problem and options.locate(problem, settings.origins)
    io.stderr:write("FAIL  ", located or problem or unreadable, "\n")
    return false
  end

  local checked, all_ok = 0, true
  for _, script in ipairs(rig.version:ordered()) do
    local has_parts = script.bundled
      and not script.is_policy
      and rig.version:has_part_of(script.name)
    if has_parts or not script.bundled then
      local fault = script.missing or exercise(rig, script)
      if fault then
        io.stderr:write("FAIL  ", fault, "\n")
      elseif has_parts then
        io.stdout:write(("ok    lib/%s/ (parts of a bundled plugin)\n"):format(script.name))
      else
        io.stdout:write(
          ("ok    %s (%s)\n"):format(script.file, script.is_policy and "policy" or "plugin")
        )
      end
      checked, all_ok = checked + 1, all_ok and not fault
    end
  end
  for _, name in ipairs(tables.sorted_keys(bundle.OPTIONAL)) do
    if rig.version:has_part_of(name) and not rig.version.scripts[name] then
      io.stdout:write(("skip  lib/%s/ is not used %s\n"):format(name, bundle.OPTIONAL[name].when))
      checked = checked + 1
    end
  end
  if checked == 0 then
    io.stdout:write(("%s has no script; `perigee new NAME` writes one\n"):format(directory))
  end
  return all_ok
end

---@param args string[]
---@return integer status
function M.main(args)
  if tables.index_of(args, "--help") or tables.index_of(args, "-h") then
    return options.report(USAGE, 0)
  end
  local directory = args[1] and args[1]:sub(1, 1) ~= "-" and table.remove(args, 1)
  local settings, message, status = options.load(args, nil, "perigee check")
  if not settings then
    return options.report(message, status)
  end
  directory = directory or settings.script_dir
  if not directory then
    return options.report(USAGE, 2)
  end
  return check(directory, settings) and 0 or 1
end

return M
