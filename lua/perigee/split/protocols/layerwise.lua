-- vllm-ascend's layerwise connector: the decode makes room and calls the router back, and the
-- prefill then pushes each layer as it is computed.
local bodies = require("perigee.split.bodies")
local json = require("perigee.core.json")
local metaserver = require("perigee.split.metaserver")

---@class perigee.Layerwise: perigee.Protocol
local M = { decodes_alone = true }

local REQUEST = '{"do_remote_decode":false,"do_remote_prefill":true,"metaserver":%s}'

---@param attempt perigee.Attempt
---@param meeting perigee.Meeting
---@param decode perigee.Stage
---@return perigee.Stage? decode
local function serve_callback(attempt, meeting, decode)
  local s, ticket = attempt.s, assert(json.validate(meeting.body))
  local fault = bodies.find_fault(ticket, "do_remote_decode")
  if fault then
    local cause = "the decode engine's callback has no valid " .. fault
    metaserver.answer(meeting, 400, s.dialect.error_body(400, "bad_handoff", cause))
    return attempt:reject(decode, cause)
  end
  local prefill = attempt:ask("prefill", {
    changes = { "kv_transfer_params", ticket },
    changes_for = bodies.one_token,
    request_id = meeting.request_id,
  })
  if prefill and attempt:join(prefill, decode) then
    local reply = attempt:is_over(prefill) and json.validate(s.host.leg.body(s, prefill.leg))
    metaserver.answer(meeting, 200, reply or "{}")
    return decode
  end
end

-- An engine that has the whole prompt, or no connector, answers without a call.
---@param attempt perigee.Attempt
---@param meeting perigee.Meeting
---@param decode perigee.Stage
---@return boolean
local function has_spoken(attempt, meeting, decode)
  return meeting.body ~= nil or attempt:is_answering(decode)
end

---@type perigee.Changes?
local call_back

---@param attempt perigee.Attempt
---@return perigee.Stage?
function M.run(attempt)
  local s = attempt.s
  local meeting = metaserver.open(s)
  if not call_back then
    local url = s.version.settings.metaserver_url .. metaserver.PATH
    call_back = { "kv_transfer_params", REQUEST:format(json.encode(url)) }
  end
  local decode = attempt:start("decode", { changes = call_back, request_id = meeting.request_id })
  local is_ready = decode and attempt:await(has_spoken, meeting, decode)
  local is_called = meeting.body ~= nil
  if decode and is_ready and is_called and serve_callback(attempt, meeting, decode) then
    return decode
  end
  metaserver.close(s)
  return is_ready and not is_called and decode or nil
end

return M
