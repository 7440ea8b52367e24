-- All that the loader knows of particular bundled scripts: their flags, and their exceptions.
local M = {}

-- The flags that are a script's options, by script and option.
local FLAGS = {
  adaptive = { session_key = "session-key" },
  session = { key = "session-key" },
  prefixaware = { min_match_length = "prefix-min-match-length" },
  semantic_cache = {
    model = "semantic-cache-model",
    embedding_url = "semantic-cache-embedding-url",
    embedding_key = "semantic-cache-embedding-key",
    threshold = "semantic-cache-threshold",
    ttl = "semantic-cache-ttl",
  },
}

-- The plugins that flags switch off, and how.
---@type table<string, { when: string, is_off: fun(settings: perigee.Settings): boolean }>
M.OPTIONAL = {
  recompute = {
    when = "with --no-recompute",
    is_off = function(settings)
      return settings.no_recompute
    end,
  },
  semantic_cache = {
    when = "without --feature-gates SemanticCache=true",
    is_off = function(settings)
      return not settings.feature_gates.SemanticCache
    end,
  },
}

---@param name string
---@param settings perigee.Settings
---@return boolean
function M.is_off(name, settings)
  return M.OPTIONAL[name] ~= nil and M.OPTIONAL[name].is_off(settings)
end

-- The cache calls the user's hooks. A part of `recompute` is promised all the time that it needs.
---@param name string
---@param version perigee.Version
---@return boolean
function M.calls_users_code(name, version)
  return name == "semantic_cache" and version:has_part_of(name)
end

-- A flag wins over perigee.yaml, and --set over both.
---@param script perigee.LoadedScript
---@param given table<string, perigee.GivenOption>
function M.add_flags(script, given)
  local settings = script.version.settings
  for option, flag in pairs(FLAGS[script.name] or {}) do
    local key = flag:gsub("-", "_")
    local value, other = settings[key], given[option]
    local yields = other and (other.origin == "--set" or not settings.origins[key])
    if value and script.declared[option] and not yields then
      given[option] = { value = tostring(value), origin = "--" .. flag }
    end
  end
end

-- For a script that lacks a required option.
---@param script perigee.LoadedScript
---@return string? problem in terms of its flag
function M.hint(script)
  if script.bundled and script.name == "session" then
    return "the session policy needs --session-key"
  end
end

return M
