-- vllm-ascend's layerwise connector: the decode allocates blocks and posts their place to the
-- metaserver, and the prefill that is given this pushes its cache there.
local Response = require("support.response")
local Server = require("support.client").Server
local cjson = require("cjson")
local loop = require("support.loop")
local rules = require("support.split.rules")

local M = { kind = "vllm", is_concurrent = true }

local CALLBACK = '{"token_ids":[],"request_id":%s,"do_remote_prefill":false,'
  .. '"do_remote_decode":true,"remote_block_ids":[[7,8]],"remote_block_size":[128],'
  .. '"remote_engine_id":"engine-%d","remote_host":"side-channel.test","remote_port":5600,'
  .. '"remote_tp_size":1,"remote_cached_tokens":0,"of_a_later_version":%s}'

-- The two engines find each other's request by this name, which each derives for itself.
local function name_of(call)
  local id = rules.demand(call.headers["x-request-id"], "there is no X-Request-Id")
  return (call.json.messages and "chatcmpl-%s" or "cmpl-%s-0"):format(id)
end

-- The metaserver that a decode was told of, and the callback that it makes.
function M.callback_of(call)
  local params = call.json.kv_transfer_params
  local port = tostring(params.metaserver):match("^http://127%.0%.0%.1:(%d+)/v1/metaserver$")
  rules.demand(port, "the metaserver is %s", tostring(params.metaserver))
  call.callback = call.callback
    or CALLBACK:format(cjson.encode(name_of(call)), call.mock.port, rules.long_id())
  return setmetatable({}, Server):set_address("127.0.0.1", tonumber(port)), call.callback
end

-- The engine does nothing with the answer, whatever its status.
local function call_back(call)
  local metaserver, body = M.callback_of(call)
  call.is_calling_back = true
  loop.spawn(function()
    local connection = metaserver:try_connect()
    if connection then
      connection.timeout = math.huge
      local response = Response.read(connection:begin("POST", "/v1/metaserver", body))
      call.callback_reply = response and response:drain()
      connection:close()
    end
    call.is_calling_back = false
  end)
end

function M.decode(call)
  local params = call.json.kv_transfer_params
  if params == nil then
    return { is_local = true }
  end
  rules.demand(params.do_remote_prefill == true, "a decode is not told to wait for a prefill")
  rules.demand(params.do_remote_decode == false, "a decode is told to push its blocks")
  rules.demand_one_sequence(call)
  local name, world = name_of(call), call.world
  rules.demand(not world.waiting[name], "%s is used twice", name)
  world.waiting[name] = call
  call_back(call)
  call:accept()
  rules.await(call, function()
    return world.caches[name]
  end)
  rules.redeem(call, name)
  return { root = '"kv_transfer_params":null' }
end

function M.prefill(call)
  local name, world = name_of(call), call.world
  local decode = rules.demand(world.waiting[name], "no decode has called back for %s", name)
  local params = rules.exact(call.body).kv_transfer_params
  rules.demand_same(rules.exact(decode.callback), params, "kv_transfer_params")
  rules.demand_one_token(call)
  rules.demand(not world.caches[name], "the blocks of %s are written twice", name)
  world.caches[name] = { prompt = call.asks[1].prompt }
  return { root = '"kv_transfer_params":null' }
end

return M
