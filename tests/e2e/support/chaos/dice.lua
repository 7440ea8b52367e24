-- Seeded choices. Each client and each kind of upset has dice of its own, so what they choose does
-- not depend on how they interleave.
local cases = require("support.strict.cases")

local Dice = {}
Dice.__index = Dice

-- `roll(n)` is from 1 to n.
function Dice.new(seed)
  return setmetatable({ roll = cases.generator(seed) }, Dice)
end

function Dice:fork()
  return Dice.new(self.roll(1e8))
end

function Dice:one_in(count)
  return self.roll(count) == 1
end

function Dice:pick(list)
  return list[self.roll(#list)]
end

function Dice:between(low, high)
  return low + (high - low) * self.roll(1000) / 1000
end

function Dice:bytes(count)
  local bytes = {}
  for i = 1, count do
    bytes[i] = string.char(self.roll(256) - 1)
  end
  return table.concat(bytes)
end

-- A function that deals the whole list in a random order, and then again. So nothing is left out
-- by bad luck.
function Dice:deck(list)
  local left = {}
  return function()
    left = left[1] and left or { unpack(list) }
    return table.remove(left, self.roll(#left))
  end
end

-- A table's keys, in an order that is the same in every run.
function Dice.names(map)
  local names = {}
  for name in pairs(map) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

return Dice
