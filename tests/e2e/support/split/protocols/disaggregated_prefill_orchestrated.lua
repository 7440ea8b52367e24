-- NIXL as production-stack drives it: the ticket names the prefiller by the host in its URL.
local nixl = require("support.split.protocols.nixl")

return {
  kind = "vllm",
  is_routing_logic = true,
  prefill = nixl.prefill,
  decode = function(call)
    return nixl.decode(call, "127.0.0.1")
  end,
}
