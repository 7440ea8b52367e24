-- production-stack's plain form, for LMCache: the cache moves by itself, and there is no ticket.
local edits = require("perigee.request.edits")

---@param s perigee.State
local function ask_for_one_token(s)
  edits.set_raw(s, "max_tokens", "1")
  edits.set_raw(s, "min_tokens", nil)
  edits.set_raw(s, "max_completion_tokens", nil)
end

---@type perigee.Protocol
return {
  takes_batches = true,
  decodes_alone = true,
  error_types = { prefill = "prefiller_error", decode = "decoder_error" },
  run = function(attempt)
    return attempt:reply_of(attempt:ask("prefill", ask_for_one_token)) and attempt:start("decode")
  end,
}
