-- Who cleans up. Each file, `describe` and test is a scope, and closes what was made in it.
local loop = require("support.loop")

local M = {}

local scopes = {}

function M.open()
  scopes[#scopes + 1] = {}
end

-- `resource:close()` is called when the innermost scope ends, and may raise to fail the test.
function M.own(resource)
  table.insert(assert(scopes[#scopes], "run end-to-end specs with `busted --run e2e`"), resource)
  return resource
end

-- Closes the newest first, so clients leave before their router and engines stop after it.
function M.close()
  local resources, problems = scopes[#scopes], {}
  local function attempt(fn, ...)
    local ok, problem = pcall(fn, ...)
    if not ok then
      problems[#problems + 1] = tostring(problem)
    end
  end
  while #resources > 0 do
    local resource = table.remove(resources)
    attempt(resource.close, resource)
  end
  scopes[#scopes] = nil
  attempt(loop.raise_task_failure)
  if #problems > 0 then
    error(table.concat(problems, "\n"), 0)
  end
end

-- Runs `fn` in a scope of its own, which is closed even if it raises.
function M.within(fn)
  M.open()
  local ok, problem = pcall(fn)
  local is_closed, closing_problem = pcall(M.close)
  if not (ok and is_closed) then
    error(ok and closing_problem or problem, 0)
  end
end

-- What the open resources have to say about a failure: the processes' logs.
function M.evidence()
  local parts = {}
  for _, resources in ipairs(scopes) do
    for _, resource in ipairs(resources) do
      parts[#parts + 1] = resource.evidence and resource:evidence() or nil
    end
  end
  return table.concat(parts, "\n")
end

return M
