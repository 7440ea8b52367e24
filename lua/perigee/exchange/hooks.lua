-- Calls a script's handler for a request, and applies the script's `on_error` if it fails.
local answer = require("perigee.exchange.answer")
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")
local guard = require("perigee.sandbox.guard")

local M = {}

-- For a handler that raised, or returned what it must not.
---@param s perigee.State
---@param script perigee.LoadedScript
---@param handler string
---@param problem string
function M.blame(s, script, handler, problem)
  guard.report(script, handler, problem)
  if s.on_trial then
    s.on_trial = nil
    s.version.report_trial("failed")
  end
  if script.on_error == "fail" and handler ~= "on_finish" then
    answer.fail(s, failures.script_error(script.name))
  end
end

-- Calls `fn(req, argument, opts)`, where `fn` is the handler of that name unless it is given.
-- Afterwards `s.answered` says whether the script, or its failure, has begun the answer.
---@param s perigee.State
---@param script perigee.LoadedScript
---@param handler string
---@param argument any left out when nil
---@param fn? function
---@return boolean ok
---@return any, any, any results
function M.call(s, script, handler, argument, fn)
  local scope, options = s.scope, script.options ---@type integer, table?
  if argument == nil then
    argument, options = options, nil
  end
  fn = fn or script.handlers[handler]
  local ok, first, second, third = guard.call(s, script, handler, fn, s.req, argument, options)
  if ok then
    return true, first, second, third
  end
  edits.close(s, scope)
  M.blame(s, script, handler, first)
  return false
end

---@param s perigee.State
---@param script perigee.LoadedScript
---@param handler? "before_route" in place of `on_request`
function M.on_request(s, script, handler)
  local name = handler or "on_request"
  local _, result = M.call(s, script, name)
  -- A guard that meant to refuse must not be taken for one that agreed.
  if type(result) == "number" and result >= 200 and result < 600 and not s.answered then
    local advice = "returned %d; to answer, write `return req:respond(%d, ...)`"
    M.blame(s, script, name, advice:format(result, result))
  end
end

-- From here on the policy's handlers run for this request, beginning with its `on_request`.
---@param s perigee.State
---@param policy perigee.LoadedScript
---@return boolean ran_on_request
function M.adopt(s, policy)
  if s.chain.has[policy] then
    return false
  end
  s.chain = s.chain:with(policy)
  if not policy.handlers.on_request then
    return false
  end
  M.on_request(s, policy)
  return true
end

return M
