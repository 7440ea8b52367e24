-- The control thread's part in access: it gives the core the public port's certificate, keys and
-- origins, and keeps the first two fresh.
local caller = require("perigee.exchange.caller")
local core = require("perigee.core.access")
local key_files = require("perigee.access.key_files")
local registry = require("perigee.core.registry")
local system = require("perigee.core.system")
local text = require("perigee.util.text")
local watch = require("perigee.access.watch")

local M = {}

---@param settings perigee.Settings
---@return string? problem
local function start_tls(settings)
  local chain_path = assert(settings.tls_cert_file)
  local key_path = settings.tls_key_file or chain_path
  local name = "perigee_tls_certificate_expiry_timestamp_seconds"
  local expiry = registry.family("gauge", name, "When the certificate in use expires.")

  local function apply(contents, is_first)
    local chain, key = text.clean(contents[chain_path]), text.clean(contents[key_path])
    -- At start there is no better one, and some clients do not check.
    local left, cause = core.set_certificate(chain, key, is_first)
    if not left then
      return ("%s (--tls-cert-file %s, --tls-key-file %s)"):format(cause, chain_path, key_path)
    end
    local ends = math.floor(system.wall_time()) + left
    local date = os.date("!%Y-%m-%d %H:%M UTC", ends)
    expiry:series():set(ends)
    if left > 0 then
      system.log("info", "certificate: loaded, valid until " .. date)
    else
      system.log("warning", "certificate: loaded, but it expired on " .. date)
    end
  end
  return watch.start({ name = "certificate", paths = { chain_path, key_path }, apply = apply })
end

---@param keys perigee.ApiKey[]
---@return string? problem
local function install_keys(keys)
  local identities, origins, count = {}, {}, 0
  for _, entry in ipairs(keys) do
    local identity, earlier = caller.identity(entry.name, entry.labels), identities[entry.key]
    if earlier and earlier ~= identity then
      local template = "%s: the same key as %s, with another name or other labels"
      return template:format(entry.origin, origins[entry.key])
    end
    count = count + (earlier and 0 or 1)
    identities[entry.key], origins[entry.key] = identity, entry.origin
  end
  core.set_keys(identities)
  system.log(count == 0 and "warning" or "info", ("keys: %d loaded"):format(count))
end

---@param settings perigee.Settings
---@return string? problem
local function start_keys(settings)
  local paths, parsers = {}, {}
  if settings.api_key_file then
    paths[1], parsers[1] = settings.api_key_file, key_files.parse_lines
  end
  if settings.key_file then
    paths[#paths + 1], parsers[#paths + 1] = settings.key_file, key_files.parse_named
  end

  local function apply(contents)
    local keys = {}
    if settings.api_key then
      keys[1] =
        { key = settings.api_key, name = key_files.DEFAULT_NAME, labels = {}, origin = "--api-key" }
    end
    for i, path in ipairs(paths) do
      local more, problem = parsers[i](contents[path], path)
      if not more then
        return problem
      end
      table.move(more, 1, #more, #keys + 1, keys)
    end
    return install_keys(keys)
  end
  return watch.start({ name = "keys", paths = paths, apply = apply })
end

-- Before any worker starts.
---@param settings perigee.Settings
---@return string? problem
function M.start(settings)
  for _, origin in ipairs(settings.cors_origins or {}) do
    core.allow_origin(origin)
  end
  return settings.tls_cert_file and start_tls(settings)
    or settings.needs_key and start_keys(settings)
    or nil
end

M.reload = watch.force

return M
