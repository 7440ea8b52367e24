-- The chaos run of docs/reliability.md. bench/chaos.sh sets these variables for a longer one.
local chaos = require("support.chaos")

local SEED = tonumber(os.getenv("PERIGEE_SEED")) or 1
local SECONDS = tonumber(os.getenv("PERIGEE_CHAOS_SECONDS")) or 30

local function show(line)
  print(line)
  io.stdout:flush()
end

describe("a router in chaos", function()
  it("gives right answers or visible errors, and keeps nothing (seed " .. SEED .. ")", function()
    chaos.start({ seed = SEED, log = os.getenv("PERIGEE_FIGURES") and show }):play(SECONDS)
  end)
end)
