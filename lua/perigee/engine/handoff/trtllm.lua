-- TensorRT-LLM: the context half answers with the prompt's ids and an opaque ticket.
local fields = require("perigee.engine.fields")
local jobs = require("perigee.engine.jobs")
local json = require("perigee.core.json")
local peers = require("perigee.engine.handoff.peers")
local prompts = require("perigee.engine.prompts")
local shapes = require("perigee.engine.shapes")

local STATE = "encoded_opaque_state"

---@param host string
---@param port integer
---@return string
local function encode_state(host, port)
  return (
    json.encode({ host = host, port = port }):gsub(".", function(character)
      return ("%02x"):format(character:byte())
    end)
  )
end

---@param params table
---@return string peer
local function decode_state(params)
  local state = json.decode((fields.required(params, STATE, "string"):gsub("%x%x", function(hex)
    return string.char(tonumber(hex, 16))
  end)))
  if fields.kind(state) ~= "object" then
    fields.refuse(STATE, STATE .. " is not from a simulated engine.")
  end
  return peers.named_by(state, "")
end

---@param s perigee.engine.State
---@return perigee.engine.Half
local function context(s)
  local function send(parcel, document)
    local choice, entry = assert(s.jobs[1].choice), document.choices[1]
    -- Above 2^53, so that a router which rounds it is found out.
    local id = ("461%016d"):format(tonumber(jobs.new_id():sub(1, 12), 16))
    if choice.finish_reason == "length" then
      s.shelf:put(id, parcel)
    end
    document.prompt_token_ids = choice.prompt
    entry.disaggregated_params = {
      request_type = "context_only",
      ctx_request_id = json.raw(id),
      first_gen_tokens = choice.ids,
      [STATE] = encode_state(peers.own_address(s)),
      draft_tokens = json.null,
    }
  end
  return { send = send }
end

---@param s perigee.engine.State
---@param body table
---@param reply perigee.engine.Reply
---@return perigee.engine.Half
local function generation(s, body, reply)
  local params, half = body.disaggregated_params, {}
  fields.required(params, "ctx_request_id", "number")
  fields.required(params, "first_gen_tokens", "array")
  local peer = decode_state(params)
  local id = json.get_raw(s.host.request.body(s), { "disaggregated_params", "ctx_request_id" })
  local ids = reply.shape == shapes.chat and fields.optional(body, "prompt_token_ids", "array")
  half.prompt = ids and prompts.one(ids, "prompt_token_ids", s.driver.settings.max_model_len, 1)
  function half.receive()
    return peers.pull(peer, assert(id), 0)
  end
  return half
end

---@param s perigee.engine.State
---@param body table
---@param reply perigee.engine.Reply
---@return perigee.engine.Half?
return function(s, body, reply)
  local params = fields.optional(body, "disaggregated_params", "object")
  local kind = params and fields.required(params, "request_type", "string")
  if kind == "context_only" then
    return context(s)
  elseif kind == "generation_only" then
    return generation(s, body, reply)
  elseif kind and kind ~= "context_and_generation" then
    fields.refuse("request_type", "request_type must be context_only or generation_only.")
  end
end
