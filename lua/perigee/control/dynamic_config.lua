-- Watches the file of --dynamic-config-yaml or --dynamic-config-json, and applies each change whole
-- or not at all.
local config_file = require("perigee.options.file")
local discovery = require("perigee.discovery")
local dynamic = require("perigee.options.dynamic")
local kubernetes = require("perigee.kubernetes")
local node = require("perigee.node")
local options = require("perigee.options")
local poller = require("perigee.util.poller")
local registry = require("perigee.core.registry")
local releases = require("perigee.control.releases")
local reload = require("perigee.control.reload")
local shortage = require("perigee.util.shortage")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local workers = require("perigee.threads.workers")

local M = {}

local POLL_SECONDS = 0.1

---@param settings perigee.Settings
---@param config? perigee.DynamicConfig
local function describe_fleet(settings, config)
  local aliases = settings.static_aliases
  discovery.description.aliases = next(aliases) and aliases or nil
  discovery.description.dynamic_config = config and config.shown
end

-- The workers keep the old fleet until they take up the new scripts, so that no request sees half
-- of a change.
---@param settings perigee.Settings
---@param config perigee.DynamicConfig
---@param affected table<string, true>
---@return string? problem
local function apply(settings, config, affected)
  local amended = tables.copy(settings)
  dynamic.amend(amended, config)
  local refusal = affected.kubernetes and kubernetes.check(amended)
  if refusal then
    return refusal
  end
  local function change_fleet()
    workers.ask({ kind = "hold_fleet" })
    if affected.kubernetes then
      local problem = kubernetes.follow(amended)
      if problem then
        return problem
      end
      discovery.await_probes()
    end
    dynamic.amend(settings, config)
    dynamic.amend(assert(node.live).settings, config) -- a copy, once the scripts have had a change
    describe_fleet(settings, config)
    discovery.swap("static", settings.backends)
  end
  local problem
  if affected.scripts then
    problem = releases.reconfigure(amended, change_fleet)
  else
    problem = change_fleet()
  end
  workers.ask({ kind = "release_fleet" })
  return problem
end

---@param settings perigee.Settings
---@param live perigee.DynamicConfig
---@param content string
---@return perigee.DynamicConfig? applied
---@return string? problem
local function take_up(settings, live, content)
  local config, problem = options.with_dynamic_file(settings, content)
  if not config then
    return nil, problem
  end
  local affected, cause = dynamic.compare(live, config)
  if not affected then
    return nil, cause
  end
  cause = reload.in_turn(function()
    return apply(settings, config, affected)
  end)
  if cause then
    return nil, options.locate(cause, config.origins) or config.path .. ": " .. cause
  end
  for _, warning in ipairs(config.values.warnings) do
    if not tables.index_of(live.values.warnings, warning) then
      system.log("warning", warning)
    end
  end
  return config
end

---@param settings perigee.Settings
---@param live perigee.DynamicConfig
local function watch(settings, live)
  local reloads = registry.family(
    "counter",
    "perigee_config_reloads_total",
    "Changes of the dynamic configuration file, by whether they were applied.",
    { "result" }
  )
  local counts = { ok = reloads:series("ok"), failed = reloads:series("failed") }
  local polled = { seconds = POLL_SECONDS }
  function polled.read()
    local content, problem = config_file.read_text(live.path)
    return content, assert(content or problem)
  end
  function polled.on_change(content, stamp)
    local config, problem = nil, stamp ---@type perigee.DynamicConfig?, string?
    if content then
      config, problem = take_up(settings, live, content)
    end
    if not config and shortage.explains(problem) then
      return true -- the next look tries again
    end
    live = config or live
    counts[config and "ok" or "failed"]:add(1)
    if config then
      system.log("info", "dynamic config: applied " .. live.path)
    else
      system.log("error", "dynamic config: nothing was changed: " .. problem)
    end
  end
  poller.start(polled, live.content)
end

-- Before discovery starts.
---@param settings perigee.Settings
function M.configure(settings)
  describe_fleet(settings, options.dynamic_config_of(settings))
end

-- Once the first scripts are live.
---@param settings perigee.Settings
function M.start(settings)
  local config = options.dynamic_config_of(settings)
  if config then
    watch(settings, config)
  end
end

return M
