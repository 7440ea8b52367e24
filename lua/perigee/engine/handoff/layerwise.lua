-- vllm-ascend's layerwise connector: the decode calls the router back, and the prefill pushes.
local fields = require("perigee.engine.fields")
local json = require("perigee.core.json")
local peers = require("perigee.engine.handoff.peers")
local shapes = require("perigee.engine.shapes")

---@param params table the decode's callback
---@return perigee.engine.Half
local function prefill(params)
  local peer = peers.named_by(params, "remote_")
  local key = fields.required(params, "request_id", "string")
  return {
    send = function(parcel)
      peers.call(peer, { action = "put", key = key, parcel = parcel })
    end,
  }
end

---@param s perigee.engine.State
---@param params table
---@param reply perigee.engine.Reply
---@return perigee.engine.Half
local function decode(s, params, reply)
  local metaserver = peers.check_url(fields.required(params, "metaserver", "string"), "metaserver")
  local key = reply.id .. (reply.shape == shapes.completion and "-0" or "")
  local function receive()
    local host, port = peers.own_address(s)
    local callback = {
      request_id = key,
      do_remote_decode = true,
      do_remote_prefill = false,
      token_ids = json.array(),
      remote_block_ids = json.array(),
      remote_block_size = s.driver.settings.block_size,
      remote_engine_id = "simulated-" .. port,
      remote_host = host,
      remote_port = port,
      remote_tp_size = 1,
      remote_pcp_size = 1,
      remote_dcp_size = 1,
      remote_cached_tokens = 0,
    }
    -- Like the real one it ignores the status, so a router whose prefill fails must cancel it.
    peers.post(metaserver, callback, peers.PATIENCE_SECONDS)
    return s.shelf:take(key, peers.PATIENCE_SECONDS) or peers.fail("no prefill came")
  end
  return { receive = receive }
end

---@param s perigee.engine.State
---@param body table
---@param reply perigee.engine.Reply
---@return perigee.engine.Half?
return function(s, body, reply)
  local params = fields.optional(body, "kv_transfer_params", "object") or {}
  return fields.flag(params, "do_remote_decode") and prefill(params)
    or fields.flag(params, "do_remote_prefill") and decode(s, params, reply)
    or nil
end
