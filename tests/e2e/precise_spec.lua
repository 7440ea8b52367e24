-- Precise mode from the request's side: tokenizing, what is charged, and every way of falling back.
local Publisher = require("support.publisher")
local e2e = require("support")
local engines = require("support.engines")
local precise = require("support.precise")
local scripted = require("support.scripted")

local ids, stored = precise.ids, precise.stored

local function chat(text, more)
  local body = more or {}
  body.model, body.messages = body.model or "m", { { role = "user", content = text } }
  return body
end

describe("precise mode with simulated engines", function()
  local function essay(topic, sentences)
    return ("A note on %s, which goes on. "):format(topic):rep(sentences)
  end

  it("foretells the engine's own counts, through evictions", function()
    local engine = precise.engine({ "--no-delay", "--num-gpu-blocks", 64, "--block-size", 8 })
    local router = precise.router({ precise.backend(engine, engine.publisher) }, { workers = 2 })
    precise.wait_for(router, engine, { state = "no_events" })
    local seen = {}
    math.randomseed(5)
    for _ = 1, 60 do
      local body = chat(essay(math.random(4), math.random(20)), { max_tokens = math.random(20) })
      body.cache_salt = math.random(4) == 1 and "salt" or nil
      -- Other routers' traffic, which no estimate would know of.
      local sender = math.random(2) == 1 and engine or router
      local foreseen = precise.peek(router, body)
      local usage = sender:chat(body).json.usage
      local cached = usage.prompt_tokens_details.cached_tokens
      assert.same({ usage.prompt_tokens, cached }, { foreseen.tokens, foreseen.cached[1] })
      seen[cached == 0 and "none" or cached + 8 < usage.prompt_tokens and "part" or "all"] = true
      -- Events are in order, so this prompt's blocks come after all the others.
      local marker = { model = "m", prompt = ids(1, 8, { math.random(1e6) }), max_tokens = 1 }
      engine:post("/v1/completions", marker)
      precise.wait_cached(router, { 8 }, marker)
    end
    assert.same({ none = true, part = true, all = true }, seen)
  end)

  it("learns by replay what was cached before it started", function()
    local fleet = { precise.engine(), precise.engine({ "--no-delay", "--block-size", 64 }) }
    table.sort(fleet, function(a, b)
      return a.url < b.url
    end)
    local body = chat(essay("orbits", 50))
    fleet[2]:chat(body)
    fleet[1]:chat(chat("Something else, and long enough to fill a block. " .. essay("tides", 9)))
    local router = precise.router({
      precise.backend(fleet[1], fleet[1].publisher),
      precise.backend(fleet[2], fleet[2].publisher),
    }, { policy = "lmetric" })
    precise.wait_for(router, fleet[1], { state = "exact" })
    precise.wait_for(router, fleet[2], { state = "exact" })
    local usage = router:chat(body).json.usage
    assert.is_true(usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens <= 64)
    assert.same({ exact = 1 }, precise.bases(router))
  end)

  it("is what --routing-logic kvaware means", function()
    local engine = precise.engine()
    local router = e2e.router({
      backends = { engine },
      policy = "kvaware",
      admin = true,
      args = {
        "--kv-events-port=" .. engine.publisher.port,
        "--kv-replay-port=" .. engine.publisher.replay_port,
        "--lmcache-controller-port=9000",
        "--kv-aware-threshold=2000",
        "--session-key=x-user-id",
      },
    })
    router:wait_for_log("--lmcache-controller-port has no effect")
    precise.wait_for(router, engine, { state = "no_events" })
    router:stream(chat(essay("orbits", 9))):finish()
    precise.wait_for(router, engine, { state = "exact", block_size = 16 })
    precise.wait_count(router, 0, "perigee_precise_memory_bytes", { use = "ids" })

    local plain = e2e.router({ backends = { engine }, admin = true })
    local function policy_of(server)
      return server.admin:get("/admin/scripts").json.routing_logic
    end
    assert.equal(assert(policy_of(plain)), policy_of(router))
    assert.equal(e2e.null, engines.row(plain, engine).precise)
    assert.same({}, precise.bases(plain))
  end)

  it("resumes a broken stream on another engine", function()
    local slow, quick = precise.engine({ "--decode-time=100ms" }), precise.engine()
    local router = precise.router({
      precise.backend(slow, slow.publisher),
      precise.backend(quick, quick.publisher),
    })
    -- Only the slow one has the prompt, so the stream begins there and cannot end in time.
    slow:chat(chat(essay("orbits", 9), { max_tokens = 1 }))
    quick:chat(chat(essay("tides", 9)))
    precise.wait_for(router, slow, { state = "exact" })
    precise.wait_for(router, quick, { state = "exact" })
    local body = chat(essay("orbits", 9), { max_tokens = 150, ignore_eos = true })
    local answer = router:stream(body)
    for _ = 1, 3 do
      answer:next_event()
    end
    slow:kill()
    answer:finish()
    assert.equal(quick:chat(body):text(), answer:text())
    assert.same({ exact = 2 }, precise.bases(router))
    precise.wait_for(router, slow, { state = "disconnected" })
  end)
end)

describe("tokenizing", function()
  local mocks, publishers, router, asked, on_tokenize, on_generate

  -- A token for each byte of the text.
  local function tokenize(call)
    local text = call.json.prompt or call.json.messages[1].content
    call:reply(200, { count = #text, tokens = { text:byte(1, -1) } })
  end

  local function start(count, options, fields)
    mocks, publishers = e2e.mocks(count), {}
    local backends = {}
    for i, mock in ipairs(mocks) do
      function mock.handler(call)
        if call.path ~= "/tokenize" then
          return on_generate(call)
        end
        table.insert(asked, call)
        on_tokenize(call)
      end
      publishers[i] = Publisher.new()
      publishers[i]:skip({ stored({ 1 }, nil, { ("warm"):byte(1, -1) }) })
      backends[i] = precise.backend(mock, publishers[i])
      for name, value in pairs(fields or {}) do
        backends[i][name] = value
      end
    end
    router = precise.router(backends, options)
    for i, mock in ipairs(mocks) do
      publishers[i]:wait_for_subscriptions(1)
      precise.wait_for(router, mock, { state = "exact" })
    end
  end

  before_each(function()
    asked, on_tokenize = {}, tokenize
    on_generate = function(call)
      call:answer()
    end
  end)

  it("sends what shapes the prompt, as it was spelt, and nothing else", function()
    local key_file = e2e.directory():write("key", "secret")
    start(1, nil, { upstream_model = "real", key_file = key_file })
    local shaping = '"messages":[{"role":"user", "content":"warm\\u0021"}],"tools":[{"n":1.0}],'
      .. '"add_generation_prompt":false,"continue_final_message":true,'
      .. '"chat_template_kwargs":{"a":1}'
    local body = '{"model":"m","temperature":0,"chat_template":null,' .. shaping .. "}"
    assert.equal(200, router:post("/v1/chat/completions", body, { authorization = "mine" }).status)
    assert.equal('{"model":"real",' .. shaping .. "}", asked[1].body)
    assert.equal("Bearer secret", asked[1].headers.authorization)

    router:chat(chat("Hi", { reasoning_effort = "low", documents = { "d" } }))
    local expected = { enable_thinking = true, reasoning_effort = "low", documents = { "d" } }
    assert.same(expected, asked[2].json.chat_template_kwargs)
    local arguments = { enable_thinking = false }
    router:chat(chat("Hi", { reasoning_effort = "low", chat_template_kwargs = arguments }))
    assert.is_false(asked[3].json.chat_template_kwargs.enable_thinking)

    router:post("/v1/completions", { model = "m", prompt = { "Hi" }, add_special_tokens = false })
    assert.same({ model = "real", prompt = "Hi", add_special_tokens = false }, asked[4].json)
    assert.same({ exact = 4 }, precise.bases(router))
  end)

  it("is skipped for ids, media and what /tokenize cannot take", function()
    start(1)
    router:post("/v1/completions", { model = "m", prompt = ids(1, 9) })
    router:chat(chat({ { type = "image_url", image_url = { url = "data:," } } }))
    router:post("/v1/completions", { model = "m", prompt = { "a", "b" } })
    router:post("/v1/completions", { model = "m", prompt = { { 1 }, { 2 } } })
    router:post("/v1/completions", { model = "m", prompt = { 1, -2 } })
    router:post("/v1/completions", { model = "m", prompt = "a", truncate_prompt_tokens = 5 })
    router:post("/v1/chat/completions", { model = "m" })
    router:post("/v1/embeddings", { model = "m", input = "a" })
    assert.same({ exact = 1, media = 1, unsupported = 6 }, precise.bases(router))
    assert.same({}, asked)
  end)

  it("charges the uncached ids, and counts a burst before its events", function()
    start(2)
    on_generate = e2e.stall
    local shared = "warm" .. ("s"):rep(36)
    local clients = { router:begin_chat(chat(shared .. "1111"), { ["x-to"] = "1" }) }
    e2e.eventually(function()
      local seen = precise.peek(router, chat(shared .. "22222"))
      assert.same({ tokens = 45, cached = { 40, 4 }, pending = 40 }, seen)
    end)
    clients[2] = router:begin_chat(chat(shared .. "22222"))
    e2e.eventually(function()
      assert.equal(45, precise.peek(router, chat("x")).pending)
    end)

    -- The engine never read them, so they are not cached.
    clients[1]:close()
    clients[2]:close()
    scripted.wait_idle(router)
    local seen = precise.peek(router, chat(shared .. "3"))
    assert.same({ tokens = 41, cached = { 4, 4 }, pending = 0 }, seen)
    precise.wait_count(router, 0, "perigee_precise_memory_bytes", { use = "ids" })
  end)

  it("does not count a prompt that the engine has refused", function()
    start(1)
    function on_generate(call)
      call:reply(400, { error = { message = "too long" } })
    end
    assert.equal(400, router:chat(chat("warm and then some")).status)
    assert.same({ 4 }, precise.peek(router, chat("warm and then some")).cached)
  end)

  it("happens once, whatever the attempts and the edits for one backend", function()
    start(2, nil, { upstream_model = "real" })
    function on_generate(call)
      return call.mock == mocks[1] and call:reply(503) or call.mock ~= mocks[1] and call:answer()
    end
    assert.equal("Hello from b", router:chat(chat("warm day")):text())
    assert.equal(1, #asked)
    assert.same({ exact = 2 }, precise.bases(router))
  end)

  it("follows on_request, and gives way to the estimate after a later edit", function()
    local editor = [[return {
      on_request = function(req)
        req:prompt_tokens()
        req:set({ "messages", 1, "content" }, "warm, and edited")
      end,
      filter = function(req)
        if req:header("x-edit") then req:set(req:header("x-edit"), "changed") end
      end }]]
    start(1, { files = { ["editor.lua"] = editor } })
    assert.same({ tokens = 16, cached = { 4 }, pending = 0 }, precise.peek(router, chat("Hi")))
    for _, member in ipairs({ "user", "cache_salt", "chat_template", "reasoning_effort" }) do
      router:chat(nil, { ["x-edit"] = member })
    end
    assert.same({ exact = 1, edited = 3 }, precise.bases(router))
  end)

  it("serves the legs that a plugin routes", function()
    local hedge = "return { on_request = function(req) req:leg({}); req:leg({}):relay() end }"
    start(2, { files = { ["hedge.lua"] = hedge } })
    assert.equal(200, router:chat().status)
    assert.equal(1, #asked)
    assert.same({ exact = 2 }, precise.bases(router))
  end)

  it("serves a shadow policy too, whose edits leave the ids alone", function()
    local shadow = [[return { route = function(req, backends)
      local seen = { tokens = req:prompt_tokens(), cached = req:cached_tokens(backends[1]) }
      req:set("prompt", { 1, 2, 3 })
      req:prompt_tokens()
      perigee.log("seen", seen)
      return backends[1]
    end }]]
    start(1, { files = { ["shy.lua"] = shadow }, args = { "--shadow-policy=shy" } })
    assert.same(
      { tokens = 9, cached = { 4 }, pending = 0 },
      precise.peek(router, { prompt = "warm days" })
    )
    assert.same({ tokens = 9, cached = 4 }, scripted.logged(router, "seen"))
  end)

  it("shows a pinned request to no other backend", function()
    local pin = "return { on_request = function(req) req:pin(perigee.backends()[2]) end }"
    start(3, { files = { ["pin.lua"] = pin } })
    assert.equal("bbbb", scripted.sequence(router, 4))
    assert.same({ 0, 8, 0 }, { #mocks[1].calls, #mocks[2].calls, #mocks[3].calls })
  end)

  for name, fault in pairs({
    ["is missing"] = { 404, "" },
    ["answers no JSON"] = { 200, "<html>" },
    ["answers no ids"] = { 200, '{"tokens":["a"]}' },
    ["answers ids that are too large"] = { 200, '{"tokens":[4294967296]}' },
    ["hangs up"] = {},
  }) do
    it("falls back, and rests a tokenizer that " .. name, function()
      start(1)
      function on_tokenize(call)
        return fault[1] and call:reply(fault[1], fault[2]) or not fault[1] and call:reset()
      end
      assert.equal("aaaaaa", scripted.sequence(router, 6))
      assert.same({ tokenize_failed = 1, tokenizer_resting = 5 }, precise.bases(router))
      router:wait_for_log("cannot tokenize")
    end)
  end

  it("lets few requests wait for slow tokenizers, and comes back to them", function()
    start(6, { args = { "--tokenize-timeout", "100ms" } })
    on_tokenize = e2e.stall
    scripted.sequence(router, 11)
    assert.same({ tokenize_timeout = 3, tokenizer_resting = 8 }, precise.bases(router))
    asked[1]:wait_closed()
    on_tokenize = tokenize
    e2e.eventually(function()
      assert.equal(5, precise.peek(router, chat("warm!")).tokens)
    end)
  end)

  it("holds a client's bad request against no tokenizer", function()
    start(1)
    function on_tokenize(call)
      call:reply(400)
    end
    scripted.sequence(router, 4)
    assert.same({ tokenize_refused = 4 }, precise.bases(router))
  end)

  it("ends when the client leaves", function()
    start(1, { args = { "--tokenize-timeout", 60 } })
    on_tokenize = e2e.stall
    local client = router:begin_chat()
    local call = mocks[1]:next_call()
    client:close()
    call:wait_closed()
    scripted.wait_idle(router)
    assert.equal(1, #mocks[1].calls)
  end)
end)

describe("the options of precise mode", function()
  it("name what is wrong", function()
    local mock = e2e.mock()
    local function refusal(args, fields)
      local backend = ("backends:\n  - url: %s\n    %s\n"):format(mock.url, fields or "")
      local home = e2e.directory({ ["c.yaml"] = backend })
      local done = e2e.run({ "--host=127.0.0.1", "--config", home.path .. "/c.yaml", unpack(args) })
      assert.equal(1, done.status)
      return done.stderr
    end
    scripted.contains(refusal({ "--kv-replay-port=5558" }), "--kv-replay-port: needs --precise")
    scripted.contains(
      refusal({ "--precise", "--kv-replay-port=5558", "--kv-ranks=2" }),
      "--kv-replay-port: the events have that port"
    )
    for _, endpoint in ipairs({ "tcp://*:5557", "udp://a:1", "0", "65536", "tcp://a;b:1" }) do
      scripted.contains(
        refusal({}, "kv_events: " .. endpoint),
        "c.yaml:3: backends: kv_events: expected"
      )
    end
    scripted.contains(refusal({}, "kv_events: ipc://a\n    kv_ranks: 2"), "2 ranks need")
    scripted.contains(
      scripted.refusal({ ["perigee.yaml"] = "routing_logic: kvaware" }),
      "perigee.yaml:1: kvaware needs the router to start with --precise"
    )
  end)
end)
