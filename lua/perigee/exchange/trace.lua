-- Puts a request into a trace, and its legs' engines under their spans. The spans themselves are
-- made from its timeline, on the control thread.
local context = require("perigee.traces.context")
local core = require("perigee.core.trace")
local edits = require("perigee.exchange.edits")

local M = {}

---@param s perigee.State
function M.begin(s)
  local trace_id, parent_id, flags = context.parse(core.joined_header(s, "traceparent"))
  local state = core.joined_header(s, "tracestate")
  if trace_id then
    s.trace = context.pack(trace_id, core.random_id(), assert(flags), parent_id, state)
    return
  end
  if state ~= "" then
    edits.set_header(s, "tracestate", nil) -- it belongs to a trace that is not this one
  end
  -- As in the SDKs, the id's last digits decide.
  local low = core.random_id()
  local is_sampled = tonumber(low:sub(-8), 16) < s.version.settings.otel_sample_ratio * 2 ^ 32
  s.trace =
    context.pack(core.random_id() .. low, core.random_id(), is_sampled and context.SAMPLED or 0)
end

-- Call within the leg's edit scope, just before it starts.
---@param s perigee.State
---@param detach? boolean
function M.enter_leg(s, detach)
  local id = context.child_id(s.trace, detach and "detached" or "leg", core.next_leg(s, detach))
  edits.set_header(s, "traceparent", context.header(s.trace, id))
end

-- A script that gives a traceparent of its own has chosen the trace.
---@param s perigee.State
---@param headers table<string, string?> of its subrequest, by lower-case name
function M.pass_on(s, headers)
  if not headers.traceparent then
    local state = core.joined_header(s, "tracestate")
    headers.traceparent, headers.tracestate = context.header(s.trace), state ~= "" and state or nil
  end
end

return M
