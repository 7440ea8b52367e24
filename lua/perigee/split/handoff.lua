-- The members in which the protocols hand a request from one engine to the next. No client may send
-- them, whichever protocol is in use.
local core_form = require("perigee.core.form")
local core_split = require("perigee.core.split")
local edits = require("perigee.exchange.edits")
local failures = require("perigee.exchange.failures")

local M = {}

-- They name hosts that engines dial, and an incomplete one can kill an engine.
M.MEMBERS = {
  "kv_transfer_params",
  "ec_transfer_params",
  "disaggregated_params",
  "bootstrap_host",
  "bootstrap_port",
  "bootstrap_room",
  "bootstrap_pair_key",
}
-- vLLM merges this into the same dictionary as the hand-off.
local EXTRAS = "vllm_xargs"

---@param s perigee.State
---@return perigee.Failure?
function M.remove_from_request(s)
  if s.stand_in then -- a form cannot be edited
    local fields, count = core_form.fields(s, EXTRAS)
    return fields and count > 0 and failures.form_with_extras or nil
  end
  local found = { core_split.pick(s, EXTRAS, unpack(M.MEMBERS)) }
  for i, name in ipairs(M.MEMBERS) do
    if found[i + 1] then
      edits.set_raw(s, name, nil)
    end
    if found[1] then
      edits.set_raw(s, { EXTRAS, name }, nil)
    end
  end
end

return M
