-- vLLM's NIXL connector: the prefill gives a ticket, with which the decode pulls the blocks.
local bodies = require("perigee.split.bodies")

---@class perigee.Nixl: perigee.Protocol
local M = { decodes_alone = true }

local REQUEST = '{"do_remote_decode":true,"do_remote_prefill":false,"remote_engine_id":null,'
  .. '"remote_block_ids":null,"remote_host":null,"remote_port":null}'
local PREFILL = { changes = { "kv_transfer_params", REQUEST }, changes_for = bodies.one_token }

---@param attempt perigee.Attempt
---@param mend? fun(ticket: string, prefiller: perigee.Member): string
---@return perigee.Stage?
function M.run(attempt, mend)
  local prefill = attempt:ask("prefill", PREFILL)
  local is_there, ticket = attempt:read(prefill, "kv_transfer_params")
  if not (prefill and is_there) then
    return nil
  end
  if not ticket or ticket:sub(1, 1) ~= "{" then
    return attempt:reject(
      prefill,
      "the prefill engine gave no kv_transfer_params; has it a KV connector?"
    )
  end
  ticket = mend and mend(ticket, prefill.member) or ticket
  local fault, blocks = bodies.find_fault(ticket, "do_remote_prefill")
  fault = fault or not (blocks and blocks:sub(1, 1) == "[") and "remote_block_ids" or nil
  if fault then
    return attempt:reject(prefill, "the prefill engine's kv_transfer_params has no valid " .. fault)
  end
  -- With no blocks to pull, the decode must read the prompt. A ticket would fail its assertion.
  if assert(blocks):find("^%[%s*%]$") then
    return attempt:start("decode")
  end
  return attempt:start("decode", { changes = { "kv_transfer_params", ticket } })
end

return M
