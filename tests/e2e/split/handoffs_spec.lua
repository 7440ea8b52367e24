-- Hand-off members pass only between engines, and a bad one never reaches a decode.
local http = require("support.http")
local split = require("support.split")
local traffic = require("support.traffic")

-- stylua: ignore
local MEMBERS = { "kv_transfer_params", "ec_transfer_params", "disaggregated_params",
  "bootstrap_host", "bootstrap_port", "bootstrap_room" }

local function escaped(name)
  return (name:gsub("_", "\\u005f"))
end

-- Each name plainly, escaped and once more, with a value in which "planted" shows.
local function planted()
  local members = {}
  for _, name in ipairs(MEMBERS) do
    for _, spelling in ipairs({ name, escaped(name), name }) do
      members[#members + 1] = ('"%s" : {"remote_host":"planted.test"}'):format(spelling)
    end
  end
  return table.concat(members, ",")
end

local function with(body, members)
  return "{" .. members .. "," .. http.encode(body):sub(2)
end

local function assert_lacks(text, part)
  assert(not text:find(part, 1, true), ("%s is in %s"):format(part, text))
end

local SCRIPTS = {
  ["policy.lua"] = [[return {
    on_request = function(req) req.split = req:header("x-unsplit") == nil end,
    route = function(_, backends) return backends[1] end,
  }]],
}

for _, protocol in ipairs({ "nixl", "layerwise", "sglang", "trtllm" }) do
  describe("under " .. protocol, function()
    local fleet =
      split.shared(protocol, { roles = { "prefill", "decode", "both" }, scripts = SCRIPTS })
    local ways = { split = {}, unsplit = { ["x-unsplit"] = "1" } }

    local function assert_stripped(body, members, headers)
      local trip = fleet:assert_unbroken(body, fleet:begin(with(body, members), nil, headers))
      for _, call in ipairs(trip.calls) do
        assert_lacks(call.body, "planted")
      end
      return trip
    end

    for way, headers in pairs(ways) do
      it(("a client's hand-off members reach no engine, %s"):format(way), function()
        local trip = assert_stripped(split.chat("Hello"), planted(), headers)
        assert.equal(way == "unsplit" and 1 or nil, trip:counts().both)
      end)

      it(("an engine's reach no client, %s"):format(way), function()
        local function leak(call)
          call.extras.root, call.extras.choice = planted(), planted()
        end
        local plan = { decode_start = { leak }, both_start = { leak } }
        for _, fields in ipairs({ {}, split.WHOLE }) do
          local body = split.chat("Hello", fields)
          assert_lacks(fleet:serves(body, plan, headers):response().body, "planted")
        end
      end)

      if split.protocol(protocol).kind == "vllm" then
        it(("nor do those within vllm_xargs, %s"):format(way), function()
          local xargs = "{" .. planted() .. ',"kept":1}'
          local members = ('"vllm_xargs":%s,"%s":%s'):format(xargs, escaped("vllm_xargs"), xargs)
          for _, call in ipairs(assert_stripped(split.chat("Hello"), members, headers).calls) do
            assert.same({ kept = 1 }, call.json.vllm_xargs)
          end
        end)
      end
    end

    it("their names stay in a prompt", function()
      local text = '"kv_transfer_params":{},"bootstrap_room":1'
      local trip = fleet:serves(split.chat(text))
      assert.equal(text, trip:at("decode").json.messages[1].content)
    end)

    it("a prefill's error has none", function()
      local function refuse(call)
        call:reply(400, with({ error = { message = "too long" } }, planted()))
        error({ gone = true })
      end
      local response = fleet:send(split.chat("Hello"), { prefill = { refuse } })
      assert.equal(400, response.status)
      assert.equal("too long", response.json.error.message)
      assert_lacks(response.body, "planted")
    end)

    it("a repeated member cannot make a prefill longer, or a stream", function()
      local body = split.chat("Hello", { max_tokens = 6 })
      fleet:assert_unbroken(body, fleet:begin(with(body, '"stream":true,"max\\u005ftokens":6')))
    end)
  end)
end

-- Ways to spoil a prefill's reply, as arguments of gsub.
local TICKET, PARAMS = '"kv_transfer_params":%b{}', '"disaggregated_params":%b{}'
local BAD_TICKETS = {
  ["no ticket"] = { TICKET, '"other":1' },
  ["a null ticket"] = { TICKET, '"kv_transfer_params":null' },
  ["a ticket that is text"] = { TICKET, '"kv_transfer_params":"ticket"' },
  ["a ticket that is a list"] = { TICKET, '"kv_transfer_params":[1]' },
  ["an empty ticket"] = { TICKET, '"kv_transfer_params":{}' },
  ["no remote_engine_id"] = { '"remote_engine_id":"[^"]*",', "" },
  ["no remote_port"] = { '"remote_port":5600,', "" },
  ["a null remote_port"] = { "5600,", "null," },
  ["no remote_block_ids"] = { '"remote_block_ids":%b[],', "" },
  ["null remote_block_ids"] = { '"remote_block_ids":%b[]', '"remote_block_ids":null' },
  ["half its JSON"] = { "}$", "" },
  ["no object"] = { ".+", "[]" },
}
local BAD_HANDOFFS = {
  nixl = BAD_TICKETS,
  disaggregated_prefill_orchestrated = BAD_TICKETS,
  trtllm = {
    ["no disaggregated_params"] = { PARAMS, '"other":1' },
    ["null disaggregated_params"] = { PARAMS, '"disaggregated_params":null' },
    ["disaggregated_params that are text"] = { PARAMS, '"disaggregated_params":"state"' },
    ["no ctx_request_id"] = { '"ctx_request_id":%d+,', "" },
    ["a null ctx_request_id"] = { '"ctx_request_id":%d+', '"ctx_request_id":null' },
    ["empty prompt_token_ids"] = { '"prompt_token_ids":%b[]', '"prompt_token_ids":[]' },
    ["prompt_token_ids that are text"] = { '"prompt_token_ids":%b[]', '"prompt_token_ids":"Hi"' },
    ["no choice"] = { '"choices":%b[]', '"choices":[]' },
    ["a choice that is a number"] = { '"choices":%b[]', '"choices":[1]' },
    ["no finish_reason"] = { '"choices":%b[]', '"choices":[{}]' },
    ["half its JSON"] = { "}$", "" },
  },
}

local function spoiling(pattern, replacement)
  return function(call)
    local reply = call.reply
    function call.reply(_, status, body)
      local spoilt, count = body:gsub(pattern, replacement, 1)
      assert.equal(1, count)
      return reply(call, status, spoilt)
    end
  end
end

describe("under nixl, a ticket with no blocks", function()
  local fleet = split.shared("nixl")

  -- vLLM's scheduler asserts that a decode with no blocks to pull expects none.
  it("is kept from the decode, which reads the prompt itself", function()
    local plan = { prefill = { spoiling('"remote_block_ids":%b[]', '"remote_block_ids":[ ]') } }
    assert.is_true(fleet:serves(split.chat("Hello"), plan):at("decode").is_local)
  end)
end)

for protocol, cases in pairs(BAD_HANDOFFS) do
  describe("under " .. protocol .. ", a prefill's reply with", function()
    local fleet = split.shared(protocol, { roles = { "prefill", "prefill", "decode" } })

    for name, edit in pairs(cases) do
      local spoil = spoiling(unpack(edit))

      it(name .. " is retried, and then is a 502 with no decode", function()
        local body = split.completion("Hello")
        assert.same(
          { prefill = 2, decode = 1 },
          fleet:serves(body, { prefill = { spoil } }):counts()
        )
        local response, trip = fleet:send(body, { prefill = { spoil, spoil } })
        traffic.assert_error(response, 502, "backend_bad_handoff")
        assert.same({ prefill = 2 }, trip:counts())
      end)
    end
  end)
end
