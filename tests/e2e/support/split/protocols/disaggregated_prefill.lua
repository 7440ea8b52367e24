-- production-stack's engines with LMCache, which pass the cache among themselves. There is no
-- ticket, and only the order matters.
local rules = require("support.split.rules")

local M = { kind = "vllm", is_routing_logic = true }

local function key_of(call)
  rules.demand(call.json.kv_transfer_params == nil, "this connector takes no kv_transfer_params")
  return rules.demand(call.headers["x-request-id"], "there is no X-Request-Id")
end

function M.prefill(call)
  rules.demand_one_token(call)
  call.world.caches[key_of(call)] = { prompt = call.asks[1].prompt }
  return {}
end

function M.decode(call)
  rules.redeem(call, key_of(call))
  return {}
end

return M
