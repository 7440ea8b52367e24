-- /admin/requests: the last requests' timelines.
local reply = require("perigee.control.admin.reply")
local router = require("perigee.exchange.router")
local timelines = require("perigee.timelines")
local url = require("perigee.util.url")

local M = {}

local DEFAULT_LIMIT = 100
-- An answer is built whole, on the thread that also reloads scripts and watches backends.
local MAX_LIMIT = 1000

---@param s perigee.State
---@param name string
---@param default integer
---@return integer? count nil after a refusal
local function read_count(s, name, default)
  local given = url.parameter(s.query, name)
  if given and not given:find("^%d+$") then
    return router.refuse(s, 400, "invalid_" .. name, name .. " must be a whole number.")
  end
  return math.min(tonumber(given) or default, s.version.settings.request_history)
end

---@param s perigee.State
function M.list(s)
  local limit = read_count(s, "limit", DEFAULT_LIMIT)
  local offset = limit and read_count(s, "offset", 0)
  if not (limit and offset) then
    return
  end
  limit = math.min(limit, MAX_LIMIT)
  reply.json(s, { requests = timelines.recent(limit, offset) })
end

-- Of several requests with one id, the latest.
---@param s perigee.State
---@param rest string
function M.show(s, rest)
  local kept = s.version.settings.request_history
  local timeline = timelines.find(url.unescape(rest))
  if timeline then
    return reply.json(s, timeline)
  end
  local message = "None of the last %d finished requests has that id (--request-history)."
  router.refuse(s, 404, "request_not_found", message:format(kept))
end

return M
