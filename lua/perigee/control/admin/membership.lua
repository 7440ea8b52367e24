-- POST and DELETE /admin/backends: the backends that the operator adds while the router runs.
local backends = require("perigee.options.backends")
local discovery = require("perigee.discovery")
local json = require("perigee.core.json")
local reply = require("perigee.control.admin.reply")
local router = require("perigee.exchange.router")
local system = require("perigee.core.system")
local urls = require("perigee.util.url")
local yaml = require("perigee.util.yaml")

local M = {}

local SOURCE = "admin"
local MAX_BODY = 2 ^ 20

---@param wanted perigee.Url
---@param entries perigee.BackendEntry[]
---@return perigee.BackendEntry? found
---@return perigee.BackendEntry[] others
local function find(wanted, entries)
  local identity, found, others = backends.identity(wanted), nil, {}
  for _, entry in ipairs(entries) do
    if backends.identity(entry) == identity then
      found = entry
    else
      others[#others + 1] = entry
    end
  end
  return found, others
end

---@param s perigee.State
---@param entry perigee.BackendEntry
local function refuse_foreign(s, entry)
  local message = "%s comes from the source %s. Change it there, or drain it."
  router.refuse(s, 409, "backend_has_source", message:format(entry.url, entry.source))
end

---@param s perigee.State
---@return perigee.BackendEntry? entry
---@return string? cause
local function read_entry(s)
  local body, url = s.host.request.body(s), urls.parameter(s.query, "url")
  if (body == "") == (url == nil) then
    return nil, "give either ?url=URL, or a body with the backend's fields"
  elseif #body > MAX_BODY then
    return nil, ("the body is larger than %d bytes"):format(MAX_BODY)
  elseif url then
    return backends.discovered(url, s.version.settings)
  end
  local fields, problem = yaml.parse(body, "body")
  if not fields then
    return nil, problem --[[@as string]]
  end
  return backends.discovered(fields, s.version.settings)
end

-- Answers once the engine has been asked what it serves.
---@param s perigee.State
function M.add(s)
  local entry, cause = read_entry(s)
  if not entry then
    return router.refuse(s, 400, "invalid_backend", ("Cannot add the backend: %s."):format(cause))
  end
  local known = find(entry, discovery.description.entries)
  if known and known.source ~= SOURCE then
    return refuse_foreign(s, known)
  end
  local _, entries = find(entry, discovery.given_by(SOURCE))
  entries[#entries + 1] = entry
  discovery.set(SOURCE, entries)
  system.log(
    "info",
    ("%s is %s, by the admin API"):format(entry.url, known and "changed" or "added")
  )
  discovery.await_probes(entry)
  discovery.publish()
  local models = (find(entry, discovery.description.entries) or entry).models or {}
  reply.json(s, { url = entry.url, models = json.array({ unpack(models) }) })
end

---@param s perigee.State
function M.remove(s)
  local given = urls.parameter(s.query, "url") or ""
  if given == "" then
    return router.refuse(s, 400, "missing_url", "Name the backend in the query, as ?url=URL.")
  end
  local wanted = urls.parse(given)
  local known = wanted and find(wanted, discovery.description.entries)
  local own, others = nil, {}
  if wanted then
    own, others = find(wanted, discovery.given_by(SOURCE))
  end
  if own then
    discovery.set(SOURCE, others)
    discovery.publish()
    system.log("info", own.url .. " is removed, by the admin API")
    return reply.json(s, { url = own.url })
  elseif known then
    return refuse_foreign(s, known)
  end
  router.refuse(s, 404, "backend_not_found", ("There is no backend %s."):format(urls.quote(given)))
end

return M
