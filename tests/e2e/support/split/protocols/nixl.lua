-- vLLM 0.32's NixlConnector: the prefill pins its blocks and names them in a ticket, with which the
-- decode pulls them.
local rules = require("support.split.rules")

local M = { kind = "vllm" }

local TICKET = '{"do_remote_prefill":true,"do_remote_decode":false,"remote_block_ids":[[4,5],[]],'
  .. '"remote_engine_id":"engine-%d","remote_request_id":"r-%s","remote_host":"side-channel.test",'
  .. '"remote_port":5600,"tp_size":1,"remote_blocks_expiry_time":null,"of_a_later_version":%s}'

function M.prefill(call)
  local params = rules.demand(call.json.kv_transfer_params, "a prefill has no kv_transfer_params")
  rules.demand(params.do_remote_decode == true, "a prefill is not told to keep its blocks")
  rules.demand(params.do_remote_prefill == false, "a prefill is told to pull blocks")
  rules.demand_one_token(call)
  rules.demand_one_sequence(call)
  local id = rules.long_id()
  local ticket = TICKET:format(call.mock.port, id, id)
  call.world.caches["r-" .. id] =
    { prompt = call.asks[1].prompt, ticket = ticket, request_id = call.headers["x-request-id"] }
  return { root = '"kv_transfer_params":' .. ticket }
end

-- `host` is what the router is to have put in the ticket, if anything.
function M.decode(call, host)
  local params = rules.exact(call.body).kv_transfer_params
  if params == nil then
    return { is_local = true }
  end
  rules.demand(type(params) == "table", "kv_transfer_params is not an object")
  rules.demand_one_sequence(call)
  local kept = rules.redeem(call, params.remote_request_id)
  local expected = rules.exact(kept.ticket)
  expected.remote_host = host or expected.remote_host
  rules.demand_same(expected, params, "the ticket")
  rules.demand_same(kept.request_id, call.headers["x-request-id"], "the decode's X-Request-Id")
  return { root = '"kv_transfer_params":{"remote_host":"side-channel.test"}' }
end

return M
