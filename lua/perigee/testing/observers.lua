-- What `on_stats` and `on_backend` are given, made from fake backends.
local events = require("perigee.discovery.events")
local snapshots = require("perigee.stats.snapshot")
local tables = require("perigee.util.tables")

local M = {}

M.EVENT_KINDS = { "came", "down", "up", "slept", "woke", "went" }

---@param view perigee.Backend
---@return table
local function entry_of(view)
  local entry = tables.copy(view) --[[@as table]]
  entry.models = { view.model }
  return entry
end

---@param views perigee.Backend[]
---@param interval number
---@return perigee.Snapshot
function M.snapshot(views, interval)
  local backends, by_url = {}, {}
  for _, view in ipairs(views) do
    if by_url[view.url] then
      table.insert(by_url[view.url].models, view.model)
    else
      local rank = tables.copy(view.engine) --[[@as table]]
      rank.age, rank.ranks, rank.resets, rank.lora_running, rank.lora_waiting =
        nil, nil, nil, nil, nil
      rank.rank = next(rank) and "0"
      by_url[view.url] =
        snapshots.of_backend(entry_of(view), view, tables.copy(view.engine), { rank.rank and rank })
      backends[#backends + 1] = by_url[view.url]
    end
  end
  return snapshots.new(backends, interval, {})
end

---@param kind perigee.BackendEventKind
---@param view perigee.Backend
---@param is_initial? boolean
---@return perigee.BackendEvent
function M.event(kind, view, is_initial)
  if not tables.index_of(M.EVENT_KINDS, kind) then
    error("the kind of an event must be one of " .. table.concat(M.EVENT_KINDS, ", "), 0)
  end
  return events.new_event(kind, entry_of(view), is_initial or false)
end

return M
