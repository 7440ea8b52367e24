-- Counts of retries and resumes.
local fleet = require("perigee.fleet")
local registry = require("perigee.core.registry")

local M = {}

local PAUSES = { 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10 }

---@type table<string, perigee.core.Family>
local families = {}
for name, help in pairs({
  retries = "Requests sent to another backend before any output, by what failed.",
  retries_refused = "Requests that failed before any output and were not sent again.",
  resumes = "Answers continued on a further leg, by what broke them.",
  resumes_refused = "Broken answers that ended in an error, by why they could not go on.",
}) do
  families[name] =
    registry.family("counter", ("perigee_%s_total"):format(name), help, { "model", "reason" })
end

local pause = registry
  .family(
    "histogram",
    "perigee_resume_pause_seconds",
    "From noticing that a stream broke to dispatching the leg that continues it.",
    {},
    PAUSES
  )
  :series()

-- These are rare enough to look their series up each time.
---@param s perigee.State
---@param name "retries"|"retries_refused"|"resumes"|"resumes_refused"
---@param reason string
function M.add(s, name, reason)
  -- A script's reason may be a sentence, with anything in it.
  reason = reason:find("^[%l_]+$") and #reason <= 32 and reason or "other"
  families[name]:series(fleet.model_label(s.model), reason):add(1)
end

---@param seconds number
function M.observe_pause(seconds)
  pause:observe(seconds)
end

return M
