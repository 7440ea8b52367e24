-- Writes perigee(1) from the option table of the binary that runs it:
--   perigee lua packaging/manual.lua FILE
local backends = require("perigee.options.backends")
local help = require("perigee.options.help")
local options = require("perigee.options")
local reference = require("perigee.options.reference")
local system = require("perigee.core.system")

local COMMANDS = {
  { "serve", "Run the router, with the options below. This is the default." },
  { "new", "Write a commented routing policy and its spec." },
  { "check", "Load a script directory, and try each script on sample requests." },
  { "test", "Run the scripts' busted specs." },
  { "simulate", "Compare policies on a workload or a trace, in virtual time." },
  { "engine", "Run a simulated engine." },
  { "lua", "Run a Lua file that can require Perigee's modules." },
}

local SIGNALS = {
  { "SIGHUP", "Reload the scripts. Open streams go on." },
  { "SIGTERM", "Fail /health for `--drain-delay`, then wait `--drain-timeout` for open requests." },
  { "SIGINT", "The same without the delay. A second signal ends the wait." },
}

local STATUSES = {
  { "0", "Stopped by a signal." },
  { "1", "Could not start." },
  { "2", "A misspelt flag, or a flag's value of the wrong type." },
}

local FILES = {
  { "/etc/perigee/perigee.yaml", "The `--config` file of perigee.service." },
  { "/etc/perigee/environment", "Its variables, such as keys. Optional." },
  { "/etc/perigee/scripts/", "Its policies and plugins." },
  { "/var/lib/perigee/", "Its working directory, and the only lasting one that it can write." },
}

local ESCAPES = { ["\\"] = "\\e", ["-"] = "\\-", ["'"] = "\\(aq", ['"'] = "\\(dq" }

local lines = {}

-- One line of roff. Markdown's code and strong text become bold.
---@param text string
---@return string
local function escape(text)
  text = text:gsub("%s+", " "):gsub("[\\'\"-]", ESCAPES)
  text = text:gsub("`(.-)`", "\\fB%1\\fR"):gsub("%*%*(.-)%*%*", "\\fB%1\\fR")
  return (text:gsub("^%.", "\\&."))
end

---@param macro string
---@param text string
local function add(macro, text)
  lines[#lines + 1] = macro .. "\n" .. escape(text)
end

---@param term string
---@param meaning string
local function add_item(term, meaning)
  add(".TP", "`" .. term .. "`")
  lines[#lines + 1] = escape(meaning)
end

---@param items string[][]
local function add_items(items)
  for _, item in ipairs(items) do
    add_item(item[1], item[2])
  end
end

---@param term string
---@param option perigee.RouterOption
local function add_option(term, option)
  local default = help.describe_default(option)
  add_item(term, reference.explain(option) .. (default and " Default: " .. default .. "." or ""))
end

local command = options.COMMAND
lines[1] = ('.TH PERIGEE 1 "" "perigee %s" "User Commands"\n.nh\n.ad l'):format(system.version)
add(".SH NAME", "perigee - a router for LLM inference fleets")
add(".SH SYNOPSIS", "`perigee` [COMMAND] [OPTION...]")
add(".SH DESCRIPTION", assert(command.summary))
for paragraph in (command.epilogue .. "\n\n"):gmatch("(.-)\n\n") do
  add(".PP", paragraph)
end
lines[#lines + 1] = ".SH COMMANDS"
add_items(COMMANDS)

lines[#lines + 1] = ".SH OPTIONS"
add_items({ { "-h, --help", "Print the options." }, { "--version", "Print the version." } })
for _, option in ipairs(command.options) do
  lines[#lines + 1] = option.section and ".SS " .. escape(option.section) or nil
  add_option(help.synopsis(option), option --[[@as perigee.RouterOption]])
end

add(".SH BACKENDS", "An entry of `backends` in the file is a URL, or a mapping with these keys.")
for _, field in ipairs(backends.FIELDS) do
  add_option(field.name, field --[[@as perigee.RouterOption]])
end

lines[#lines + 1] = ".SH SIGNALS"
add_items(SIGNALS)
lines[#lines + 1] = ".SH EXIT STATUS"
add_items(STATUSES)
lines[#lines + 1] = ".SH FILES"
add_items(FILES)
add(".SH SEE ALSO", "The whole manual is in share/doc/perigee/, under /usr or your own prefix.")

local file = assert(io.open(assert(..., "usage: perigee lua manual.lua FILE"), "wb"))
assert(file:write(table.concat(lines, "\n"), "\n"))
assert(file:close())
