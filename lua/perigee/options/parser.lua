-- A command-line parser that spells flags as Python's argparse does, driven by an option table.
--
--   local given, message, status = parser.parse({
--     name = "perigee new",
--     summary = "Writes a policy and its spec.",
--     positionals = { { name = "name" }, { name = "dir", optional = true, default = "." } },
--     options = { { name = "force", type = "switch", help = "overwrite files" } },
--   }, args)
--   if not given then
--     return parser.report(message, status)
--   end
local help = require("perigee.options.help")
local suggest = require("perigee.util.suggest")
local text = require("perigee.util.text")
local values = require("perigee.options.values")

local M = {}

---@class perigee.Positional
---@field name string
---@field help? string
---@field placeholder? string
---@field optional? boolean
---@field default? string
---@field many? boolean takes all the remaining arguments, as a list

---@class perigee.Command
---@field name string such as "perigee engine"
---@field options? perigee.Option[]
---@field positionals? perigee.Positional[]
---@field summary? string
---@field usage? string in place of the generated line
---@field epilogue? string
---@field version? string what --version prints; without it there is no such flag
---@field remark? fun(option: perigee.Option): string? ends an option's help

-- An option that the user gave. A nil value asks for the default.
---@class perigee.Given
---@field value any
---@field origin string for messages: the flag, the variable, or the file, line and key
---@field origins? string[] the same for each item of a list, if they differ

---@class perigee.CommandLine
---@field given table<string, perigee.Given> by key
---@field positionals table<string, string|string[]> by key
---@field warnings string[]

local HELP = { name = "help", type = "switch", baseline = true }
local VERSION = { name = "version", type = "switch", baseline = true }

---@param command perigee.Command
---@param cause string
---@return nil
---@return string message
---@return integer status
local function misuse(command, cause)
  local template = "%s\n%s: error: %s\nSee %s --help."
  return nil, template:format(help.usage(command), command.name, cause, command.name), 2
end

-- The results for a command line that is well formed, but wrong.
---@param command perigee.Command
---@param cause string
---@return nil
---@return string message
---@return integer status
function M.invalid(command, cause)
  return nil, ("%s: error: %s"):format(command.name, cause), 1
end

-- As in argparse, a negative number or text with a space is a value, although it has a dash.
---@param word string
---@return boolean
local function is_flag(word)
  return word:find("^%-.") ~= nil and not word:find("^%-%.?%d") and not word:find("^[^=]* ")
end

---@param command perigee.Command
---@param flag string
---@return perigee.Option? option
---@return string? cause
local function find_option(command, flag)
  if flag == "-h" then
    return HELP
  end
  local options = { HELP, unpack(command.options or {}) }
  options[#options + 1] = command.version and VERSION or nil
  local all_flags, matches, matching_flags, baseline = {}, {}, {}, {}
  for i, option in ipairs(options) do
    all_flags[i] = "--" .. option.name
    if all_flags[i] == flag then
      return option
    elseif #flag > 2 and all_flags[i]:sub(1, #flag) == flag then
      matches[#matches + 1], matching_flags[#matches + 1] = option, all_flags[i]
      baseline[#baseline + 1] = option.baseline and option or nil
    end
  end
  if #matches == 1 or #baseline == 1 then
    return baseline[1] or matches[1]
  elseif #matches > 1 then
    return nil, ("%s is ambiguous: it could be %s"):format(flag, table.concat(matching_flags, ", "))
  end
  return nil, ("unknown flag %s%s"):format(text.quote(flag), suggest.hint(flag, all_flags))
end

---@param line perigee.CommandLine
---@param option perigee.Option
---@param written string
---@return string? cause
local function record(line, option, written)
  local key, origin = values.key_of(option), "--" .. option.name
  local value, cause = values.parse(option, written, {
    is_flag = true,
    warn = function(message)
      table.insert(line.warnings, origin .. ": " .. message)
    end,
  })
  if cause then
    return origin .. ": " .. cause
  elseif option.repeatable and line.given[key] then
    value = values.combine(line.given[key].value, value)
  end
  line.given[key] = { value = value, origin = origin }
end

-- Reads the flag at args[at], with its value.
---@param line perigee.CommandLine
---@param option perigee.Option
---@param args string[]
---@param at integer
---@return integer next_at
---@return string? cause
local function read_flag(line, option, args, at)
  local attached, following = args[at]:match("=(.*)"), args[at + 1]
  if option.type == "switch" then
    return at + 1,
      attached and ("--%s takes no value"):format(option.name) or record(line, option, "true")
  elseif attached then
    return at + 1, record(line, option, attached)
  elseif following and not is_flag(following) then
    return at + 2, record(line, option, following)
  end
  local hint = following and ('; write --%s=VALUE if it begins with "-"'):format(option.name)
  return at + 1, ("--%s needs a value%s"):format(option.name, hint or "")
end

---@param command perigee.Command
---@param line perigee.CommandLine
---@param words { word: string, after?: perigee.Option }[]
---@return string? cause
local function assign_positionals(command, line, words)
  for _, positional in ipairs(command.positionals or {}) do
    local taken = {}
    while words[1] and (positional.many or not taken[1]) do
      taken[#taken + 1] = table.remove(words, 1).word
    end
    if not taken[1] and not positional.optional then
      return help.positional_name(positional) .. " is required"
    end
    taken[1] = taken[1] or positional.default
    line.positionals[
      values.key_of(positional --[[@as perigee.Option]])
    ] = positional.many
        and taken
      or taken[1]
  end
  local extra = words[1]
  local joined_flag = extra and extra.word:match("^(%-%-[%w-]+) ")
  if joined_flag then
    return ("%s and its value are one argument; separate them, or use ="):format(joined_flag)
  elseif extra and extra.after then
    -- It is not shown: it may be the rest of a secret that lacked quotes.
    local advice = extra.after.type == "switch" and "it takes no value"
      or "it takes one value, so quote one that has spaces"
    return ("unexpected argument after --%s: %s"):format(extra.after.name, advice)
  end
  return extra and "unexpected argument " .. text.quote(extra.word)
end

-- Only what the command line says: no defaults, and no checks beyond spelling and type.
---@param command perigee.Command
---@param args string[]
---@return perigee.CommandLine? line
---@return string? message for `report`
---@return integer? status 0 after --help or --version, else 2
function M.read(command, args)
  local line = { given = {}, positionals = {}, warnings = {} }
  local words, at, flags_ended = {}, 1, false
  local first_cause, option
  while args[at] do
    local cause
    if flags_ended or not is_flag(args[at]) then
      words[#words + 1], at = { word = args[at], after = option }, at + 1
      option = nil
    elseif args[at] == "--" then
      flags_ended, at = true, at + 1
    else
      option, cause = find_option(command, args[at]:match("^[^=]*"))
      if option then
        at, cause = read_flag(line, option, args, at)
      else
        at = at + 1
      end
      if not cause and (option == HELP or option == VERSION) then
        return nil, option == HELP and help.text(command) or command.version, 0
      end
    end
    first_cause = first_cause or cause
  end
  first_cause = first_cause or assign_positionals(command, line, words)
  if first_cause then
    return misuse(command, first_cause)
  end
  return line
end

-- Every option's value by key, with defaults filled in and ranges checked.
---@param options perigee.Option[]
---@param given table<string, perigee.Given>
---@return table<string, any>? result
---@return string? cause
function M.complete(options, given)
  local result = {}
  for _, option in ipairs(options) do
    local key = values.key_of(option)
    local value = given[key] and given[key].value
    local cause = values.check_range(option, value)
    if cause then
      return nil, given[key].origin .. ": " .. cause
    elseif value == nil then
      value = values.default_of(option)
    end
    result[key] = value
  end
  return result
end

-- The values of the options and positionals, by name with "_" for "-".
---@param command perigee.Command
---@param args string[]
---@return table<string, any>? result
---@return string? message for `report`
---@return integer? status 0 after --help or --version, 2 for misuse, 1 for a value out of range
function M.parse(command, args)
  local line, message, status = M.read(command, args)
  if not line then
    return nil, message, status
  end
  local result, cause = M.complete(command.options or {}, line.given)
  if not result then
    return M.invalid(command, cause --[[@as string]])
  end
  for _, option in ipairs(command.options or {}) do
    if option.required and result[values.key_of(option)] == nil then
      return misuse(command, ("--%s is required"):format(option.name))
    end
  end
  for key, value in pairs(line.positionals) do
    result[key] = value
  end
  return result
end

-- Prints the message as a line, on stdout for status 0 and else on stderr. Returns the status.
---@param message string?
---@param status integer?
---@return integer status
function M.report(message, status)
  (status == 0 and io.stdout or io.stderr):write(assert(message), "\n")
  return assert(status)
end

return M
