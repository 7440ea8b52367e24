-- Options from the file that --config or --dynamic-config-yaml names.
local model_map = require("perigee.options.model_map")
local poller = require("perigee.util.poller")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")
local values = require("perigee.options.values")
local yaml = require("perigee.util.yaml")

local M = {}

local MAX_FILE = 4 * 1024 * 1024

---@class perigee.ConfigFile
---@field path string
---@field content string
---@field line_of perigee.YamlLines
---@field given table<string, perigee.Given>
---@field root table
---@field context perigee.BackendContext
---@field locate fun(place?: perigee.OptionPlace): string? such as "perigee.yaml:12"

---@param options perigee.Option[]
---@param file perigee.ConfigFile
---@param warnings string[]
---@return string? cause
local function read_keys(options, file, warnings)
  -- The backends are read later, unless flags replace them.
  ---@type table<string, perigee.Option|false>
  local by_key = { backends = false }
  for _, option in ipairs(options) do
    by_key[values.key_of(option)] = option
  end
  by_key.config = nil

  local root, seen, expand_models = file.root, {}, nil
  for _, spelled in ipairs(tables.sorted_keys(root)) do
    local key, at = spelled:gsub("-", "_"), file.locate({ root, spelled })
    local option, origin = by_key[key], at .. ": " .. spelled
    if key == "config" then
      return origin .. ": one configuration file cannot name another"
    elseif seen[key] then
      return ("%s: the same key as %s"):format(origin, seen[key])
    elseif option == nil and not key:find("^x_") then
      local hint = suggest.hint(key, tables.sorted_keys(by_key))
      return ("%s: unknown key %s%s"):format(at, text.quote(spelled), hint)
    end
    seen[key] = spelled
    local written = root[spelled]
    if
      key == "static_models"
      and type(written) == "table"
      and written[1] == nil
      and next(written)
    then
      function expand_models()
        return model_map.expand(file, written, origin)
      end
    elseif option then
      local context = tables.copy(file.context)
      function context.warn(message)
        warnings[#warnings + 1] = origin .. ": " .. message
      end
      local given = context.written(root, spelled) or written
      local value, cause, place = values.parse(option, given, context)
      if cause then
        return ("%s: %s: %s"):format(file.locate(place) or at, spelled, cause)
      end
      file.given[key] = { value = value, origin = origin }
    end
  end
  return expand_models and expand_models()
end

-- For a running router: it waits, and holds up no loop.
---@param path string
---@return string? content
---@return string? cause
function M.read_text(path)
  local bytes, problem = poller.read_file(path, MAX_FILE)
  return bytes and text.clean(bytes), problem
end

-- Any YAML or JSON file, with none of its keys read.
---@param path string
---@param content? string in place of what is on disk
---@return perigee.ConfigFile? file
---@return string? cause
function M.open(path, content)
  local problem
  if not content then
    content, problem = text.read_file(path, MAX_FILE)
  end
  if not content then
    return nil, problem
  end
  local root, lines, written = yaml.parse(content, path)
  if not root then
    return nil, lines --[[@as string]]
  end
  return {
    path = path,
    content = content,
    given = {},
    root = root,
    context = { directory = path:match("^.*/") or "", written = written },
    line_of = lines,
    locate = function(place)
      local line = place and lines(place[1], place[2])
      return line and ("%s:%d"):format(path, line)
    end,
  }
end

---@param options perigee.Option[]
---@param path string
---@param warnings string[] is added to
---@param content? string in place of what is on disk
---@return perigee.ConfigFile? file
---@return string? cause
function M.read(options, path, warnings, content)
  local file, cause = M.open(path, content)
  if not file then
    return nil, cause
  elseif file.root[1] ~= nil then
    return nil,
      ('%s:%d: expected "key: value" lines, not a list'):format(path, file.line_of(file.root))
  end
  cause = read_keys(options, file, warnings)
  return not cause and file or nil, cause
end

-- One key's value, unchecked, whatever is wrong with the others.
---@param path string
---@param key string
---@return any
function M.peek(path, key)
  local content = text.read_file(path, MAX_FILE)
  local root = content and yaml.parse(content, path) or {}
  return root[key] or root[key:gsub("_", "-")]
end

return M
