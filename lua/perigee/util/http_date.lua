-- Dates as HTTP writes them: "Sun, 06 Nov 1994 08:49:37 GMT".
local system = require("perigee.core.system")

local M = {}

local MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"

---@param written string?
---@return number? seconds negative if it has passed; nil if it is no such date
function M.seconds_until(written)
  local day, month, year, hour, min, sec = (written or ""):match(
    "^%a+, (%d%d) (%a%a%a) (%d%d%d%d) (%d%d):(%d%d):(%d%d) GMT$"
  )
  local position = month and MONTHS:find(month, 1, true)
  if not position then
    return nil
  end
  -- os.time takes local time, which makes no difference to the span between two dates.
  local now = os.date("!*t", math.floor(system.wall_time())) --[[@as osdateparam]]
  local date = { year = year, month = (position + 2) / 3, day = day, hour = hour, min = min }
  date.sec, date.isdst, now.isdst = sec, false, false
  return (os.time(date) or 0) - os.time(now)
end

return M
