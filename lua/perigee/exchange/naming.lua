-- What a request names other than by a model's own name: an alias, and an engine's id.
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")
local ids = require("perigee.fleet.ids")
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local M = {}

-- Any other `id` is the client's word to the engine, and is passed on.
local UUID = "^%x+%-%x+%-%x+%-%x+%-%x+$"

-- Scripts and metrics see only the model's own name. An alias of an alias is not followed.
---@param s perigee.State
---@param aliases table<string, string>
function M.resolve_alias(s, aliases)
  local model = aliases[s.model]
  if model then
    edits.set_raw(s, "model", json.encode(model))
    s.original_model = model
  end
end

-- Pins the request to the engine that its query names, if it names one.
---@param s perigee.State
---@return perigee.Failure?
function M.pin(s)
  local id, rest = ids.take_from(s.query)
  if not (id and id:find(UUID)) then
    return nil
  end
  local entry = ids.find(id)
  if not entry then
    return failures.unknown_engine(id)
  elseif not tables.index_of(entry.models or {}, s.model) then
    return failures.not_on_engine(id, s.model)
  end
  s.pinned, s.query = entry.url, rest
end

return M
