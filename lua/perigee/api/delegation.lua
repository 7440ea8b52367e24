-- `perigee.policy(name)`: one policy handing the choice to another.
local arguments = require("perigee.util.arguments")
local guard = require("perigee.sandbox.guard")
local hooks = require("perigee.exchange.hooks")
local requests = require("perigee.request.req")

local M = {}

-- Its `on_request` runs once, so what that edits has to outlast this leg's scope.
---@param s perigee.State
---@param policy perigee.LoadedScript
local function adopt(s, policy)
  if s.chain.has[policy] then
    return
  end
  local scope = s.scope
  s.scope = s.marks and s.marks[1] and s.marks[#s.marks].scope or 0
  hooks.adopt(s, policy)
  s.scope = scope
end

---@param version perigee.Version
---@param file string the one that asks
---@param name string
---@return perigee.PolicyHandle
function M.new(version, file, name)
  arguments.check("the policy's name", name, "string")
  if version.staged then
    version.delegates[name] = file -- its file may not have loaded yet
  else
    version:policy(name)
  end

  local function route(_, req, backends)
    local s, policy = requests.state_of(req), version:policy(name)
    arguments.check("backends", backends, "table")
    if #backends == 0 then
      return nil, "No backend is available for this request."
    end
    adopt(s, policy)
    if s.answered then
      return nil
    end
    local ok, choice, reason, status =
      guard.call(s, policy, "route", policy.handlers.route, req, backends, policy.options)
    if not ok then
      error(choice, 0)
    end
    return choice, reason, status
  end
  return { name = name, route = route }
end

return M
