-- A request whose backend seems hung is also sent to a healthy one, and the first to answer wins.
-- The old leg stays open meanwhile, since a backend that is only slow must lose no work.
local additions = require("perigee.dispatch.additions")
local delivery = require("perigee.request.delivery")
local dispatch = require("perigee.dispatch")
local retries = require("perigee.request.retries")
local split = require("perigee.split")

local M = {}

---@param s perigee.State
---@param leg integer
---@return boolean has_answered
---@return boolean has_failed
local function judge(s, leg)
  local over, status, failed = s.host.leg.poll(s, leg)
  local has_failed = failed or over and not status or delivery.is_busy(s, status)
  return status ~= nil and not has_failed, has_failed
end

---@param s perigee.State
---@param hung perigee.Break
---@return integer? leg
---@return perigee.Member?
local function start_rival(s, hung)
  s.is_moving, s.attempt = true, s.attempt + 1
  -- Asked only once there is a backend, so that a search in vain costs no attempt and no budget.
  local plan = {
    prepare = function(_, backend)
      return backend.url ~= hung.member.url and retries.allow_rival(s)
    end,
  }
  local function has_old_answered()
    return (judge(s, hung.leg))
  end
  local leg, member
  if s.splits then
    leg, member = split.place(s, false, plan, has_old_answered)
  else
    leg, member = dispatch.place(s, false, plan)
  end
  s.is_moving, s.attempt = nil, s.attempt - (leg and 0 or 1)
  return leg, member --[[@as perigee.Member]]
end

---@param s perigee.State
---@param hung perigee.Break
---@return integer leg the one to deliver
---@return perigee.Member
local function race(s, hung)
  local host = s.host
  local rival, member = start_rival(s, hung)
  if not (rival and member) then
    return hung.leg, hung.member
  end
  while true do
    local old_answered, old_failed = judge(s, hung.leg)
    local new_answered, new_failed = judge(s, rival)
    local keeps_old = old_answered or new_failed
    if keeps_old or new_answered or old_failed then
      host.leg.cancel(s, keeps_old and rival or hung.leg)
      if not old_answered then
        delivery.rule_out(s, keeps_old and member or hung.member)
      end
      if keeps_old then
        return hung.leg, hung.member
      end
      s.deaths = (s.deaths or 0) + 1
      additions.expect(s, rival)
      return rival, member
    end
    host.exchange.wait(s)
  end
end

-- Returns as `delivery.deliver` does, for whichever leg is left.
---@param s perigee.State
---@param broken perigee.Break?
---@return perigee.Break?
function M.settle(s, broken)
  while broken and broken.reason == "hung" do
    s.retries = s.retries or 0 -- so its leg may not be the latest
    local leg, member = race(s, broken)
    if s.answered then -- by a script, while the rival was routed
      return s.host.leg.cancel(s, leg)
    end
    s.leg, s.member = leg, member
    broken = delivery.deliver(s, leg, member, delivery.ATTEMPT)
  end
  return broken
end

return M
