-- The split fleet's engines refuse what they are said to, with no router in front.
local e2e = require("support")
local http = require("support.http")
local split = require("support.split")
local traffic = require("support.traffic")

local BODY = '{"model":"m","prompt":"Hi<|assistant|>",%s}'
local KEEP = '"kv_transfer_params":{"do_remote_decode":true,"do_remote_prefill":false}'

describe("a strict engine", function()
  local fleet

  local function start(protocol, roles)
    fleet = split.engines(protocol, roles or { "prefill", "decode" })
  end

  local function begin(role, members, body)
    return fleet:begin(
      (body or BODY):format(members),
      nil,
      { ["X-Request-Id"] = "r" },
      fleet[role][1]
    )
  end

  local function accepts(...)
    local response = begin(...):response():finish()
    assert.equal(200, response.status, response.body)
    return response.body
  end

  local function refuses(cause, ...)
    assert.equal(400, begin(...):response().status)
    traffic.assert_contains(fleet:take_violations()[1], cause)
  end

  it("of nixl takes a whole and exact ticket, once", function()
    start("nixl")
    local function ticket()
      return accepts("prefill", '"max_tokens":1,' .. KEEP):match('"kv_transfer_params":%b{}')
    end
    refuses("unknown field", "prefill", '"max_tokens":1,"bootstrap_room":1,' .. KEEP)
    refuses("more than one token", "prefill", '"max_tokens":2,' .. KEEP)
    refuses("no prefill has left", "decode", '"kv_transfer_params":{"remote_request_id":"r-1"}')
    refuses("the ticket", "decode", (ticket():gsub('"remote_port":5600,', "")))
    refuses("the ticket", "decode", (ticket():gsub("1}$", "0}")))
    refuses("the ticket", "decode", (ticket():gsub("%[%]", "{}")))
    refuses("the decode's prompt", "decode", ticket(), (BODY:gsub("Hi", "Ho")))
    local good = ticket()
    accepts("decode", good)
    refuses("used twice", "decode", good)
  end)

  it("of trtllm takes the context's exact id and the prompt's ids, once", function()
    start("trtllm")
    refuses(
      "disagg_request_id",
      "prefill",
      '"disaggregated_params":{"request_type":"context_only"}'
    )
    fleet.prefill[1].is_old = true
    local function generation()
      local reply = accepts("prefill", '"disaggregated_params":{"request_type":"context_only"}')
      local params =
        reply:match('"disaggregated_params":%b{}'):gsub("context_only", "generation_only")
      return params, '{"model":"m","prompt":' .. reply:match('"prompt_token_ids":(%b[])') .. ",%s}"
    end
    refuses("the prompt's ids", "decode", (generation()))
    local params, body = generation()
    refuses("no prefill has left", "decode", (params:gsub('1,"encoded', '0,"encoded')), body)
    accepts("decode", params, body)
    refuses("used twice", "decode", params, body)
  end)

  it("of sglang waits for its partner, in a room of 63 bits that is new", function()
    start("sglang")
    local room = '"bootstrap_host":"127.0.0.1","bootstrap_port":8998,"bootstrap_room":%s'
    refuses("63 bits", "prefill", room:format("9223372036854775808"))
    refuses("63 bits", "prefill", room:format("4.6116860184274e+18"))
    local stranger = begin("decode", room:format("4611686018427387904"))
    local prefill = begin("prefill", room:format("4611686018427387905"))
    accepts("decode", room:format("4611686018427387905"))
    assert.equal(200, prefill:response().status)
    assert.is_nil(stranger:at("decode").is_over)
    refuses("used twice", "prefill", room:format("4611686018427387905"))
  end)

  it("of layerwise prefills only for a decode that has called back", function()
    start("layerwise")
    refuses("no decode has called back", "prefill", '"max_tokens":1,' .. KEEP)
    local metaserver = e2e.mock({ handler = e2e.stall })
    local params = { do_remote_prefill = true, do_remote_decode = false }
    params.metaserver = metaserver.url .. "/v1/metaserver"
    local decode = begin("decode", '"kv_transfer_params":' .. http.encode(params))
    local members = '"max_tokens":1,"kv_transfer_params":' .. metaserver:next_call().body
    refuses("kv_transfer_params", "prefill", (members:gsub("1}$", "0}")))
    accepts("prefill", members)
    assert.equal(200, decode:response().status)
    refuses("written twice", "prefill", members)
  end)

  it("of production-stack decodes only after its prefill", function()
    start("disaggregated_prefill")
    refuses("no prefill has left", "decode", '"max_tokens":5')
  end)

  it("reads no image that has not been encoded", function()
    start(nil, { "encode", "both" })
    local body = http.encode(split.chat({ split.image("AAAA") }, split.WHOLE))
    refuses("is not encoded", "both", body, "%s")
  end)
end)
