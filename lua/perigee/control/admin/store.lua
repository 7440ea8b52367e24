-- /admin/store: what the scripts' stores hold, and purging them.
local core = require("perigee.core.store")
local json = require("perigee.core.json")
local labels = require("perigee.store.labels")
local reply = require("perigee.control.admin.reply")
local router = require("perigee.exchange.router")
local system = require("perigee.core.system")
local url = require("perigee.util.url")

local M = {}

---@param s perigee.State
function M.show(s)
  local settings, state = s.version.settings, core.describe()
  reply.json(s, {
    directory = settings.store_dir or json.null,
    max_bytes = settings.semantic_cache_size,
    indexing = state.is_indexing,
    stores = json.object(state.stores),
  })
end

-- Strict, since a tag that was passed over would purge more than was meant.
---@param query string?
---@return string? name
---@return string tags or the problem
local function read_query(query)
  local given = {}
  for part in (query or ""):gmatch("[^&]+") do
    local name, value = part:gsub("%+", " "):match("^([^=]+)=(.*)$")
    if not name or given[url.unescape(name)] then
      return nil, "each parameter must be TAG=VALUE, and come once"
    end
    given[url.unescape(name)] = url.unescape(value)
  end
  local name = given.name
  given.name = nil
  if not labels.is_name(name) then
    return nil, "name must be a store's: " .. labels.NAME_RULE
  end
  local tags, problem = labels.encode_tags(given)
  return tags and name, tags or assert(problem)
end

---@param s perigee.State
function M.purge(s)
  local name, tags = read_query(s.query)
  if not name then
    return router.refuse(s, 400, "invalid_query", ("Cannot purge: %s."):format(tags))
  elseif not core.is_wanted() then
    return router.refuse(s, 404, "store_not_found", "No script uses a store.")
  end
  local count, problem =
    core.run({ verb = "purge", name = name, tags = tags, now = system.wall_time() })
  if not count then
    return router.refuse(s, 503, "store_failed", ("Cannot purge: %s."):format(problem))
  end
  reply.json(s, { purged = count })
end

return M
