-- Keeps the certificate or the keys in step with the files that they come from.
local poller = require("perigee.util.poller")
local registry = require("perigee.core.registry")
local system = require("perigee.core.system")

local M = {}

local POLL_SECONDS = 0.5
local MAX_FILE = 4 * 1024 * 1024

---@class perigee.Watched
---@field name string for the log and the metric
---@field paths string[]
---@field apply fun(contents: table<string, string>, is_first: boolean): string? returns a problem

---@type fun()[]
local forcers = {}

---@param paths string[]
---@return table<string, string>? contents by path
---@return string stamp_or_problem differs whenever the contents do
local function read(paths)
  local contents, parts = {}, {}
  for i, path in ipairs(paths) do
    local bytes, problem = poller.read_file(path, MAX_FILE)
    if not bytes then
      return nil, assert(problem)
    end
    contents[path], parts[i] = bytes, #bytes .. ":" .. bytes
  end
  return contents, table.concat(parts)
end

---@param watched perigee.Watched
---@param handled string the stamp of what is in use
local function follow(watched, handled)
  local help = "Attempts to replace the certificate or the API keys, by result."
  local reloads =
    registry.family("counter", "perigee_access_reloads_total", help, { "what", "result" })
  local succeeded, failed =
    reloads:series(watched.name, "ok"), reloads:series(watched.name, "failed")
  local polled = { seconds = POLL_SECONDS }
  function polled.read()
    return read(watched.paths)
  end
  function polled.on_change(contents, stamp)
    local problem = stamp ---@type string?
    if contents then
      problem = select(2, xpcall(watched.apply, debug.traceback, contents, false))
    end
    if problem then
      system.log("error", ("%s: reload failed, nothing changes: %s"):format(watched.name, problem))
    end
    local count = problem and failed or succeeded
    count:add(1)
  end
  forcers[#forcers + 1] = poller.start(polled, handled)
end

-- Applies the files now, and again whenever they change.
---@param watched perigee.Watched
---@return string? problem
function M.start(watched)
  local contents, stamp = read(watched.paths)
  if not contents then
    return watched.name .. ": " .. stamp
  end
  local problem = watched.apply(contents, true)
  if problem then
    return watched.name .. ": " .. problem
  elseif watched.paths[1] then
    follow(watched, stamp)
  end
end

-- Applies them all again soon, changed or not.
function M.force()
  for _, force in ipairs(forcers) do
    force()
  end
end

return M
