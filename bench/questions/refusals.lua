-- For each line of two questions with a tab between, prints the bundled guards' reason, or "-".
local modules = require("perigee.scripts.modules")
local testing = require("perigee.testing")

local source = 'return require("semantic_cache.guards")'
local guards = assert(modules.compile(testing.bare_version(), "refusals.lua", source, false))()

for stored, asked in io.read("*a"):gmatch("([^\t]*)\t([^\n]*)\n") do
  io.write(guards.refusal(asked, stored) or "-", "\n")
end
