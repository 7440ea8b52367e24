-- The simulated engine's halves of each protocol, with the test as the router.
local e2e = require("support")

local CHAT = "/v1/chat/completions"
local LONG = ("A long prompt about orbits. "):rep(50)
local ROOM = "4611686018427387905"

local function start(role, protocol, ...)
  local args = { "--model=m", "--role", role, "--decode-time=0", ... }
  args[#args + 1] = protocol and "--disaggregation=" .. protocol or nil
  return e2e.engine(args)
end

local function count(engine, name)
  local pattern = "\nperigee_simulated_" .. name .. "_total%b{} (%S+)"
  return tonumber(engine:get("/metrics").body:match(pattern))
end

-- Bodies are text, since a double cannot hold a room or a context's id.
local function body(members, content)
  local template = '{"messages":[{"role":"user","content":"%s"}]%s}'
  return template:format(content or LONG, members and "," .. members or "")
end

local function member(response, name)
  assert.equal(200, response.status, response.body)
  return (assert(response.body:match('"' .. name .. '":%b{}'), response.body))
end

local function nixl_ticket(prefill)
  local asked = '"max_tokens":1,"kv_transfer_params":{"do_remote_decode":true}'
  return member(prefill:post(CHAT, body(asked)), "kv_transfer_params")
end

local function trtllm_ticket(prefill)
  local context = prefill:post(CHAT, body('"disaggregated_params":{"request_type":"context_only"}'))
  assert.equal(1, context.json.usage.completion_tokens)
  return member(context, "disaggregated_params"):gsub("context_only", "generation_only")
    .. ","
    .. context.body:match('"prompt_token_ids":%b[]')
end

local function room_at(prefill, room)
  local template = '"bootstrap_host":"127.0.0.1","bootstrap_port":%d,"bootstrap_room":%s'
  return template:format(prefill.port, room)
end

local SPLIT = {}

function SPLIT.nixl(prefill, decode)
  return decode:post(CHAT, body(nixl_ticket(prefill)))
end

function SPLIT.trtllm(prefill, decode)
  return decode:post(CHAT, body(trtllm_ticket(prefill)))
end

function SPLIT.sglang(prefill, decode)
  local waiting = decode:begin("POST", CHAT, body(room_at(prefill, ROOM)))
  -- The next room, which a double cannot tell from this one.
  prefill:post(CHAT, body(room_at(prefill, ROOM:sub(1, -2) .. "6"), "Another"))
  assert.equal(200, prefill:post(CHAT, body(room_at(prefill, ROOM))).status)
  return waiting:response():finish()
end

function SPLIT.layerwise(prefill, decode)
  local metaserver = e2e.mock({ handler = e2e.stall })
  local asked = '"kv_transfer_params":{"do_remote_prefill":true,"metaserver":"%s/v1/metaserver"}'
  local waiting =
    decode:begin("POST", CHAT, body(asked:format(metaserver.url)), { ["x-request-id"] = "r1" })
  local callback = metaserver:next_call()
  assert.equal("chatcmpl-r1", callback.json.request_id)
  local pushed = prefill:post(CHAT, body('"max_tokens":1,"kv_transfer_params":' .. callback.body))
  callback:reply(pushed.status, pushed.json)
  return waiting:response():finish()
end

local function assert_refused(response, status, cause)
  assert.equal(status, response.status, response.body)
  assert.matches(cause, response.json.error.message, 1, true)
end

describe("a simulated engine with a role", function()
  local unsplit
  setup(function()
    unsplit = start("both"):post(CHAT, body()).json
  end)

  for _, protocol in ipairs({ "nixl", "layerwise", "sglang", "trtllm" }) do
    it("decodes the unsplit answer under " .. protocol .. ", and reads one token", function()
      local decode = start("decode", protocol)
      local split = SPLIT[protocol](start("prefill", protocol), decode)
      assert.equal(200, split.status, split.body)
      assert.same(unsplit.choices, split.json.choices)
      assert.equal(1, count(decode, "prefilled_tokens"))
      assert.equal(unsplit.usage.prompt_tokens - 1, count(decode, "received_tokens"))
    end)
  end

  for protocol, ticket_from in pairs({ nixl = nixl_ticket, trtllm = trtllm_ticket }) do
    it("takes a ticket of " .. protocol .. " once, and while its prefill lives", function()
      local prefill, decode = start("prefill", protocol), start("decode", protocol)
      local ticket, orphan = ticket_from(prefill), ticket_from(prefill)
      assert_refused(prefill:post(CHAT, body(ticket)), 400, "role is prefill, not decode")
      assert_refused(decode:post(CHAT, body(ticket .. ',"n":2')), 400, "one choice")
      assert.equal(200, decode:post(CHAT, body(ticket)).status)
      assert_refused(decode:post(CHAT, body(ticket)), 500, "unknown, used or expired")
      prefill:signal("sigterm")
      prefill:wait_exit()
      assert_refused(decode:post(CHAT, body(orphan)), 500, "did not answer")
    end)
  end

  it("fails on another prompt's ticket, and names what a malformed one lacks", function()
    local prefill, decode = start("prefill", "nixl"), start("decode", "nixl")
    assert_refused(decode:post(CHAT, body(nixl_ticket(prefill), "Other")), 500, "another prompt")
    for _, name in ipairs({ "remote_host", "remote_port", "remote_request_id" }) do
      local ticket = nixl_ticket(prefill):gsub(name, "other")
      assert_refused(decode:post(CHAT, body(ticket)), 400, name .. " is required")
    end
    assert.same(unsplit.choices, decode:post(CHAT, body()).json.choices)
  end)

  it("needs a room under sglang", function()
    assert_refused(start("decode", "sglang"):post(CHAT, body()), 400, "bootstrap_room is required")
  end)

  it("finishes in the context half when the first token stops it", function()
    local word = unsplit.choices[1].message.content:sub(1, 1)
    local asked = ('"stop":"%s","disaggregated_params":{"request_type":"context_only"}'):format(
      word
    )
    local context = start("prefill", "trtllm"):post(CHAT, body(asked))
    assert.equal("stop", context.json.choices[1].finish_reason)
  end)

  it("encodes only the media that no encoder has handed over", function()
    local encoder, engine = start("encode"), start("both")
    local function image(name)
      return { type = "image_url", image_url = { url = "data:image/png;base64," .. name } }
    end
    local tickets = encoder:chat({ messages = { { role = "user", content = { image("AAAA") } } } })
    local messages = { { role = "user", content = { image("AAAA"), image("BBBB") } } }
    local helped =
      engine:chat({ messages = messages, ec_transfer_params = tickets.json.ec_transfer_params })
    assert.same({ 1, 1 }, { count(engine, "encoded_media"), count(engine, "received_media") })
    assert.equal(engine:chat({ messages = messages }):text(), helped:text())
    assert.equal(3, count(engine, "encoded_media"))
    assert_refused(encoder:chat(), 400, "role is encode")
  end)

  it("does not start as a half of no protocol", function()
    local done = e2e.run({ "engine", "--port=0", "--role=decode" })
    assert.equal(1, done.status)
    assert.matches("--role decode needs --disaggregation", done.stderr, 1, true)
  end)
end)
