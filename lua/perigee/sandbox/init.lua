-- The globals that a script gets. They guard against mistakes, not against a hostile author.
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

local FUNCTIONS = [[assert error getmetatable ipairs next pairs pcall rawequal rawget rawset select
  setmetatable tonumber tostring type unpack _VERSION]]
local LIBRARIES = { "string", "table", "math", "bit" }

-- Each could block the loop, end the process, or run code that the budget cannot stop.
local WITHHELD = tables.set_of({
  "collectgarbage",
  "debug",
  "dofile",
  "ffi",
  "getfenv",
  "io",
  "jit",
  "load",
  "loadfile",
  "loadstring",
  "newproxy",
  "package",
  "setfenv",
  "xpcall",
  "execute",
  "exit",
})

---@param ... any
---@return any ...
local function yield(...)
  if task.is_task() then
    error("coroutine.yield needs a coroutine of your own; to wait, use perigee.sleep", 0)
  end
  return coroutine.yield(...)
end

-- A new set of globals. The libraries are copies, so no script changes another's or the runtime's.
---@param trusted boolean
---@return table
function M.globals(trusted)
  local globals = {} ---@type table<string, any>
  for name, value in pairs(trusted and _G or {}) do
    globals[name] = value
  end
  for name in FUNCTIONS:gmatch("%S+") do
    globals[name] = _G[name]
  end
  for _, name in ipairs(LIBRARIES) do
    globals[name] = tables.copy(_G[name])
  end
  globals.table.unpack = unpack
  if trusted then
    globals.coroutine = tables.copy(coroutine)
    globals.coroutine.yield = yield
  else
    globals.os = {
      clock = os.clock,
      date = os.date,
      difftime = os.difftime,
      getenv = os.getenv,
      time = os.time,
    }
    globals.coroutine = {
      create = coroutine.create,
      resume = coroutine.resume,
      status = coroutine.status,
      wrap = coroutine.wrap,
      yield = yield,
    }
  end
  globals._G = globals
  return globals
end

-- The end of a message about something that was withheld, or nothing.
---@param problem string
---@return string
function M.hint(problem)
  local name = problem:match("global '([%w_]+)' %(a nil value%)$")
    or problem:match("field '(e[a-z]+)' %(a nil value%)$")
  return WITHHELD[name] and (" (scripts get %s only with --script-trusted)"):format(name) or ""
end

-- Otherwise getmetatable("") would hand scripts the runtime's own string library.
function M.seal_strings()
  debug.getmetatable("").__metatable = "string"
end

return M
