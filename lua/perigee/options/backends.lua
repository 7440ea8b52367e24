-- Backend entries: made from a table of fields, and merged to one for each URL.
local model_types = require("perigee.profiles.model_types")
local precise = require("perigee.options.precise")
local profiles = require("perigee.profiles")
local split = require("perigee.options.split")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local url = require("perigee.util.url")
local values = require("perigee.options.values")

local M = {}

---@class perigee.BackendEntry: perigee.Url
---@field models? string[] nil: ask the engine
---@field labels table<string, string>
---@field model_type? string
---@field by_model? table<string, perigee.ModelTraits> for the models of a URL's repeats
---@field created? integer when the router first saw it
---@field weight number
---@field capacity? integer
---@field role "both"|"encode"|"prefill"|"decode"
---@field bootstrap_port? integer
---@field engine_kind string
---@field key? string
---@field upstream_model? string
---@field fallback_only boolean
---@field kv_events? string
---@field kv_replay? string
---@field kv_ranks? integer
---@field adapters? string[] the models that the engine says are LoRA adapters
---@field context_length? integer as the engine says
---@field source? string what gave it; see perigee.discovery
---@field name? string of its pod or Service
---@field instance? string changes when another engine takes over the address
---@field can_sleep? boolean it is to be asked whether it does
---@field is_marked_asleep? boolean by its source, which counts if the engine does not say

---@class perigee.ModelTraits
---@field label? string in place of the entry's label `model`
---@field model_type? string

---@class perigee.BackendContext: perigee.OptionContext
---@field engine_kind? string for an entry that names none
---@field capacity? integer likewise

local MAX_KEY_FILE = 32 * 1024
local ROUTES = { "/v1", "/v1/chat/completions", "/v1/completions", "/v1/models" }

M.ENGINE_KINDS = { "auto", unpack(profiles.KINDS) }
table.insert(M.ENGINE_KINDS, profiles.PLAIN_KIND)

-- stylua: ignore
---@type perigee.Option[]
M.FIELDS = {
  { name = "url", type = "string", required = true,
    help = "`http` or `https`, a host, and perhaps a port and a path prefix" },
  { name = "models", type = "list", default_help = "ask the engine",
    help = "the models that it serves" },
  { name = "model", type = "string", help = "one model, in place of `models`" },
  { name = "model_type", type = "choice", choices = model_types.NAMES,
    help = "what `--static-backend-health-checks` asks its models for" },
  { name = "labels", type = "map", help = "names and values, as text, for policies to read" },
  { name = "weight", type = "number", default = 1, above = 0,
    help = "its share of the load, for policies that use weights" },
  { name = "capacity", type = "integer", min = 1, max = 1000000000,
    default_help = "`--backend-capacity`",
    help = "how many requests it may have in flight" },
  { name = "role", type = "choice", choices = split.ROLES,
    default = "both", help = "the stage of a request that it serves" },
  { name = "bootstrap_port", type = "integer", min = 1, max = 65535,
    default_help = "`--bootstrap-port`", help = "of an SGLang prefill engine's bootstrap service" },
  { name = "engine_kind", type = "choice", choices = M.ENGINE_KINDS,
    default_help = "`--engine-kind`", help = "what engine it is" },
  { name = "key_file", type = "path", help = "a file with the engine's API key on one line" },
  { name = "upstream_model", type = "string", help = "the model name that this engine expects" },
  { name = "fallback_only", type = "switch", help = "use it only when no other backend can serve" },
  { name = "kv_events", type = "string", default_help = "`--kv-events-port`, for vLLM",
    help = "where it publishes KV events: a port, `tcp://HOST:PORT`, `ipc://PATH` or `off`" },
  { name = "kv_replay", type = "string", default_help = "`--kv-replay-port`, without `kv_events`",
    help = "where it replays them, in the same forms" },
  { name = "kv_ranks", type = "integer", min = 1, max = 1024, default_help = "`--kv-ranks`",
    help = "its data-parallel ranks" },
}

local FIELD_BY_NAME = {}
for _, field in ipairs(M.FIELDS) do
  FIELD_BY_NAME[field.name] = field
end

---@param path string
---@return string? key
---@return string? cause
local function read_key(path)
  local content, problem = text.read_file(path, MAX_KEY_FILE)
  if not content then
    return nil, problem
  end
  local key, cause = values.parse({ name = "key", type = "secret" }, content, {})
  return key, not key and ("%s: %s"):format(text.quote(path), cause or "the file is empty") or nil
end

---@param fields table
---@param context perigee.BackendContext
---@return table<string, any>? read by field name
---@return string|table<string, string> cause_or_keys the key that each field was written as
---@return perigee.OptionPlace? place
local function read_fields(fields, context)
  local read, keys = {}, {}
  for _, key in ipairs(tables.sorted_keys(fields)) do
    local name, place = key:gsub("-", "_"), { fields, key }
    local field = FIELD_BY_NAME[name]
    if not field then
      local hint = suggest.hint(name, tables.sorted_keys(FIELD_BY_NAME))
      return nil, ("unknown key %s%s"):format(url.quote(key), hint), place
    elseif keys[name] then
      return nil, ("%s and %s are the same key"):format(keys[name], key), place
    end
    local given = context.written and context.written(fields, key) or fields[key]
    local value, cause, inner = given, nil, nil
    -- The URL's own parser has better messages, and keeps credentials out of them.
    if name ~= "url" or type(given) ~= "string" then
      value, cause, inner = values.parse(field, given, context)
    end
    cause = cause or values.check_range(field, value)
    if cause then
      return nil, key .. ": " .. cause, inner or place
    end
    read[name], keys[name] = value, key
  end
  return read, keys
end

---@param list string[]
---@param items string[]
---@return string[] list
local function add_new(list, items)
  local present = tables.set_of(list)
  for _, item in ipairs(items) do
    list[#list + 1], present[item] = not present[item] and item or nil, true
  end
  return list
end

-- One entry from a URL, or from a table with the keys in FIELDS. key_file is refused unless the
-- context has a directory, so that fields which came over the network cannot name a file.
---@param fields any
---@param context? perigee.BackendContext
---@return perigee.BackendEntry? entry
---@return string? cause
---@return perigee.OptionPlace? place
function M.build(fields, context)
  context = context or {}
  fields = type(fields) == "string" and { url = fields } or fields
  if type(fields) ~= "table" or fields[1] ~= nil then
    return nil, "a backend must be a URL, or a mapping that has a url"
  end
  local read, keys, place = read_fields(fields, context)
  if not read then
    ---@cast keys string
    return nil, keys, place
  elseif not read.url then
    return nil, "this backend has no url"
  elseif read.model and read.models then
    return nil, "give model or models, not both", { fields, "model" }
  end
  local entry, cause = url.parse(read.url)
  if not entry then
    return nil, ("bad URL %s: %s"):format(url.quote(read.url), cause), { fields, "url" }
  end
  ---@cast entry perigee.BackendEntry
  if read.key_file then
    cause = "only the configuration file can name one"
    if context.directory then
      entry.key, cause = read_key(read.key_file)
    end
    if not entry.key then
      return nil, keys.key_file .. ": " .. cause, { fields, keys.key_file }
    end
  end
  for _, name in ipairs({ "kv_events", "kv_replay" }) do
    cause = precise.check_endpoint(read[name], read.kv_ranks)
    if cause then
      return nil, keys[name] .. ": " .. cause, { fields, keys[name] }
    end
  end
  for _, name in ipairs({
    "kv_events",
    "kv_replay",
    "kv_ranks",
    "labels",
    "model_type",
    "weight",
    "capacity",
    "role",
    "bootstrap_port",
    "upstream_model",
    "fallback_only",
  }) do
    entry[name] = read[name] or values.default_of(FIELD_BY_NAME[name])
  end
  entry.models = read.model and { read.model } or read.models and add_new({}, read.models)
  entry.capacity = entry.capacity or context.capacity
  entry.engine_kind = read.engine_kind or context.engine_kind or "auto"
  return entry
end

-- An entry for a backend that comes while the router runs, with the defaults of a static one.
---@param fields any as for `build`
---@param settings perigee.Settings
---@param labels? table<string, string> in place of those in `fields`
---@return perigee.BackendEntry? entry
---@return string? cause
function M.discovered(fields, settings, labels)
  local context = { engine_kind = settings.engine_kind, capacity = settings.backend_capacity }
  local entry, cause = M.build(fields, context)
  if entry then
    entry.labels = labels or entry.labels
    cause = split.complete(entry, settings)
  end
  return not cause and entry or nil, cause
end

-- Equal for two spellings of one URL, such as http://GPU1:80 and http://gpu1.
---@param entry perigee.Url
---@return string
function M.identity(entry)
  return ("%s %s %d %s"):format(entry.tls, entry.host:lower(), entry.port, entry.prefix)
end

-- The labels of the backend as it serves one model, in a new table.
---@param entry perigee.BackendEntry
---@param model string?
---@return table<string, string>
function M.labels_of(entry, model)
  local labels = tables.copy(entry.labels or {})
  if entry.by_model and entry.by_model[model] then
    labels.model = entry.by_model[model].label
  end
  return labels
end

-- What repeats of a URL have to agree on.
---@param entry perigee.BackendEntry
---@return table
local function common_part(entry)
  local common = tables.copy(entry --[[@as table]])
  common.url, common.models, common.key_file = nil, nil, entry.key
  if entry.models then
    common.model_type, common.labels = nil, tables.copy(entry.labels)
    common.labels.model = nil
  end
  return common
end

-- Adds the models of `repeated` to `first`, which has the same URL, each with its label and type.
-- All else must agree.
---@param first perigee.BackendEntry
---@param repeated perigee.BackendEntry
---@return string? cause
function M.merge(first, repeated)
  local template = "%s is listed again %s; repeats of a URL may differ only in their models"
    .. ", and in each model's label and type"
  if (first.models == nil) ~= (repeated.models == nil) then
    return ("%s is listed both with and without models"):format(first.url)
  end
  local ours, theirs = common_part(first), common_part(repeated)
  for _, field in ipairs(M.FIELDS) do
    if not tables.equal(ours[field.name], theirs[field.name]) then
      return template:format(first.url, "with a different value for " .. field.name)
    end
  end
  local label, model_type = repeated.labels.model, repeated.model_type
  for _, model in ipairs(repeated.models or {}) do
    if tables.index_of(first.models, model) then
      if M.labels_of(first, model).model ~= label then
        return ("%s is listed again with another label for %s"):format(first.url, text.quote(model))
      end
    elseif label ~= first.labels.model or model_type ~= first.model_type then
      first.by_model = first.by_model or {}
      first.by_model[model] = { label = label, model_type = model_type }
    end
  end
  first.models = first.models and add_new(first.models, repeated.models)
end

-- What is legal in the entry but probably a mistake.
---@param entry perigee.Url
---@return string?
function M.warning(entry)
  for _, route in ipairs(ROUTES) do
    if entry.prefix:sub(-#route) == route then
      local template = "backend %s: chat would go to %s/v1/chat/completions; did you mean %s?"
      return template:format(entry.url, entry.url, entry.url:sub(1, -#route - 1))
    end
  end
end

return M
