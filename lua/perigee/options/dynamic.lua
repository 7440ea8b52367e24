-- The dynamic configuration file: which keys may change in a running router, and which are shown.
local tables = require("perigee.util.tables")

local M = {}

-- What has to follow a change of each key; the fleet always does. Any other key needs a restart.
local FOLLOWERS = {
  static_backends = "fleet",
  static_models = "fleet",
  static_model_labels = "fleet",
  static_model_types = "fleet",
  static_roles = "fleet",
  static_aliases = "fleet",
  static_backend_health_checks = "fleet",
  static_backend_health_check_interval = "fleet",
  static_backend_health_check_timeout_seconds = "fleet",
  service_discovery = "kubernetes",
  k8s_namespace = "kubernetes",
  k8s_label_selector = "kubernetes",
  k8s_port = "kubernetes",
  k8s_service_discovery_type = "kubernetes",
  prefill_model_labels = "kubernetes",
  decode_model_labels = "kubernetes",
  routing_logic = "scripts",
  model_policy = "scripts",
  shadow_policy = "scripts",
  session_key = "scripts",
  prefix_min_match_length = "scripts",
  set = "scripts",
  max_attempts = "scripts",
  max_instance_failover_reroute_attempts = "scripts",
}
-- A routing logic can switch these on.
local IMPLIED = { "disaggregation", "precise" }

-- /health needs no key, so it shows only what cannot hold a secret. A script's option can.
local HIDDEN = { set = true }

---@class perigee.DynamicConfig
---@field path string
---@field content string as it was read
---@field values table<string, any> the settings that it bears on, before the router amends any
---@field origins table<string, string> of its own keys
---@field shown table<string, any> for /health

-- Lists and aliases are comma strings, as in production-stack's.
---@param key string
---@param value any
---@return any
local function as_shown(key, value)
  local items = {}
  if key == "static_aliases" then
    for i, alias in ipairs(tables.sorted_keys(value)) do
      items[i] = alias .. ":" .. value[alias]
    end
  elseif type(value) == "table" and value[1] ~= nil then
    for i, item in ipairs(value) do
      items[i] = item or "" -- a model without a type
    end
  else
    return value
  end
  return table.concat(items, ",")
end

---@param file perigee.ConfigFile
---@param settings perigee.Settings with the file merged in
---@param given table<string, perigee.Given>
---@return perigee.DynamicConfig
function M.describe(file, settings, given)
  local origins, shown = {}, { service_discovery = settings.service_discovery }
  for key, entry in pairs(file.given) do
    origins[key] = entry.origin
  end
  for key in pairs(FOLLOWERS) do
    if given[key] and given[key].value ~= nil and not HIDDEN[key] then
      shown[key] = as_shown(key, given[key].value)
    end
  end
  return {
    path = file.path,
    content = file.content,
    values = tables.copy(settings),
    origins = origins,
    shown = shown,
  }
end

-- Only a key that a file has can differ by its doing. Another's default may just have moved.
---@param old perigee.DynamicConfig
---@param new perigee.DynamicConfig
---@return string? cause
local function find_fixed_change(old, new)
  local origins = tables.copy(new.origins)
  for key in pairs(old.origins) do
    origins[key] = origins[key] or ("%s: %s"):format(new.path, key)
  end
  for _, key in ipairs(IMPLIED) do
    origins[key] = origins[key] or ("%s: %s"):format(origins.routing_logic or new.path, key)
  end
  for _, key in ipairs(tables.sorted_keys(origins)) do
    if not FOLLOWERS[key] and not tables.equal(old.values[key], new.values[key]) then
      return origins[key] .. ": cannot change while the router runs; restart it"
    end
  end
end

-- Gives `settings` the new values of the keys that may change.
---@param settings perigee.Settings
---@param new perigee.DynamicConfig
function M.amend(settings, new)
  for key in pairs(FOLLOWERS) do
    settings[key] = new.values[key]
  end
  settings.backends = new.values.backends
end

---@param old perigee.DynamicConfig
---@param new perigee.DynamicConfig
---@return table<string, true>? affected the followers; nil if the change cannot be made
---@return string? cause
function M.compare(old, new)
  local cause = find_fixed_change(old, new)
  if cause then
    return nil, cause
  end
  local affected = {}
  for key, follower in pairs(FOLLOWERS) do
    affected[follower] = affected[follower]
      or not tables.equal(old.values[key], new.values[key])
      or nil
  end
  return affected
end

return M
