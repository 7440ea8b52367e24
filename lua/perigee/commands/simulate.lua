-- `perigee simulate`: compares policies on a trace, in virtual time.
local batch = require("perigee.simulation.batch")
local child = require("perigee.simulation.child")
local flags = require("perigee.simulation.plan.flags")
local html_report = require("perigee.simulation.report.html")
local json = require("perigee.core.json")
local parser = require("perigee.options.parser")
local plans = require("perigee.simulation.plan")
local process = require("perigee.core.process")
local progress = require("perigee.simulation.progress")
local results_module = require("perigee.simulation.report.results")
local text = require("perigee.util.text")
local text_report = require("perigee.simulation.report.text")

local M = {}

local STDERR = 2

---@param problem string
---@return integer status
local function refuse(problem)
  return parser.report(select(2, parser.invalid(flags.COMMAND, problem)))
end

---@param path string
---@param problem string
---@return string
local function cannot_write(path, problem)
  return ("--html: cannot write %s: %s"):format(
    text.quote(path),
    problem:match("^.*: (.*)$") or problem
  )
end

-- Before the runs, which take a while. A slip of the hand must not cost a trace or a script.
---@param path string
---@return string? problem
local function check_writable(path)
  local file, problem = io.open(path, "a+b")
  if file then
    local start = (file:seek("end") or 0) > 0 and file:seek("set") and file:read(1)
    file:close()
    problem = start and start ~= "<" and "it exists, and is not an HTML page" or nil
  end
  return problem and cannot_write(path, problem)
end

---@param path string
---@param page string
---@return string? problem
local function write_page(path, page)
  local problem = text.write_file(path, page)
  return problem and cannot_write(path, problem)
end

---@param args string[]
---@return integer status
function M.main(args)
  if args[1] == child.FLAG then
    return child.main()
  end
  local given, message, status = parser.parse(flags.COMMAND, args)
  if not given then
    return parser.report(message, status)
  end
  local plan, problem = plans.make(given)
  problem = problem or given.html and check_writable(given.html)
  if problem or not plan then
    return refuse(assert(problem))
  end

  local trials = batch.trials(plan)
  local is_live = process.is_terminal(STDERR) and os.getenv("TERM") ~= "dumb"
  batch.run(plan, trials, given.jobs, progress.new(trials, is_live))
  local results = results_module.gather(plan, trials)
  local _, unwritten =
    io.stdout:write(given.json and json.encode(results) .. "\n" or text_report.render(results))
  local _, unflushed = io.stdout:flush()
  problem = given.html and write_page(given.html, html_report.render(results))
  if problem or unwritten or unflushed then
    return refuse(problem or ("cannot write the results: " .. (unwritten or unflushed)))
  end
  return results_module.has_fault(results) and 1 or 0
end

return M
