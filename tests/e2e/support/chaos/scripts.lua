-- The router's scripts: one plugin that stays, and versions of `changing.lua`.
local M = {}

-- Counts the requests that have begun and not finished.
M.STEADY = [[
local perigee = require("perigee")
return {
  priority = 100,
  on_request = function(req)
    if req:header("x-count") then
      return req:respond(200, { open = perigee.shared.get("open") or 0 })
    end
    req.ctx.is_counted = true
    perigee.shared.incr("open", 1)
  end,
  on_finish = function(req)
    if req.ctx.is_counted then
      perigee.shared.incr("open", -1)
    end
  end,
}]]

local GOOD = [[
local perigee = require("perigee")
return {
  on_request = function(req)
    if req:header("x-stamp") then
      return req:respond(200, { stamp = %d })
    end
    %s
  end,
  %s
}]]

-- None changes an answer. Each is the rest of `on_request`, and more handlers.
M.HABITS = {
  { "", "" },
  { "perigee.sleep(math.random() / 50)", "" },
  { 'req:set("user", req.id)', 'on_response = function(_, res) res:set_header("x-seen", "1") end' },
  { "", "on_chunk = function(req, chunk) req.ctx.last = #chunk.data end" },
  { 'if req.model == "simulated" and math.random(4) == 1 then req:leg({ detach = true }) end', "" },
  { "", 'on_tick = function() perigee.shared.incr("ticks", 1) end, tick_interval = 0.05' },
}

function M.good(stamp, habit)
  return GOOD:format(stamp, habit[1], habit[2])
end

-- ThreadSanitizer holds a signal back until the thread calls libc, so the loop allocates.
M.UNLOADABLE = {
  syntax_error = "return { on_request = function(",
  raising_init = 'return { init = function() error("not today") end }',
  endless_init = "return { init = function() while true do local _ = {} end end }",
}

M.RAISING = 'return { on_request = function() error("always") end }'

return M
