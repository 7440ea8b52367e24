-- production-stack's plain form, for LMCache: the cache moves by itself, and there is no ticket.
local PREFILL =
  { changes = { "max_tokens", "1", "min_tokens", false, "max_completion_tokens", false } }

---@type perigee.Protocol
return {
  takes_batches = true,
  decodes_alone = true,
  error_types = { prefill = "prefiller_error", decode = "decoder_error" },
  run = function(attempt)
    return attempt:read(attempt:ask("prefill", PREFILL)) and attempt:start("decode") or nil
  end,
}
