-- vLLM's NIXL: the prefill answers with a ticket, with which the decode pulls.
local fields = require("perigee.engine.fields")
local jobs = require("perigee.engine.jobs")
local peers = require("perigee.engine.handoff.peers")

---@param s perigee.engine.State
---@param reply perigee.engine.Reply
---@return perigee.engine.Half
local function prefill(s, reply)
  local function send(parcel, document)
    local key, host, port = reply.id .. "-" .. jobs.new_id():sub(1, 8), peers.own_address(s)
    local blocks = {}
    for i = 1, math.ceil(s.jobs[1].prompt_tokens / s.driver.settings.block_size) do
      blocks[i] = i
    end
    s.shelf:put(key, parcel)
    document.kv_transfer_params = {
      do_remote_prefill = true,
      do_remote_decode = false,
      remote_block_ids = { blocks },
      remote_engine_id = "simulated-" .. port,
      remote_request_id = key,
      remote_host = host,
      remote_port = port,
      tp_size = 1,
    }
  end
  return { send = send }
end

---@param ticket table
---@return perigee.engine.Half
local function decode(ticket)
  local peer = peers.named_by(ticket, "remote_")
  local key = fields.required(ticket, "remote_request_id", "string")
  return {
    receive = function()
      return peers.pull(peer, key, 0)
    end,
  }
end

---@param s perigee.engine.State
---@param body table
---@param reply perigee.engine.Reply
---@return perigee.engine.Half?
return function(s, body, reply)
  local params = fields.optional(body, "kv_transfer_params", "object") or {}
  return fields.flag(params, "do_remote_decode") and prefill(s, reply)
    or fields.flag(params, "do_remote_prefill") and decode(params)
    or nil
end
