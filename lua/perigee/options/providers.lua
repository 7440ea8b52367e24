-- --external-providers-config: production-stack's file of hosted APIs, as backends and aliases.
local backends = require("perigee.options.backends")
local config_file = require("perigee.options.file")
local profiles = require("perigee.profiles")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local values = require("perigee.options.values")

local M = {}

local ROOT_KEY = "external_providers"
local DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
local NO_HEADERS = "a backend has no headers of its own; set them in a plugin, with req:set_header"

-- By key: an option to parse it as, or false for one that is read in another way.
---@type table<string, perigee.Option|false>
local PROVIDER_KEYS = {
  name = { name = "name", type = "string", required = true },
  type = { name = "type", type = "choice", choices = { "openai" }, required = true },
  api_base = false,
  api_key_env_var = { name = "api_key_env_var", type = "string" },
  timeout = { name = "timeout", type = "number" },
  max_retries = { name = "max_retries", type = "integer" },
  models = false,
  custom_headers = false,
}
---@type table<string, perigee.Option|false>
local MODEL_KEYS = {
  id = { name = "id", type = "string", required = true },
  type = { name = "type", type = "string" },
  aliases = { name = "aliases", type = "list" },
}
local REPLACEMENTS = { timeout = "--request-timeout", max_retries = "--max-attempts" }

---@param value any
---@return boolean
local function is_list(value)
  return type(value) == "table" and value[1] ~= nil
end

---@param file perigee.ConfigFile
---@param list table
---@param index integer
---@param keys table<string, perigee.Option|false>
---@return table? read
---@return string? cause
local function read_item(file, list, index, keys)
  local item, at, read = list[index], file.locate({ list, index }), {}
  if type(item) ~= "table" or is_list(item) then
    return nil, at .. ': expected "key: value" lines'
  end
  for _, key in ipairs(tables.sorted_keys(item)) do
    local option, cause = keys[key], nil
    if option then
      local given = file.context.written(item, key) or item[key]
      read[key], cause = values.parse(option, given, file.context)
    elseif option == nil then
      cause = "unknown key" .. suggest.hint(key, tables.sorted_keys(keys))
    end
    if cause then
      return nil, ("%s: %s: %s"):format(file.locate({ item, key }), text.quote(key), cause)
    end
  end
  for _, key in ipairs(tables.sorted_keys(keys)) do
    if keys[key] and keys[key].required and not read[key] then
      return nil, ("%s: %s is required"):format(at, key)
    end
  end
  return read
end

---@param file perigee.ConfigFile
---@param list table
---@param aliases table<string, string> is added to
---@return string[]? ids
---@return string? cause
local function read_models(file, list, aliases)
  local ids = {}
  for i in ipairs(list) do
    local model, cause = read_item(file, list, i, MODEL_KEYS)
    if not model then
      return nil, cause
    end
    ids[i] = model.id
    for _, alias in ipairs(model.aliases or {}) do
      if (aliases[alias] or model.id) ~= model.id then
        local at = file.locate({ list[i], "aliases" })
        return nil, ("%s: aliases: %s stands for another model"):format(at, text.quote(alias))
      end
      aliases[alias] = model.id
    end
  end
  return ids
end

---@param settings perigee.Settings
---@param entry perigee.BackendEntry
---@return string? cause
local function add_backend(settings, entry)
  for _, known in ipairs(settings.backends) do
    if backends.identity(known) == backends.identity(entry) then
      return backends.merge(known, entry)
    end
  end
  table.insert(settings.backends, entry)
  settings.warnings[#settings.warnings + 1] = backends.warning(entry)
end

---@param settings perigee.Settings
---@param file perigee.ConfigFile
---@param list table
---@param index integer
---@param env table<string, string>
---@return string? cause
local function add_provider(settings, file, list, index, env)
  local item = list[index]
  local function origin(key)
    return ("%s: %s"):format(file.locate({ item, key }) or file.locate({ list, index }), key)
  end
  local provider, problem = read_item(file, list, index, PROVIDER_KEYS)
  if not provider then
    return problem
  elseif item.custom_headers ~= nil and not tables.equal(item.custom_headers, {}) then
    return origin("custom_headers") .. ": " .. NO_HEADERS
  elseif not is_list(item.models) then
    return origin("models") .. ": expected a list, each item with an id"
  end
  local models, fault = read_models(file, item.models, settings.static_aliases)
  if not models then
    return fault
  end
  local fields = { url = item.api_base, models = models, engine_kind = profiles.PLAIN_KIND }
  fields.labels = { provider = provider.name }
  local entry, cause = backends.build(fields)
  if not entry then
    return origin("api_base") .. ": " .. cause
  end
  local variable = provider.api_key_env_var or DEFAULT_KEY_VARIABLE
  entry.key, cause = values.parse({ name = "key", type = "secret" }, env[variable] or "", {})
  if not entry.key then
    -- The name is not repeated, since it may be the key itself, written in the wrong place.
    local subject = provider.api_key_env_var and "the variable" or DEFAULT_KEY_VARIABLE
    return ("%s: %s"):format(origin("api_key_env_var"), cause or subject .. " is not set")
  end
  for _, key in ipairs(tables.sorted_keys(REPLACEMENTS)) do
    local warning = ("%s has no effect: use %s"):format(origin(key), REPLACEMENTS[key])
    settings.warnings[#settings.warnings + 1] = provider[key] and warning
  end
  cause = add_backend(settings, entry)
  return cause and origin("api_base") .. ": " .. cause
end

-- After the static backends have been filled in.
---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@param env table<string, string>
---@return string? cause
function M.fill(settings, given, env)
  local path = settings.external_providers_config
  if not path then
    return settings.service_discovery == "external-only"
        and given.service_discovery.origin .. ": external-only needs --external-providers-config"
      or nil
  end
  local file, problem = config_file.open(path)
  if not file then
    return problem
  end
  local list = file.root[ROOT_KEY] or file.root
  if not is_list(list) then
    local at = file.locate({ file.root, ROOT_KEY }) or path .. ":1"
    return ("%s: %s: expected a list of providers"):format(at, ROOT_KEY)
  end
  settings.static_aliases = tables.copy(settings.static_aliases)
  for i in ipairs(list) do
    problem = problem or add_provider(settings, file, list, i, env)
  end
  return problem
end

return M
