-- The simulated language model. Its whole state is folded from the tokens so far, and it cannot
-- tell a prompt's from its own: that is why any engine can continue any other's answer.
local tokenizer = require("perigee.engine.tokenizer")
local vocabulary = require("perigee.engine.vocabulary")

local M = {}

-- A Lehmer generator's constants. The products stay exact in a double.
local MODULUS, MULTIPLIER = 2 ^ 31 - 1, 48271
-- In tokens. Between the two, one sentence in three is the last.
local SHORTEST_ANSWER, LONG_ANSWER = 24, 96

---@type table<string, integer[]>, table<integer, string[]>
local ids_of_class, classes_after = {}, {}

---@param name string
---@param ids integer[]
---@param following string[]
local function define(name, ids, following)
  ids_of_class[name] = ids
  for _, id in ipairs(ids) do
    classes_after[id] = following
  end
end

for _, class in ipairs(vocabulary) do
  local ids = {}
  for i, word in ipairs(class.words) do
    ids[i] = tokenizer.encode(word)[1]
  end
  define(class.name, ids, class.next)
end

-- As with real models, one character takes two tokens, and the first of them has no text.
local ROCKET = tokenizer.encode("🚀")
define("rocket_head", { ROCKET[1] }, { "rocket_tail" })
define("rocket_tail", { ROCKET[2] }, { "opener" })

local PERIOD = ids_of_class.period[1]

---@class perigee.engine.Writer
---@field private hash integer of every token so far
---@field private last integer
---@field private run integer how many of the last tokens are ones that the model writes
local Writer = {}
Writer.__index = Writer

---@param prompt integer[]
---@return perigee.engine.Writer
function M.new(prompt)
  local writer = setmetatable({ hash = 0, last = 0, run = 0 }, Writer)
  for i = 1, #prompt do
    writer:read(prompt[i])
  end
  return writer
end

---@return perigee.engine.Writer
function Writer:copy()
  return setmetatable({ hash = self.hash, last = self.last, run = self.run }, Writer)
end

---@return integer[]
function Writer:save()
  return { self.hash, self.last, self.run }
end

---@param saved any from another process
---@return perigee.engine.Writer? # nil if `save` cannot have made it
function M.restore(saved)
  for i = 1, 3 do
    local value = type(saved) == "table" and saved[i]
    if type(value) ~= "number" or value % 1 ~= 0 or value < 0 or value > MODULUS then
      return nil
    end
  end
  return setmetatable({ hash = saved[1], last = saved[2], run = saved[3] }, Writer)
end

---@param id integer
function Writer:read(id)
  self.hash = (self.hash + id + 1) * MULTIPLIER % MODULUS
  self.last, self.run = id, classes_after[id] and self.run + 1 or 0
end

-- Writes the next token.
---@param may_end boolean whether it may be the end-of-sequence token
---@param variant integer 0, or another number for another word of the same class
---@return integer id
function Writer:next(may_end, variant)
  local dice, id = self.hash, tokenizer.EOS
  local ends = self.run >= LONG_ANSWER or self.run >= SHORTEST_ANSWER and dice % 3 == 0
  if not (may_end and ends and self.last == PERIOD) then
    local classes = classes_after[self.last]
    local class = classes and classes[math.floor(dice / 2 ^ 8) % #classes + 1]
      or tokenizer.piece(self.last):sub(-1) == "\n" and "line_opener"
      or "opener"
    local ids = ids_of_class[class]
    id = ids[(math.floor(dice / 2 ^ 16) + variant) % #ids + 1]
  end
  self:read(id)
  return id
end

return M
