-- The one place where a script's code is called: under its budget, timed, and with its errors
-- located.
local log = require("perigee.util.log")
local sandbox = require("perigee.sandbox")
local task = require("perigee.core.task")

local enter, leave, xpcall = task.enter_script, task.leave_script, xpcall

local M = {}

local MAX_FRAMES = 40
local MAX_END_BYTES = 500

-- Puts the script's file and line in front of a message that the API raised.
---@param problem any
---@return string
local function locate(problem)
  if type(problem) ~= "string" then
    -- Not tostring: a __tostring is script code too.
    local message = type(problem) == "table" and rawget(problem, "message")
    local is_plain = type(problem) == "number" or not problem
    local shown = is_plain and tostring(problem) or ("a " .. type(problem))
    problem = type(message) == "string" and message or "raised " .. shown
  end
  -- Not gsub, which refuses to run when the stack is nearly spent.
  problem = problem:match("^lua/perigee/[%w_/]+%.lua:%d+: (.*)") or problem
  if problem:find("^[^:]+%.lua:%d+: ") then
    return problem
  end
  for level = 2, MAX_FRAMES do
    local frame = debug.getinfo(level, "Sl")
    if not frame then
      break
    elseif frame.source:sub(1, 1) == "@" then
      return ("%s:%d: %s"):format(frame.source:sub(2), frame.currentline, problem)
    end
  end
  return problem
end

---@param script perigee.LoadedScript
---@param problem any
---@return string
local function explain(script, problem)
  problem = tostring(problem)
  if #problem > 2 * MAX_END_BYTES then
    -- Each level of a recursion may have put its position in front of the cause.
    problem = problem:sub(1, MAX_END_BYTES) .. " ... " .. problem:sub(-MAX_END_BYTES)
  end
  if problem:find("not enough memory$") then
    problem = problem .. " (--script-memory-mb)"
  end
  -- A tail call or a lack of memory leaves no line to name.
  if not problem:find("^[^:]+%.lua:%d*:? ") then
    problem = script.file .. ": " .. problem
  end
  return problem .. sandbox.hint(problem)
end

-- For a script that is compiled. A trace that has begun within xpcall cannot return through it, and
-- would be thrown away with all that it holds of the script. A call into C ends it before that.
---@param fn function
---@param outer_depth integer
---@param began number
---@param timer? perigee.core.Series
---@return any, any, any results
local function call_and_leave(fn, a, b, c, outer_depth, began, timer)
  local first, second, third = fn(a, b, c)
  leave(outer_depth, began, timer)
  return first, second, third
end

-- Calls `fn(a, b, c)` as the script's handler `phase`. Calls nest.
---@param context perigee.Context
---@param script perigee.LoadedScript
---@param phase string
---@param fn function
---@param a any
---@param b any
---@param c any
---@return boolean ok
---@return any result_or_problem
---@return any, any more_results
function M.call(context, script, phase, fn, a, b, c)
  local outer_script, outer_phase = context.script, context.phase
  context.script, context.phase = script, phase
  local timer = script.timers[phase]
  local outer_depth, began = enter(script.contained)
  local ok, first, second, third
  if script.contained then
    ok, first, second, third = xpcall(fn, locate, a, b, c)
  else
    ok, first, second, third =
      xpcall(call_and_leave, locate, fn, a, b, c, outer_depth, began, timer)
  end
  if script.contained or not ok then
    leave(outer_depth, began, timer)
  end
  context.script, context.phase = outer_script, outer_phase
  if context.waited and not outer_script then
    context.waited = nil
  end
  if not ok then
    return false, explain(script, first)
  end
  return true, first, second, third
end

---@param script perigee.LoadedScript
---@param handler string
---@param problem string
function M.report(script, handler, problem)
  local message = ("%s: %s failed: %s"):format(script.file, handler, problem)
  local errors = script.errors[handler]
  if errors then
    errors:add(1)
  end
  if script.version.on_problem then
    script.version.on_problem(message)
  else
    log.seldom(("%d %s %s"):format(script.version.number, script.name, handler), "error", message)
  end
end

return M
