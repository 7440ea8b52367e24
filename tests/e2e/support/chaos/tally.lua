-- What happened in a run, and whether that was enough to mean anything.
local Dice = require("support.chaos.dice")

local Tally = {}
Tally.__index = Tally

-- Some four in five are right on a calm machine. A starved one turns more into timeouts.
local LEAST_RIGHT = 1 / 3

-- `wanted` names what must happen at least once.
function Tally.new(wanted)
  return setmetatable({ wanted = wanted, counts = {}, judged = 0 }, Tally)
end

function Tally:add(name, count)
  self.counts[name] = (self.counts[name] or 0) + (count or 1)
end

function Tally:outcome(name)
  self.judged = self.judged + 1
  self:add(name)
end

function Tally:missing()
  local missing = {}
  for _, name in ipairs(self.wanted) do
    missing[#missing + 1] = (self.counts[name] or 0) == 0 and name or nil
  end
  table.sort(missing)
  return missing
end

function Tally:check()
  local right, missing = self.counts.right or 0, self:missing()
  assert(
    right > self.judged * LEAST_RIGHT,
    ("only %d of %d answers were right"):format(right, self.judged)
  )
  assert(not missing[1], "these never happened: " .. table.concat(missing, "; "))
end

function Tally:report()
  local lines = { ("%7d answers judged"):format(self.judged) }
  for _, name in ipairs(Dice.names(self.counts)) do
    lines[#lines + 1] = ("%7d %s"):format(self.counts[name], name)
  end
  return table.concat(lines, "\n")
end

return Tally
