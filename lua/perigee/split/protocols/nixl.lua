-- vLLM's NIXL connector: the prefill gives a ticket, with which the decode pulls the blocks.
local bodies = require("perigee.split.bodies")
local edits = require("perigee.request.edits")
local json = require("perigee.core.json")

---@class perigee.Nixl: perigee.Protocol
local M = { decodes_alone = true }

local REQUEST = '{"do_remote_decode":true,"do_remote_prefill":false,"remote_engine_id":null,'
  .. '"remote_block_ids":null,"remote_host":null,"remote_port":null}'
-- A ticket that lacks one of these kills the decode engine.
local TICKET = {
  { "do_remote_prefill", "^true$" },
  { "remote_block_ids", "^%[" },
  { "remote_engine_id", '^"[^"]' },
  { "remote_host", '^"[^"]' },
  { "remote_port", "^%d+$" },
}

---@param s perigee.State
local function ask_for_ticket(s)
  bodies.limit_to_one_token(s)
  edits.set_raw(s, "kv_transfer_params", REQUEST)
end

---@param attempt perigee.Attempt
---@param mend? fun(ticket: string, prefiller: perigee.Member): string
---@return perigee.Stage?
function M.run(attempt, mend)
  local prefill = attempt:ask("prefill", ask_for_ticket)
  local reply = attempt:reply_of(prefill)
  if not (prefill and reply) then
    return nil
  end
  local ticket = json.get_raw(reply, "kv_transfer_params")
  if not ticket or ticket:sub(1, 1) ~= "{" then
    return attempt:reject(
      prefill,
      "the prefill engine gave no kv_transfer_params; has it a KV connector?"
    )
  end
  ticket = mend and mend(ticket, prefill.member) or ticket
  local fault = bodies.find_fault(ticket, TICKET)
  if fault then
    return attempt:reject(prefill, "the prefill engine's kv_transfer_params has no valid " .. fault)
  end
  -- With no blocks to pull, the decode must read the prompt. A ticket would fail its assertion.
  if json.len(ticket, "remote_block_ids") == 0 then
    return attempt:start("decode")
  end
  return attempt:start("decode", function(s)
    edits.set_raw(s, "kv_transfer_params", ticket)
  end)
end

return M
