-- One request's way through a split fleet: the `calls` that it causes, and what befalls them.
-- Its plan has a list for any of the engines' points. Each call that gets there takes the next
-- entry: "hold", "pass", a fault below, a status, or a function of the call.
local loop = require("support.loop")
local rules = require("support.split.rules")

local Trip = {}
Trip.__index = Trip

local FAULTS = {}

-- After a first byte, so that it cannot be taken for the end of an idle connection.
function FAULTS.reset(call)
  call:send(call.has_head and "" or "H")
  call.socket:flush()
  call:reset()
end

function FAULTS.drop(call)
  call:close()
end

function FAULTS.cut(call)
  if not call.has_head then
    call:send(
      'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"id"'
    )
  end
  call:close()
end

local function fail(call, fault)
  if FAULTS[fault] then
    return FAULTS[fault](call)
  end
  local body = { error = { message = "planned at the " .. call.role, code = fault } }
  if not call.has_head then
    return call:reply(fault, body)
  end
  call:event(body)
  call:event("[DONE]")
  call:end_stream()
end

function Trip.new(plan)
  return setmetatable({ plan = plan or {}, calls = {}, passed = {}, embeddings = {} }, Trip)
end

-- The engine's side. Returns only if the call is to go on.
function Trip:pass(point, call)
  self.passed[point] = self.passed[point] or {}
  table.insert(self.passed[point], call)
  local action = (self.plan[point] or {})[#self.passed[point]] or "pass"
  if action == "hold" then
    call.verdict = nil
    rules.await(call, function()
      return call.verdict
    end)
    action = call.verdict
  end
  if type(action) == "function" then
    action(call)
  elseif action ~= "pass" then
    fail(call, action)
    error({ gone = true })
  end
end

-- Waits for the first call, or the `nth`, to reach a point.
function Trip:at(point, nth)
  return loop.wait("a call to reach " .. point, function()
    return (self.passed[point] or {})[nth or 1]
  end)
end

-- Lets a held call go on, or fails it.
function Trip:release(point, fault, nth)
  self:at(point, nth).verdict = fault or "pass"
end

function Trip:of(role)
  local found = {}
  for _, call in ipairs(self.calls) do
    found[#found + 1] = call.role == role and call or nil
  end
  return found
end

-- How many calls each role has had.
function Trip:counts()
  local counts = {}
  for _, call in ipairs(self.calls) do
    counts[call.role] = (counts[call.role] or 0) + 1
  end
  return counts
end

-- Waits for the head of the client's answer.
function Trip:response()
  self.answer = self.answer or self.client:response()
  return self.answer
end

return Trip
