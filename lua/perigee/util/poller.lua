-- Follows files by polling their contents, which works in whatever way they are replaced: in place,
-- by a rename, or by swapping a link, as Kubernetes and certbot do.
local files = require("perigee.core.files")
local shortage = require("perigee.util.shortage")
local task = require("perigee.core.task")
local text = require("perigee.util.text")

local M = {}

-- A change counts once two looks in a row agree, so a file is not used while it is being written.
local SETTLE_SECONDS = 0.1

---@class perigee.Polled
---@field seconds number between looks, while nothing changes
---@field read fun(): any, string the contents and a stamp that differs with them; or nil and why
---@field on_change fun(contents: any, stamp_or_problem: string): boolean? may wait; true to retry

-- Waits, and holds up no loop.
---@param path string
---@param max_bytes integer
---@return string? bytes
---@return string? problem names the file
function M.read_file(path, max_bytes)
  local bytes, cause = files.read(path, max_bytes)
  if not bytes then
    return nil, ("cannot read %s: %s"):format(text.quote(path), cause)
  end
  return bytes
end

---@param polled perigee.Polled
---@param handled string the stamp of what is in use
---@return fun() force has `on_change` called soon, even without a change
function M.start(polled, handled)
  local wake, seen, is_forced = task.signal(), handled, false
  task.spawn(function()
    while true do
      if not is_forced then
        wake:wait(seen == handled and polled.seconds or SETTLE_SECONDS)
      end
      local was_forced = is_forced
      is_forced = false
      local contents, stamp = polled.read()
      local is_hidden = not contents and shortage.explains(stamp)
      if was_forced or stamp == seen and stamp ~= handled and not is_hidden then
        handled = polled.on_change(contents, stamp) and handled or stamp
      end
      seen = stamp
    end
  end)
  return function()
    is_forced = true
    wake:notify()
  end
end

return M
