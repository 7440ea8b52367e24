-- What replicas share through a real Redis, and what they do when it or one of them fails.
local e2e = require("support")
local http = require("support.http")
local pages = require("support.docs.pages")
local redis = require("support.redis")
local samples = require("support.samples")
local scripted = require("support.scripted")
local tls = require("support.tls")

-- A request with `call` runs that function of the API. One with `look` shows what a policy sees.
local POLICY = scripted.source([[
return {
  on_request = function(req)
    local call = req:get("call")
    for i = 1, call and (req:get("times") or 1) or 0 do
      call[3] = req:get("times") and "pin:" .. i or call[3]
      req.ctx.value = perigee[call[1] ][call[2] ](unpack(call, 3))
    end
    return call and req:respond(200, { value = req.ctx.value })
  end,
  route = function(req, backends)
    local seen = {}
    for i, b in ipairs(backends) do
      seen[i] = { cached = req:cached_tokens(b), prefill = b.in_prefill, decode = b.in_decode,
        pending = b.pending_tokens, active = b.active_tokens, wait = b.prefill_wait }
    end
    if req:get("look") then
      return req:respond(200, { value = seen })
    end
    return backends[req:get("to") or 1]
  end,
}]])

local function call(router, ...)
  return scripted.value(router, { call = { ... } })
end

local function saying(text, fields)
  fields.messages = { { role = "user", content = text } }
  return fields
end

local function look(router, text)
  return scripted.value(router, saying(text or "Hi", { look = true }))
end

local function wait_for(router, key, value)
  e2e.eventually(function()
    assert.equal(value, call(router, "shared", "get", key))
  end)
end

local function take(router, key, amount)
  return call(router, "limit", "take", key, amount, 0, 10)
end

local marks = 0

-- Changes arrive in order, so after this `to` has all that `from` has sent.
local function flush(from, to)
  marks = marks + 1
  call(from, "shared", "set", "pin:mark", marks)
  wait_for(to, "pin:mark", marks)
end

local function assert_left(router, key, tokens)
  assert.is_false(take(router, key, tokens + 1))
  assert.is_true(take(router, key, tokens))
end

local STEM = ("A long prompt about orbits. "):rep(100)
local PROMPTS = { STEM .. ("Apogee. "):rep(200), STEM .. ("Perigee. "):rep(300), STEM:upper() }

local function place_prompts(router)
  for i, text in ipairs(PROMPTS) do
    assert.equal(200, router:chat(saying(text, { to = i == 3 and 2 or 1 })).status)
  end
end

-- As shares of the prompt, since each replica learns for itself how many bytes make a token.
local function assert_knows_prompts(router)
  e2e.eventually(function()
    for i, text in ipairs(PROMPTS) do
      local seen, home = look(router, text), i == 3 and 2 or 1
      assert.is_true(seen[home].cached > 0)
      assert.equal(0, seen[3 - home].cached)
    end
    local stem = look(router, STEM)[1].cached
    assert.near(#PROMPTS[1] / #STEM, look(router, PROMPTS[1])[1].cached / stem, 0.1)
    assert.near(#PROMPTS[2] / #STEM, look(router, PROMPTS[2])[1].cached / stem, 0.1)
  end)
end

-- For Redis to run: a peer whose changes have any kind, number and length.
local GARBLER = [[
math.randomseed(7)
local function any(list) return list[math.random(#list)] end
local numbers = { 0, 1, -1, 16, 1e300, 1 / 0, 0 / 0 }
local keys = { "", "pin:x", ("k"):rep(200), ARGV[1] }
for number = 1, 100 do
  local changes = ""
  for _ = 1, 30 do
    local key, bytes = any(keys), ""
    for _ = 1, math.random(0, 6) do bytes = bytes .. any({ "aaaa", "bbbb", "c" }) end
    changes = changes .. struct.pack("<I4I4I4I4dddd", math.random(0, 5), math.random(0, 5), #key,
      math.random(50) == 1 and 2 ^ 32 - 1 or #bytes,
      any(numbers), any(numbers), any(numbers), any(numbers)) .. key .. bytes
  end
  local head = cjson.encode({
    id = "x", number = number, secret = "0", secret_since = 1e12, wants = 2, load = {} })
  redis.call("XADD", KEYS[1], "*", "head", head, "changes", changes:sub(1, -math.random(40)))
end]]

describe("replicas", function()
  local server, mocks, scripts

  local function replica(url, ...)
    return e2e.router({
      backends = mocks,
      scripts = scripts,
      policy = "policy",
      admin = true,
      args = { "--redis-url", url or server.url, "--script-timeout-ms=10000", ... },
    })
  end

  local function pair(...)
    server:start()
    local words = { ... }
    local a, b = unpack(e2e.parallel(2, function()
      return replica(unpack(words))
    end))
    redis.wait_together(a, b)
    return a, b
  end

  before_each(function()
    server, mocks, scripts = redis.new(), e2e.mocks(2), e2e.directory({ ["policy.lua"] = POLICY })
  end)

  it("share pins, buckets and prefixes, and no other key", function()
    local a, b = pair()
    local long_key = ("k"):rep(500)
    call(a, "shared", "set", "own", 1)
    call(a, "shared", "set", "adaptive:1", "http://x")
    call(a, "shared", "add", "response:\0é\r\n", true)
    call(a, "shared", "set", "pin:brief", 1, 0.3)
    call(a, "shared", "incr", "pin:count", 2)
    call(a, "shared", "incr", "pin:count", 3)
    take(a, long_key, 7)
    call(a, "limit", "refund", long_key, 3, 0)
    place_prompts(a)
    flush(a, b)

    assert.is_nil(call(b, "shared", "get", "own"))
    assert.equal("http://x", call(b, "shared", "get", "adaptive:1"))
    assert.is_true(call(b, "shared", "get", "response:\0é\r\n"))
    assert.equal(5, call(b, "shared", "get", "pin:count"))
    assert_left(b, long_key, 6)
    assert_knows_prompts(b)
    wait_for(b, "pin:brief", nil)
    call(b, "shared", "set", "adaptive:1")
    wait_for(a, "adaptive:1", nil)
    assert.is_true(call(a, "shared", "add", "adaptive:1", "again"))
    wait_for(b, "adaptive:1", "again")
  end)

  it("count each other's load until one dies, and export only their own", function()
    mocks = e2e.mocks(2, { handler = e2e.stall })
    local a, b = pair()
    a:begin_chat(saying(STEM, { stream = true }))
    local streaming = mocks[1]:next_call()
    streaming:begin_stream()
    streaming:token("Hi")
    a:begin_chat(saying(STEM:upper():rep(100), { stream = true }))
    e2e.eventually(function()
      local here, there = look(b)[1], look(a)[1]
      assert.same({ 1, 1 }, { here.prefill, here.decode })
      assert.same({ there.pending, there.active }, { here.pending, here.active })
      assert.is_true(here.pending > 0 and here.active > here.pending and here.wait > 0)
    end)
    assert.equal(2, redis.state(b).peers[1].inflight)
    assert.equal(2, samples.scrape(a):sum("vllm:num_requests_running"))
    assert.equal(0, samples.scrape(b):sum("vllm:num_requests_running"))
    assert.equal(1, samples.scrape(b):sum("perigee_replica_peers"))

    a:kill()
    redis.wait_together(b)
    assert.same(
      { cached = 0, prefill = 0, decode = 0, pending = 0, active = 0, wait = 0 },
      look(b)[1]
    )
  end)

  it("send their last pins as they stop", function()
    scripts:write("policy.lua", pages.block("docs/replicas.md", "-- sticky.lua").text)
    local a, b = pair()
    local homes = {}
    for i = 1, 20 do
      homes[i] = scripted.served_by(a, {}, { ["x-tenant"] = "t" .. i })
    end
    a:close() -- which sends what is left
    redis.wait_together(b)
    for i = 1, 20 do
      assert.equal(homes[i], scripted.served_by(b, {}, { ["x-tenant"] = "t" .. i }))
    end
  end)

  it("return a follow-up to its response's backend, however soon it comes", function()
    local issued = 0
    mocks = e2e.mocks(2, {
      handler = function(request)
        issued = issued + 1
        request:reply(200, { id = "resp_" .. issued, object = "response", status = "completed" })
      end,
    })
    local a, b = pair()
    for _ = 1, 5 do
      local id = a:post("/v1/responses", { model = "m", input = "Hi", to = 2 }).json.id
      local next = { model = "m", input = "And?", previous_response_id = id, to = 1 }
      assert.equal(200, b:post("/v1/responses", next).status)
    end
    assert.same({ 0, 10 }, { #mocks[1].calls, #mocks[2].calls })
    assert.equal(404, b:get("/v1/responses/resp_never").status)
  end)

  it("queue a request while another has filled the backend", function()
    mocks = e2e.mocks(1, { handler = e2e.stall })
    local config = { backends = { { url = mocks[1].url, capacity = 1 } } }
    local file = e2e.directory():write("config.json", http.encode(config))
    local engine = table.remove(mocks)
    local a, b = pair(server.url, "--config", file)
    a:begin_chat()
    local first = engine:next_call()
    e2e.wait("the load to be known", function()
      return redis.state(b).peers[1].inflight == 1
    end)
    b:begin_chat()
    e2e.wait("the request to queue", function()
      return b.admin:get("/admin/backends").json.queued == 1
    end)
    assert.equal(1, #engine.calls)
    first:answer()
    engine:next_call()
  end)

  it("teach one that starts late, even after those who knew first have gone", function()
    server:start()
    local first = replica()
    take(first, "quota", 7)
    place_prompts(first)
    call(first, "shared", "set", "pin:user", "a")
    local second = replica()
    assert_knows_prompts(second)
    first:close()

    local third = replica()
    assert_knows_prompts(third)
    assert.equal("a", call(third, "shared", "get", "pin:user"))
    assert_left(third, "quota", 3)
  end)

  it("go on alone without Redis, and catch up when it is back, empty", function()
    local a, b = pair()
    call(a, "shared", "set", "pin:removed", 1)
    flush(a, b)
    server.process:kill()
    for _, router in ipairs({ a, b }) do
      router:wait_for_log("out of touch with Redis")
      assert.is_false(redis.state(router).in_touch)
      assert.equal(0, samples.scrape(router):sum("perigee_redis_connected"))
    end
    call(a, "shared", "set", "pin:both", "earlier")
    call(b, "shared", "set", "pin:both", "later")
    call(a, "shared", "set", "pin:removed")
    take(a, "quota", 7)
    place_prompts(a)
    assert.equal(0, look(b, STEM)[1].cached)

    server:start()
    assert_knows_prompts(b)
    wait_for(a, "pin:both", "later")
    assert.equal("later", call(b, "shared", "get", "pin:both"))
    assert.is_nil(call(a, "shared", "get", "pin:removed"))
    assert.is_nil(call(b, "shared", "get", "pin:removed"))
    assert_left(b, "quota", 3)
    assert.equal(1, samples.scrape(a):sum("perigee_redis_connected"))
  end)

  it("serve while Redis hangs, and lose nothing that overflowed meanwhile", function()
    local a, b = pair()
    local value = ("v"):rep(1000)
    server.process:signal("sigstop")
    scripted.value(a, { call = { "shared", "set", "", value }, times = 5000 })
    assert.equal(200, a:chat().status)
    a:wait_for_log("no answer in 2 s")
    server.process:signal("sigcont")
    for i = 1, 5000, 199 do
      wait_for(b, "pin:" .. i, value)
    end
  end)

  it("make up for a burst that is larger than the outbox", function()
    local a, b = pair(server.url, "--redis-interval=250ms")
    local value = ("v"):rep(60000)
    scripted.value(a, { call = { "shared", "set", "", value }, times = 40 })
    for i = 1, 40 do
      wait_for(b, "pin:" .. i, value)
    end
  end)

  it("ignore messages that no replica wrote, and other namespaces", function()
    local a, b = pair()
    local apart = replica(server.url, "--redis-namespace=other")
    apart:wait_for_log("in touch with Redis")
    for _, head in ipairs({ "{", "7", '{"id":"x","number":1,"load":[1]}' }) do
      server:cli("XADD", "perigee:replicas:1", "*", "head", head)
    end
    flush(a, b)
    assert.equal(1, #redis.state(b).peers)
    assert.equal(0, #redis.state(apart).peers)
    assert.equal(0, samples.scrape(b):sum("perigee_redis_failures_total"))
  end)

  it("survive changes that are cut short or make no sense", function()
    local a, b = pair()
    server:cli("EVAL", GARBLER, 1, "perigee:replicas:1", mocks[1].url)
    flush(a, b)
    assert.equal(2, #redis.state(b).peers)
    place_prompts(a)
    assert_knows_prompts(b)
    assert.equal(0, samples.scrape(b):sum("perigee_redis_failures_total"))
  end)

  it("use the URL's user, password and database, and show no password", function()
    server.args = { "--requirepass", "hush@1", "--user", "ann", "on", ">hush/2", "~perigee:*" }
    for _, command in ipairs({ "ping", "select", "xadd", "xread", "pexpire" }) do
      table.insert(server.args, "+" .. command)
    end
    server:start()
    local place = "@127.0.0.1:" .. server.port
    local a = replica("redis://:hush@1" .. place .. "/3")
    local b = replica("redis://ann:hush%2F2" .. place .. "/3")
    local wrong = replica("redis://:hush3" .. place)
    flush(a, b)
    scripted.contains(server:cli("-a", "hush@1", "INFO", "keyspace"), "db3:keys=1")
    wrong:wait_for_log("AUTH: WRONGPASS")
    assert.equal(200, wrong:chat().status)
    for _, router in ipairs({ a, b, wrong }) do
      local shown = router.admin:get("/admin/replicas").body .. router:get("/metrics").body
      assert.is_nil((shown .. router.stderr):find("hush"))
    end
  end)

  it("speak TLS, and only to a server that they trust", function()
    local authority = tls.certificate()
    local own = tls.certificate("IP:127.0.0.1", authority)
    server.tls = true
    server.args =
      { "--tls-cert-file", own.file, "--tls-key-file", own.key, "--tls-auth-clients", "no" }
    local url = "rediss://127.0.0.1:" .. server.port
    local a, b = pair(url, "--backend-ca-file", authority.file)
    local value = ("v"):rep(60000)
    call(a, "shared", "set", "pin:large", value)
    wait_for(b, "pin:large", value)
    replica(url):wait_for_log("TLS certificate refused")
  end)

  it("say so when the URL leads to something else, and keep its echo out of the log", function()
    local engine = e2e.engine({})
    local misled = replica("redis://127.0.0.1:" .. engine.port)
    server.args = { "--rename-command", "AUTH", "" }
    server:start()
    local echoed = replica("redis://:hush@127.0.0.1:" .. server.port)
    misled:wait_for_log("not in Redis's protocol")
    echoed:wait_for_log("AUTH: ERR")
    assert.is_nil(echoed.stderr:find("hush"))
  end)

  it("refuse a malformed URL without showing it", function()
    local refused =
      e2e.run({ "--static-backends", mocks[1].url, "--redis-url=http://:hush@localhost" })
    assert.equal(1, refused.status)
    scripted.contains(refused.stderr, "--redis-url: expected redis://")
    assert.is_nil(refused.stderr:find("hush"))
  end)
end)
