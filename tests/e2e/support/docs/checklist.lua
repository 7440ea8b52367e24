-- Ties tests to the docs' blocks, so that a block without a test fails.
local pages = require("support.docs.pages")

local Checklist = {}
Checklist.__index = Checklist

function Checklist.new(blocks)
  return setmetatable({ blocks = blocks, taken = {} }, Checklist)
end

-- Gives the title and the function for `it`. Each of `parts` picks a block of the page by its text,
-- and `test` gets those blocks.
function Checklist:test(page, parts, promise, test)
  local blocks = {}
  for i, part in ipairs(type(parts) == "table" and parts or { parts }) do
    blocks[i] = pages.block(page, part, self.blocks)
    self.taken[blocks[i]] = true
  end
  return ("%s: %s"):format(page, promise), function()
    test(unpack(blocks))
  end
end

function Checklist:untested()
  local places = {}
  for _, block in ipairs(self.blocks) do
    places[#places + 1] = not self.taken[block] and block.place or nil
  end
  return places
end

return Checklist
