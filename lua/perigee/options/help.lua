-- Usage lines and --help text, made from a command's option table.
local values = require("perigee.options.values")

local M = {}

local WIDTH = 100
local HELP_COLUMN = 32

-- Such as "--port N".
---@param option perigee.Option
---@return string
function M.synopsis(option)
  local placeholder = option.placeholder or values.type_of(option).placeholder
  return "--" .. option.name .. (placeholder and " " .. placeholder or "")
end

---@param option perigee.Option
---@return string?
function M.describe_default(option)
  local default = option.default_help or option.default
  if type(default) == "table" then
    default = table.concat(default, ",")
  end
  return default and default ~= "" and tostring(default) or nil
end

-- The option's help, and then its choices and marks as further sentences.
---@param option perigee.Option
---@return string
function M.describe(option)
  local sentences = { option.help and option.help:gsub("^%l", string.upper):gsub("%.$", "") .. "." }
  if option.choices then
    local lead = option.type == "choice" and "One of: " or "Names: "
    sentences[#sentences + 1] = lead .. table.concat(option.choices, ", ") .. "."
  end
  sentences[#sentences + 1] = option.repeatable and "Repeatable." or nil
  sentences[#sentences + 1] = option.required and "Required." or nil
  return table.concat(sentences, " ")
end

---@param lines string[]
---@param head string begins the first line
---@param indent integer
---@param paragraph string
local function add_wrapped(lines, head, indent, paragraph)
  local line = head
  if #head > 0 and #head + 2 > indent then
    lines[#lines + 1], line = head, ""
  end
  for word in paragraph:gmatch("%S+") do
    if #line > indent and #line + 1 + #word > WIDTH then
      lines[#lines + 1], line = line, ""
    end
    line = line .. (" "):rep(#line > indent and 1 or indent - #line) .. word
  end
  lines[#lines + 1] = line ~= "" and line or nil
end

---@param positional perigee.Positional
---@return string
function M.positional_name(positional)
  return positional.placeholder or positional.name:upper()
end

---@param command perigee.Command
---@return string
function M.usage(command)
  if command.usage then
    return "usage: " .. command.usage
  end
  local words = { "usage:", command.name }
  for _, option in ipairs(command.options or {}) do
    words[#words + 1] = option.required and M.synopsis(option) or nil
  end
  words[#words + 1] = command.options and command.options[1] and "[OPTION...]" or nil
  for _, positional in ipairs(command.positionals or {}) do
    local word = M.positional_name(positional) .. (positional.many and "..." or "")
    words[#words + 1] = positional.optional and "[" .. word .. "]" or word
  end
  return table.concat(words, " ")
end

---@param option perigee.Option
---@return string
local function with_default(option)
  local default = M.describe_default(option)
  return M.describe(option) .. (default and (" Default: %s."):format(default) or "")
end

---@param command perigee.Command
---@return string
function M.text(command)
  local lines = { M.usage(command) }
  if command.summary then
    lines[#lines + 1] = ""
    add_wrapped(lines, "", 0, command.summary)
  end
  lines[#lines + 1] = command.positionals and "\nArguments:" or nil
  for _, positional in ipairs(command.positionals or {}) do
    local description = with_default(positional --[[@as perigee.Option]])
    add_wrapped(lines, "  " .. M.positional_name(positional), HELP_COLUMN, description)
  end
  lines[#lines + 1] = "\nOptions:"
  add_wrapped(lines, "  -h, --help", HELP_COLUMN, "Print this text.")
  if command.version then
    add_wrapped(lines, "  --version", HELP_COLUMN, "Print the version.")
  end
  for _, option in ipairs(command.options or {}) do
    lines[#lines + 1] = option.section and "\n" .. option.section .. ":" or nil
    local description = with_default(option)
    description = description .. " " .. (command.remark and command.remark(option) or "")
    add_wrapped(lines, "  " .. M.synopsis(option), HELP_COLUMN, description)
  end
  lines[#lines + 1] = command.epilogue and "\n" .. command.epilogue or nil
  return table.concat(lines, "\n")
end

return M
