-- The option types that hold several values. Each reads a line of text, or a file's table.
local scalars = require("perigee.options.scalars")
local suggest = require("perigee.util.suggest")
local tables = require("perigee.util.tables")
local text = require("perigee.util.text")

---@type table<string, perigee.OptionType>
local M = {}

local GATE_VALUES =
  { ["true"] = true, yes = true, ["1"] = true, ["false"] = false, no = false, ["0"] = false }

---@param given string|table
---@return boolean
local function is_mapping(given)
  return type(given) == "table" and given[1] == nil and next(given) ~= nil
end

-- The text of a table's entry: as it was written if a file has it, else as Lua prints it.
---@param tbl table
---@param key string|integer
---@param context perigee.OptionContext
---@return string?
local function text_at(tbl, key, context)
  local kind = type(tbl[key])
  if kind == "string" or kind == "number" or kind == "boolean" then
    return context.written and context.written(tbl, key) or tostring(tbl[key])
  end
end

-- The items of a list, or those that `split` finds in a text.
---@param given string|table
---@param split fun(written: string): string[]
---@param context perigee.OptionContext
---@return string[]? items
---@return string? cause
---@return perigee.OptionPlace? place
local function read_items(given, split, context)
  if type(given) == "string" then
    return split(given)
  elseif is_mapping(given) then
    return nil, "expected a list, not a mapping"
  end
  local items = {}
  for i in ipairs(given) do
    items[i] = text_at(given, i, context)
    if not items[i] then
      return nil, "each item of the list must be a single value", { given, i }
    end
  end
  return items
end

-- Names and values, from a mapping or from NAME=VALUE items. An item without "=" has no value.
---@param given string|table
---@param split fun(written: string): string[]
---@param context perigee.OptionContext
---@return { name: string, value: string?, place: perigee.OptionPlace? }[]? entries
---@return string? cause
---@return perigee.OptionPlace? place
local function read_entries(given, split, context)
  local entries = {}
  if is_mapping(given) then
    ---@cast given table
    for i, name in ipairs(tables.sorted_keys(given)) do
      entries[i] = { name = name, value = text_at(given, name, context), place = { given, name } }
      if not entries[i].value then
        return nil, ("%s must have a single value"):format(text.quote(name)), entries[i].place
      end
    end
    return entries
  end
  local items, cause, place = read_items(given, split, context)
  for i, item in ipairs(items or {}) do
    local name, value = item:match("^([^=]*)=(.*)$")
    place = type(given) == "table" and { given, i } or nil
    entries[i] = { name = text.trim(name or item), value = value, place = place }
  end
  return items and entries, cause, place
end

M.list = {
  annotation = "string[]",
  placeholder = "A,B",
  takes_tables = true,
  parse = function(given, option, context)
    local items, cause, place = read_items(given, text.split_list, context)
    if not items then
      return nil, cause, place
    end
    for i, item in ipairs(items) do
      items[i], cause = scalars.string.parse(text.trim(item), option, context)
      if not items[i] then
        return nil,
          cause or "an item of the list is empty",
          type(given) == "table" and { given, i } or nil
      end
    end
    return items[1] and items
  end,
}

-- NAME=VALUE pairs.
M.map = {
  annotation = "table<string, string>",
  placeholder = "NAME=VALUE",
  default = {},
  takes_tables = true,
  by_key = true,
  parse = function(given, option, context)
    local entries, cause, place = read_entries(given, text.split_list, context)
    if not entries then
      return nil, cause, place
    end
    local map = {}
    for _, entry in ipairs(entries) do
      if entry.name == "" or not entry.value then
        local form, item = option.placeholder or M.map.placeholder, entry.name
        item = entry.value and item .. "=" .. entry.value or item
        return nil, ("expected %s, not %s"):format(form, text.quote(item)), entry.place
      end
      map[entry.name] = text.trim(entry.value)
    end
    return map
  end,
}

---@param entry { name: string, value: string? }
---@return string? alias
---@return string model_or_cause
local function split_alias(entry)
  local alias, model = entry.name, entry.value
  if alias:find("|", 1, true) then
    return nil, "an alias cannot carry parameters; set them in a plugin's on_request"
  elseif not model and alias:find(":.*:") then
    return nil, ("%s has several colons; write ALIAS=MODEL"):format(text.quote(alias))
  elseif not model then
    alias, model = alias:match("^([^:]*):?(.*)$")
  end
  alias, model = text.trim(alias), text.trim(model)
  if alias == "" or model == "" then
    return nil, "expected ALIAS:MODEL, not " .. text.quote(entry.name)
  end
  return alias, model
end

-- ALIAS:MODEL or ALIAS=MODEL pairs.
M.aliases = {
  annotation = "table<string, string>",
  placeholder = "ALIAS:MODEL,...",
  default = {},
  takes_tables = true,
  parse = function(given, option, context)
    local entries, cause, place = read_entries(given, text.split_list, context)
    if not entries then
      return nil, cause, place
    end
    local aliases = {}
    for _, entry in ipairs(entries) do
      local alias, model = split_alias(entry)
      if not alias then
        return nil, model, entry.place
      elseif (aliases[alias] or model) ~= model then
        return nil, ("%s stands for two models"):format(text.quote(alias)), entry.place
      end
      aliases[alias], cause = scalars.string.parse(model, option, context)
      if cause then
        return nil, cause, entry.place
      end
    end
    return aliases
  end,
}

-- A value may hold commas, so only a comma before SCRIPT.OPTION= starts another assignment.
---@param written string
---@return string[]
local function split_assignments(written)
  local items = {}
  for item in written:gsub("\r?[,\n]%s*([%w_.-]+%.[%w_-]+=)", "\0%1"):gmatch("%Z+") do
    items[#items + 1] = item
  end
  return items
end

-- SCRIPT.OPTION=VALUE. In a file, a script's options may also be a mapping under its name.
-- No message shows a value, which may be a secret.
M.script_options = {
  annotation = "table<string, table<string, string>>",
  placeholder = "SCRIPT.OPTION=VALUE",
  default = {},
  takes_tables = true,
  by_key = true,
  parse = function(given, _, context)
    local groups = { { given = given, prefix = "" } }
    if is_mapping(given) then
      ---@cast given table
      groups[1].given = {}
      for name, value in pairs(given) do
        if type(value) == "table" then
          groups[#groups + 1] = { given = value, prefix = name .. "." }
        else
          groups[1].given[name] = text_at(given, name, context)
        end
      end
    elseif context.is_flag and given ~= "" then
      groups[1].given = { given }
    end
    local scripts = {}
    for _, group in ipairs(groups) do
      local entries, cause, place = read_entries(group.given, split_assignments, context)
      if not entries then
        return nil, cause .. "; tables go in the script directory's perigee.yaml", place
      end
      for _, entry in ipairs(entries) do
        local script, name = (group.prefix .. entry.name):match("^(.+)%.([^.]+)$")
        if not script or not entry.value then
          local shown = text.quote(entry.name .. (entry.value and "=..." or ""))
          return nil, "expected SCRIPT.OPTION=VALUE, not " .. shown, entry.place
        end
        scripts[script] = scripts[script] or {}
        scripts[script][name] = entry.value
      end
    end
    return scripts
  end,
}

-- NAME=true or NAME=false for names in the option's `choices`. A bad entry only warns.
M.gates = {
  annotation = "table<string, boolean>",
  placeholder = "NAME=BOOL,...",
  default = {},
  takes_tables = true,
  by_key = true,
  parse = function(given, option, context)
    local entries, cause, place = read_entries(given, text.split_list, context)
    if not entries then
      return nil, cause, place
    end
    local gates, names, warn = {}, assert(option.choices), assert(context.warn)
    for _, entry in ipairs(entries) do
      local on = GATE_VALUES[text.trim(entry.value or ""):lower()]
      if not tables.index_of(names, entry.name) then
        warn(
          ("ignored the unknown gate %s%s"):format(
            text.quote(entry.name),
            suggest.hint(entry.name, names)
          )
        )
      elseif on == nil then
        warn(
          ("ignored %s: expected %s=true or %s=false"):format(entry.name, entry.name, entry.name)
        )
      else
        gates[entry.name] = on
      end
    end
    return gates
  end,
}

return M
