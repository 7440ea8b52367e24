-- The static list of backends: from --static-backends and --static-models, or from the file.
local backends = require("perigee.options.backends")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")

local M = {}

local NO_BACKENDS = [[
no backends%s. Give the engines' URLs:
  perigee --static-backends http://gpu1:8000,http://gpu2:8000
or list them in a file, and give --config FILE:
  backends:
    - http://gpu1:8000
    - url: http://gpu2:8000
      weight: 2
For backends that come later, give --service-discovery k8s or none.]]

-- What to build a backend from, and how to begin a message about it.
---@alias perigee.BackendSource { fields: any, origin: fun(place?: perigee.OptionPlace): string }

-- The options that go with --static-backends, position by position.
local LISTS = {
  { key = "static_models", field = "models", noun = "model" },
  { key = "static_roles", field = "role", noun = "role" },
  { key = "static_model_labels", field = "labels", noun = "label" },
  { key = "static_model_types", field = "model_type", noun = "type" },
}

---@param entry perigee.Given?
---@return perigee.Given?
local function with_value(entry)
  return entry and entry.value and entry or nil
end

---@param urls perigee.Given
---@param given table<string, perigee.Given>
---@return perigee.BackendSource[]? sources
---@return string? cause
local function from_lists(urls, given)
  local columns = {}
  for _, list in ipairs(LISTS) do
    local column = with_value(given[list.key])
    if column and #column.value ~= #urls.value then
      local template = "%s has %d, but %s has %d: give one %s for each URL"
        .. (list.noun == "model" and ", and repeat a URL that serves several" or "")
      return nil, template:format(urls.origin, #urls.value, column.origin, #column.value, list.noun)
    end
    columns[list.noun] = column
  end
  local sources = {}
  for i, url in ipairs(urls.value) do
    local function cell(noun)
      return columns[noun] and columns[noun].value[i]
    end
    local function origin(place)
      local column = place and columns[place[2] == "model_type" and "type" or place[2]] or urls
      return column.origins and column.origins[i] or column.origin
    end
    local labels = cell("label") and { model = cell("label") }
    local fields = { url = url, model = cell("model"), role = cell("role"), labels = labels }
    fields.model_type = cell("type") or nil
    sources[i] = { fields = fields, origin = origin }
  end
  return sources
end

---@param file perigee.ConfigFile
---@return perigee.BackendSource[]? sources
---@return string? cause
local function from_file(file)
  local list, at = file.root.backends, file.locate({ file.root, "backends" })
  if type(list) == "string" then
    list = text.split_list(list)
  elseif type(list) ~= "table" or (list[1] == nil and next(list)) then
    return nil, at .. ': backends: expected a list, with "- " before each backend'
  end
  local sources = {}
  for i, fields in ipairs(list) do
    local function origin(place)
      return (file.locate(place) or file.locate({ list, i }) or at) .. ": backends"
    end
    sources[i] = { fields = fields, origin = origin }
  end
  return sources
end

---@param given table<string, perigee.Given>
---@param file? perigee.ConfigFile
---@return perigee.BackendSource[]? sources
---@return string? cause
local function choose_sources(given, file)
  local urls = with_value(given.static_backends)
  local listed = file and file.root.backends ~= nil
  if file and listed and urls and urls == file.given.static_backends then
    return nil, urls.origin .. ": the file has a backends list too; keep one of them"
  elseif urls then
    return from_lists(urls, given)
  end
  for _, list in ipairs(listed and LISTS or {}) do
    if with_value(given[list.key]) then
      local advice = "%s: goes with --static-backends; in the backends list, use %s"
      return nil, advice:format(given[list.key].origin, list.field)
    end
  end
  if file and listed then
    return from_file(file)
  end
  return {}
end

---@param settings perigee.Settings
---@return boolean
local function needs_backends(settings)
  return settings.service_discovery == "static" and not settings.external_providers_config
end

-- For a file whose `backends` list replaces them.
---@param given table<string, perigee.Given>
---@return table<string, perigee.Given>
function M.without_lists(given)
  local rest = tables.copy(given)
  rest.static_backends = nil
  for _, list in ipairs(LISTS) do
    rest[list.key] = nil
  end
  return rest
end

-- Fills settings.backends, with one entry for each URL, in the order given.
---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@param file? perigee.ConfigFile
---@param may_be_empty? boolean
---@return string? cause
function M.fill(settings, given, file, may_be_empty)
  local sources, problem = choose_sources(given, file)
  if not sources then
    return problem
  elseif not sources[1] and not may_be_empty and needs_backends(settings) then
    local path = settings.dynamic_config_yaml or settings.dynamic_config_json or settings.config
    return NO_BACKENDS:format(path and " in " .. path or "")
  end
  local context, by_identity = tables.copy(file and file.context or {}), {}
  context.engine_kind, context.capacity = settings.engine_kind, settings.backend_capacity
  for _, source in ipairs(sources) do
    local entry, cause, place = backends.build(source.fields, context)
    local first = entry and by_identity[backends.identity(entry)]
    if entry and settings.static_backend_health_checks and not entry.model_type then
      local advice = "%s: %s has no type; give --static-model-types, or model_type in a file"
      return advice:format(given.static_backend_health_checks.origin, entry.url)
    elseif entry and first then
      cause = backends.merge(first, entry)
    elseif entry then
      by_identity[backends.identity(entry)] = entry
      settings.backends[#settings.backends + 1] = entry
      settings.warnings[#settings.warnings + 1] = backends.warning(entry)
    end
    if cause then
      return source.origin(place) .. ": " .. cause
    end
  end
end

return M
