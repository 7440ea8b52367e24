-- TensorRT-LLM: the context server makes the first token, and the generation server goes on from
-- the prompt's ids and the context's state.
local model = require("support.strict.model")
local rules = require("support.split.rules")
local steps = require("support.strict.steps")

local M = { kind = "trtllm" }

local PARAMS = '{"request_type":"context_only","first_gen_tokens":[%d],"ctx_request_id":%s,'
  .. '"encoded_opaque_state":"AAEC/w==","draft_tokens":[],"disagg_request_id":%s}'

-- An engine that `is_old` does not know this id. Its own ids are below 2^40.
local function take_issued_id(call, params)
  if call.mock.is_old then
    return "null"
  end
  local id = tostring(params.disagg_request_id):match("^#(%d+)$")
  rules.demand(id and tonumber(id) < 2 ^ 63, "disagg_request_id is not a long integer")
  rules.demand(not call.world.waiting[id], "%s is used twice", id)
  call.world.waiting[id], params.disagg_request_id = call, nil
  return id
end

function M.prefill(call)
  local params, ask = rules.exact(call.body).disaggregated_params or {}, call.asks[1]
  local issued_id = take_issued_id(call, params)
  rules.demand_same({ request_type = "context_only" }, params, "disaggregated_params")
  rules.demand(not call.json.stream, "a context request is streamed")
  rules.demand_one_sequence(call)
  local first = steps.run(call.mock, ask, 1)[1]
  local id = first.finish == "stop" and "null" or rules.long_id()
  local handoff = PARAMS:format(model.next_token(ask.prompt, ask.media), id, issued_id)
  call.world.caches["#" .. id] = { prompt = ask.prompt, handoff = handoff, cap = ask.cap }
  return {
    root = ('"prompt_token_ids":[%s]'):format(table.concat(ask.prompt, ",")),
    choice = '"disaggregated_params":' .. handoff,
  }
end

function M.decode(call)
  local params = rules.exact(call.body).disaggregated_params
  rules.demand(type(params) == "table", "a generation request has no disaggregated_params")
  local kept = rules.redeem(call, params.ctx_request_id)
  local expected = rules.exact(kept.handoff)
  expected.request_type = "generation_only"
  rules.demand_same(expected, params, "disaggregated_params")
  local ids = call.json[call.json.messages and "prompt_token_ids" or "prompt"]
  rules.demand_same(kept.prompt, ids, "the prompt's ids")
  rules.demand(kept.cap == call.asks[1].cap, "the context had another max_tokens")
  return { choice = '"disaggregated_params":{"request_type":"generation_only","ctx_request_id":1}' }
end

return M
