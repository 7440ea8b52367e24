-- The scripts whose handlers run for a request, listed by handler. A chain never changes, and
-- requests that meet the same policies share one.
local M = {}

local HANDLERS = {
  "on_request",
  "before_route",
  "filter",
  "on_unavailable",
  "on_response",
  "on_chunk",
  "on_interrupt",
  "on_finish",
}

-- A handler that no script has is nil.
---@class perigee.Chain
---@field scripts perigee.LoadedScript[]
---@field has table<perigee.LoadedScript, true>
---@field extended table<perigee.LoadedScript, perigee.Chain>
---@field on_request? perigee.LoadedScript[]
---@field before_route? perigee.LoadedScript[]
---@field filter? perigee.LoadedScript[]
---@field on_unavailable? perigee.LoadedScript[]
---@field on_response? perigee.LoadedScript[]
---@field on_chunk? perigee.LoadedScript[]
---@field on_interrupt? perigee.LoadedScript[]
---@field on_finish? perigee.LoadedScript[]
local Chain = {}
local metatable = { __index = Chain }

---@param scripts perigee.LoadedScript[]
---@return perigee.Chain
function M.new(scripts)
  local chain = { scripts = scripts, has = {}, extended = {} }
  for _, script in ipairs(scripts) do
    chain.has[script] = true
    for _, handler in ipairs(HANDLERS) do
      if script.handlers[handler] then
        chain[handler] = chain[handler] or {}
        table.insert(chain[handler], script)
      end
    end
  end
  return setmetatable(chain, metatable)
end

---@param policy perigee.LoadedScript
---@return perigee.Chain
function Chain:with(policy)
  if not self.extended[policy] then
    local scripts = { unpack(self.scripts) }
    scripts[#scripts + 1] = policy
    self.extended[policy] = M.new(scripts)
  end
  return self.extended[policy]
end

---@param names table<string, true>
---@return perigee.Chain
function Chain:without(names)
  local scripts = {}
  for _, script in ipairs(self.scripts) do
    scripts[#scripts + 1] = not names[script.name] and script or nil
  end
  return M.new(scripts)
end

return M
