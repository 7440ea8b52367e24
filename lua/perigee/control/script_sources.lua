-- Makes each script that has `discover` a source of backends. They outlast a reload, and go when no
-- script of that name has the handler any more.
local discover = require("perigee.scripts.discover")
local discovery = require("perigee.discovery")
local node = require("perigee.node")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

local FIRST_CALL_SECONDS = 3
local POLL_SECONDS = 0.005

-- Each source that may have backends, and the last script that has been called for it.
---@type table<string, perigee.LoadedScript|false>
local callers = {}

---@param script perigee.LoadedScript
---@return string
local function source_of(script)
  return "script " .. script.name
end

-- Waits.
---@param script perigee.LoadedScript
function M.refresh(script)
  local entries, source = discover.call(script), source_of(script)
  if entries and node.live == script.version then
    callers[source] = callers[source] or false
    if not tables.equal(entries, discovery.given_by(source)) then
      discovery.swap(source, entries)
    end
  end
  if node.live == script.version then
    callers[source] = script
  end
end

-- Waits a while for the version's first calls, and only then drops the sources that it lacks, so
-- that a renamed script leaves no gap.
---@param version perigee.Version
function M.settle(version)
  local wanted, deadline = {}, system.monotonic() + FIRST_CALL_SECONDS
  for _, script in ipairs(version:ordered()) do
    if script.handlers.discover and not script.missing then
      local source = source_of(script)
      wanted[source] = true
      while callers[source] ~= script and system.monotonic() < deadline do
        task.sleep(POLL_SECONDS)
      end
    end
  end
  for source in pairs(node.live == version and callers or {}) do
    if not wanted[source] then
      callers[source] = nil
      discovery.set(source, {})
    end
  end
end

return M
