-- /admin/cache: the semantic cache's part of the store.
local core = require("perigee.core.store")
local reply = require("perigee.control.admin.reply")
local router = require("perigee.exchange.router")
local store = require("perigee.control.admin.store")
local text = require("perigee.util.text")

local M = {}

local NAME = "semantic_cache" -- of the plugin, and of its store

---@param s perigee.State
---@return boolean refused
local function refuse_if_off(s)
  local is_off = not s.version.scripts[NAME]
  if is_off then
    local message = "The cache is off. Start with --feature-gates SemanticCache=true."
    router.refuse(s, 404, "cache_off", message)
  end
  return is_off
end

---@param s perigee.State
function M.show(s)
  if not refuse_if_off(s) then
    local entries, bytes = core.size(NAME)
    local max_bytes = s.version.settings.semantic_cache_size
    reply.json(s, { entries = entries, bytes = bytes, max_bytes = max_bytes })
  end
end

---@param s perigee.State
function M.purge(s)
  if refuse_if_off(s) then
    return
  end
  for part in (s.query or ""):gmatch("[^&]+") do
    if not (part:find("^model=") or part:find("^caller=")) then
      local message = "Cannot purge by %s: give model=NAME, caller=NAME, both or neither."
      return router.refuse(s, 400, "invalid_query", message:format(text.quote(part)))
    end
  end
  s.query = ("name=%s&%s"):format(NAME, s.query or "")
  store.purge(s)
end

return M
