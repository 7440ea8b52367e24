-- Which half of a split request this engine is asked to play.
local fields = require("perigee.engine.fields")

local M = {}

-- A prefill has `send`, and a decode `receive`.
---@class perigee.engine.Half
---@field send? fun(parcel: table, document: table) after its one token; may add to the answer
---@field receive? fun(): table waits for the parcel
---@field takes_batches? boolean
---@field prompt? integer[] in place of a chat's own

-- Each is a function of (s, body, reply), which gives a half if the request is one.
---@type table<string, function>
M.PROTOCOLS = {
  nixl = require("perigee.engine.handoff.nixl"),
  layerwise = require("perigee.engine.handoff.layerwise"),
  sglang = require("perigee.engine.handoff.sglang"),
  trtllm = require("perigee.engine.handoff.trtllm"),
}

---@param s perigee.engine.State
---@param body table
---@param reply perigee.engine.Reply
---@param prompt_count integer
---@return perigee.engine.Half # empty if the request is not split
function M.read(s, body, reply, prompt_count)
  local settings = s.driver.settings
  local protocol = M.PROTOCOLS[settings.disaggregation]
  local half = protocol and protocol(s, body, reply)
  if not half then
    return {}
  end
  local asked = half.send and "prefill" or "decode"
  if settings.role ~= asked and settings.role ~= "both" then
    fields.refuse(nil, ("This engine's role is %s, not %s."):format(settings.role, asked))
  elseif half.send and fields.flag(body, "stream") then
    fields.refuse("stream", "A prefill cannot be streamed.")
  elseif prompt_count * reply.n > 1 and not half.takes_batches then
    fields.refuse(nil, settings.disaggregation .. " hands over one prompt with one choice.")
  end
  return half
end

return M
