-- Cuts a block of shell into its commands.
local e2e = require("support")

local M = {}

local ASSIGNMENT = "^[%u_]+="

-- The position after the quoted text or the character at `at`.
local function skip(text, at)
  local char = text:sub(at, at)
  if char == "'" or char == '"' then
    repeat
      at = at + ((char == '"' and text:sub(at, at) == "\\") and 2 or 1)
      assert(at <= #text, "a quote does not end")
    until text:sub(at, at) == char
  end
  return at + (char == "\\" and 2 or 1)
end

-- The command that begins at `start`, without its comment, and the position after it.
local function next_command(text, start)
  local at = start
  while not (text:find("^\n", at) or text:find("^&&", at) or text:find("^%s#", at)) do
    at = skip(text, at)
  end
  local command = text:sub(start, at - 1):gsub("%s+$", "")
  local marker = command:match("<<'?(%u+)")
  if marker then
    local _, last = assert(text:find("\n" .. marker .. "\n", at, true))
    return text:sub(start, last - 1), last
  end
  return command, text:find("^&&", at) and at + 2 or at
end

-- What is left once the variables in front are taken off.
local function without_variables(command)
  command = command:gsub("^export ", "")
  while command:find(ASSIGNMENT) do
    local at = 1
    while command:find("^%S", at) do
      at = skip(command, at)
    end
    command = command:sub(at):gsub("^[%s\\]+", "")
  end
  return command
end

-- Each has its `text`; the same from its program on, as `call`; and as `variables`, the lines
-- before it that only set variables.
function M.commands(text)
  local commands, variables, at = {}, "", 1
  while text:find("%S", at) do
    at = text:find("%S", at)
    if text:find("^#", at) then
      at = text:find("\n", at)
    else
      local command
      command, at = next_command(text, at)
      local call = without_variables(command)
      if call == "" then
        variables = variables .. command .. "\n"
      else
        commands[#commands + 1] = { text = command, call = call, variables = variables }
      end
    end
  end
  return commands
end

-- The program and its arguments, as the shell would expand them. It is not run.
function M.words(command)
  local script = ("%sprintf '%%s\\0' %s"):format(command.variables, command.call)
  local options = { cwd = e2e.directory().path, env = { MODEL = "org/model" } }
  local bash, words = e2e.process({ "bash", "-euc", script }, options), {}
  assert(bash:wait_exit() == 0, bash.stderr)
  for word in bash.stdout:gmatch("(%Z*)%z") do
    words[#words + 1] = word
  end
  return words
end

return M
