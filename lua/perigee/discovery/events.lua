-- Tells scripts' `on_backend` what happens to the backends: in order, and each script in a task of
-- its own, so that one that waits holds up nothing else.
local engines = require("perigee.fleet.engine")
local log = require("perigee.util.log")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

local MAX_UNHEARD = 16384

-- The states that a backend in the fleet can enter, each with the event that ends it.
local ENDED_BY = { slept = "woke", down = "up" }
local ENDS = { woke = "slept", up = "down" }

---@class perigee.Listener
---@field script perigee.LoadedScript
---@field unheard perigee.BackendEvent[]
---@field signal perigee.core.Signal

---@type table<perigee.Listener, true>
local listeners = {}

-- The backends that serve a model, with the states that they are in.
---@type table<string, { entry: perigee.BackendEntry, states: table<string, true> }>
local present = {}

---@param kind perigee.BackendEventKind
---@param backend perigee.BackendEntry|table
---@param is_initial boolean
---@return perigee.BackendEvent
function M.new_event(kind, backend, is_initial)
  return {
    kind = kind,
    url = backend.url,
    models = tables.copy(backend.models or {}),
    role = backend.role,
    labels = tables.copy(backend.labels),
    engine_kind = backend.engine_kind,
    time = system.wall_time(),
    initial = is_initial,
  }
end

---@param listener perigee.Listener
---@param event perigee.BackendEvent
local function post(listener, event)
  local file = listener.script.file
  if #listener.unheard >= MAX_UNHEARD and not event.initial then
    return log.seldom(
      "on_backend " .. file,
      "warning",
      file .. ": on_backend is behind, and misses events"
    )
  end
  table.insert(listener.unheard, event)
  listener.signal:notify()
end

---@param kind perigee.BackendEventKind
---@param entry perigee.BackendEntry
local function post_to_all(kind, entry)
  for listener in pairs(listeners) do
    post(listener, M.new_event(kind, entry, false))
  end
end

-- Says what state a backend is in. Scripts hear of it only if that is a change.
---@param kind perigee.BackendEventKind one that enters or ends a state
---@param entry perigee.BackendEntry
function M.emit(kind, entry)
  local known, state = present[entry.url], ENDS[kind] or kind
  local is_in_state = ENDED_BY[kind] and true or nil
  if known and known.states[state] ~= is_in_state then
    known.states[state] = is_in_state
    post_to_all(kind, entry)
  end
end

-- Finds out who came and who went.
---@param entries perigee.BackendEntry[] the whole fleet
function M.follow(entries)
  local departed = present
  present = {}
  for _, entry in ipairs(entries) do
    local url = entry.url
    if entry.models and entry.models[1] and not present[url] then
      if not departed[url] then
        post_to_all("came", entry)
      end
      -- A copy, so that `went` can still say what it served.
      present[url] =
        { entry = tables.copy(entry), states = departed[url] and departed[url].states or {} }
      departed[url] = nil
    end
  end
  for _, url in ipairs(tables.sorted_keys(departed)) do
    post_to_all("went", departed[url].entry)
  end
end

---@param listener perigee.Listener
local function deliver(listener)
  local script = listener.script
  while listeners[listener] do
    local batch = listener.unheard
    listener.unheard = {}
    engines.refresh()
    for i = 1, #batch do
      if listeners[listener] then
        script.version:notify(script, "on_backend", batch[i])
      end
    end
    listener.signal:wait()
  end
end

-- A new version starts with no memory, so it first hears how things stand.
-- The old one hears no more.
---@param version perigee.Version
function M.start(version)
  for listener in pairs(listeners) do
    listener.signal:notify()
  end
  listeners = {}
  for _, script in ipairs(version:ordered()) do
    if script.handlers.on_backend and not script.missing then
      local listener = { script = script, unheard = {}, signal = task.signal() }
      listeners[listener] = true
      for _, url in ipairs(tables.sorted_keys(present)) do
        post(listener, M.new_event("came", present[url].entry, true))
        for _, state in ipairs(tables.sorted_keys(present[url].states)) do
          post(listener, M.new_event(state, present[url].entry, true))
        end
      end
      task.spawn(deliver, listener)
    end
  end
end

return M
