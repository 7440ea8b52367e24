-- What an exchange must let go of however it ends, since its task may be dropped at any wait.
local M = {}

---@param s perigee.State
---@param close fun(s: perigee.State) neither waits nor raises, and is harmless if it is late
function M.add(s, close)
  s.closers = s.closers or {}
  table.insert(s.closers, close)
end

-- Each runs once.
---@param s perigee.State
function M.run(s)
  local closers = s.closers
  if closers then
    s.closers = nil
    for _, close in ipairs(closers) do
      close(s)
    end
  end
end

return M
