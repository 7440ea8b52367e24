-- The options of disaggregated serving: the protocol, and each backend's role.
local tables = require("perigee.util.tables")
local url = require("perigee.util.url")

local M = {}

M.ROLES = { "both", "encode", "prefill", "decode" }
M.PROTOCOLS = {
  "nixl",
  "layerwise",
  "sglang",
  "trtllm",
  "disaggregated_prefill",
  "disaggregated_prefill_orchestrated",
}

-- production-stack's routing logics that are protocols here, and the policy that each has there.
local LOGICS = { disaggregated_prefill = false, disaggregated_prefill_orchestrated = "roundrobin" }
local ONLY_WITH = {
  bootstrap_port = "sglang",
  metaserver_host = "layerwise",
  metaserver_port = "layerwise",
  metaserver_url = "layerwise",
  no_disagg_request_id = "trtllm",
}

-- The role that a backend's labels give it.
---@param labels table<string, string>
---@param settings perigee.Settings
---@return string? role nil if they are at fault
---@return string? cause
local function role_of(labels, settings)
  local named = labels[settings.role_label]
  if named and not tables.index_of(M.ROLES, named) then
    local cause = "label %s must be one of %s, not %s"
    return nil, cause:format(settings.role_label, table.concat(M.ROLES, ", "), url.quote(named))
  end
  local prefills = tables.index_of(settings.prefill_model_labels or {}, labels.model)
  local decodes = tables.index_of(settings.decode_model_labels or {}, labels.model)
  return named
    or prefills and not decodes and "prefill"
    or decodes and not prefills and "decode"
    or "both"
end

---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@return string? cause
local function choose_protocol(settings, given)
  local logic = settings.routing_logic
  if logic and LOGICS[logic] ~= nil then
    if (settings.disaggregation or logic) ~= logic then
      return ("%s: %s is a protocol, and --disaggregation names another"):format(
        given.routing_logic.origin,
        logic
      )
    end
    settings.disaggregation, settings.routing_logic = logic, LOGICS[logic] or nil
  end
  for _, key in ipairs(tables.sorted_keys(ONLY_WITH)) do
    if given[key] and given[key].value and settings.disaggregation ~= ONLY_WITH[key] then
      return ("%s: needs --disaggregation %s"):format(given[key].origin, ONLY_WITH[key])
    end
  end
end

---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@return string? cause
local function check_metaserver(settings, given)
  local host = settings.metaserver_host
  if settings.metaserver_url then
    local parsed, cause = url.parse(settings.metaserver_url)
    settings.metaserver_url = parsed and parsed.url:gsub("/v1/metaserver$", "")
    return not parsed and given.metaserver_url.origin .. ": " .. cause or nil
  elseif host == "0.0.0.0" or host == "::" then
    return ("%s: engines cannot call %s; give --metaserver-url too"):format(
      given.metaserver_host.origin,
      host
    )
  end
  local is_remote = settings.service_discovery ~= "static"
  for _, entry in ipairs(settings.backends) do
    is_remote = is_remote or entry.role == "decode" and not url.is_loopback(entry.host)
  end
  if is_remote and url.is_loopback(host) then
    local warning = "decode engines on other machines cannot call %s back; give --metaserver-host"
    table.insert(settings.warnings, warning:format(host))
  end
end

-- Gives an entry the role that its labels name, and the protocol's key.
---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return string? cause
function M.complete(entry, settings)
  local role, cause = role_of(entry.labels, settings)
  entry.role = entry.role == "both" and role or entry.role
  entry.key = entry.key or settings.protocol_key
  return cause
end

-- A role is the engine's, so the labels of its models must agree on it.
---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return string? cause
local function check_models_labels(entry, settings)
  local labels = tables.copy(entry.labels)
  for _, traits in pairs(entry.role == "both" and entry.by_model or {}) do
    labels.model = traits.label
    if role_of(labels, settings) ~= role_of(entry.labels, settings) then
      return "its models' labels give it two roles"
    end
  end
end

-- Whether the protocol has decode engines call the router.
---@param settings perigee.Settings
---@return boolean
function M.has_metaserver(settings)
  return settings.disaggregation == ONLY_WITH.metaserver_port
end

-- After the backends have been filled in.
---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@param env table<string, string>
---@return string? cause
function M.fill(settings, given, env)
  local problem = choose_protocol(settings, given)
  if problem then
    return problem
  end
  local key = settings.disaggregation == "disaggregated_prefill" and env.OPENAI_API_KEY
  settings.protocol_key = key and key:match("^%g+$") or nil
  for _, entry in ipairs(settings.backends) do
    local cause = check_models_labels(entry, settings) or M.complete(entry, settings)
    if cause then
      return ("backend %s: %s"):format(entry.url, cause)
    end
  end
  return M.has_metaserver(settings) and check_metaserver(settings, given) or nil
end

return M
