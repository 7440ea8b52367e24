-- Rests something that fails, for longer each time, and then lets one trial through.
local M = {}

local FIRST_PAUSE = 1
local MAX_PAUSE = 60
-- Or else, where requests are rare, each would be a trial.
local SPARED_PER_TRIAL = 8

---@class perigee.Breaker
---@field private tolerance integer
---@field private failures integer in a row
---@field private pause number
---@field private opened_at number
---@field private to_spare integer
local Breaker = {}
Breaker.__index = Breaker

---@param tolerance integer failures in a row that do not yet open it
---@return perigee.Breaker
function M.new(tolerance)
  local breaker = { tolerance = tolerance, failures = 0, pause = 0, opened_at = 0, to_spare = 0 }
  return setmetatable(breaker, Breaker)
end

-- Ask once for each request.
---@param now number
---@return boolean
function Breaker:allows(now)
  self.to_spare = self.to_spare - 1
  return self.pause == 0 or self.to_spare < 0 and now >= self.opened_at + self.pause
end

-- An open one stays so during its trial, whose end may never be heard of.
---@param now number
function Breaker:begin(now)
  self.opened_at, self.to_spare = now, SPARED_PER_TRIAL
end

function Breaker:succeed()
  self.failures, self.pause = 0, 0
end

-- Calls that were under way together count as one, for the length of the pause.
---@param began number
---@param now number
function Breaker:fail(began, now)
  self.failures = self.failures + 1
  if self.failures > self.tolerance and (self.pause == 0 or began >= self.opened_at) then
    self.pause = math.min(math.max(2 * self.pause, FIRST_PAUSE), MAX_PAUSE)
    self.opened_at, self.to_spare = now, SPARED_PER_TRIAL
  end
end

return M
