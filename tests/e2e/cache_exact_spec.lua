-- The semantic cache's exact tier, its hooks and its upkeep. No embedder takes part.
local cache = require("support.cache")
local e2e = require("support")
local flights = require("support.flights")
local samples = require("support.samples")

local CHAT = "/v1/chat/completions"
local ask, fill = cache.ask, cache.fill

describe("the exact tier", function()
  local router, engine
  setup(function()
    router, engine = cache.start()
  end)

  it("is said at start to be the only one, with how to get the other", function()
    router:wait_for_log("only the exact tier is on")
    router:wait_for_log("--semantic-cache-embedding-url")
  end)

  it("answers a repeat with production-stack's fields", function()
    local first = router:chat(cache.asking("fields")).json
    local calls = #engine.calls
    local hit = router:chat(cache.asking("fields")).json
    assert.equal(calls, #engine.calls)
    assert.is_nil(first.cached)
    assert.same({ first.choices, first.usage }, { hit.choices, hit.usage })
    assert.same(
      { true, 1, "chat.completion", "m" },
      { hit.cached, hit.similarity_score, hit.object, hit.model }
    )
    assert.matches("^chatcmpl%-%x+%-%x+%-4%x+%-%x+%-%x+$", hit.id)
    assert.is_true(math.abs(hit.created - os.time()) < 60)
  end)

  it("serves a stream's answer whole, with the usage that its client did not ask for", function()
    local text = router:stream(cache.asking("to whole")):text()
    local hit = router:chat(cache.asking("to whole")).json
    assert.is_true(hit.cached)
    assert.same({ role = "assistant", content = text }, hit.choices[1].message)
    assert.equal("stop", hit.choices[1].finish_reason)
    assert.same({ prompt_tokens = 5, completion_tokens = 2, total_tokens = 7 }, hit.usage)
  end)

  it("serves a whole answer as a stream, with usage only if that is asked for", function()
    local first = router:chat(cache.asking("to stream")).json
    local plain = router:stream(cache.asking("to stream"))
    assert.equal(first.choices[1].message.content, plain:text())
    assert.equal("text/event-stream", plain.headers["content-type"])
    assert.equal(3, #plain.events)
    assert.equal("stop", plain.events[2].json.choices[1].finish_reason)
    assert.equal("[DONE]", plain.events[3].data)
    local options = { stream_options = { include_usage = true } }
    local counted = router:stream(cache.asking("to stream", options)):finish()
    assert.same(first.usage, counted.events[3].json.usage)
    assert.is_true(counted.events[1].json.cached)
  end)

  it("tells apart all that can change an answer", function()
    local function tier(more)
      local body = '{"model":"m","messages":[{"role":"user","content":"apart"}]' .. more .. "}"
      return (cache.tier(router:post(CHAT, body)))
    end
    local variants = {
      "",
      ',"seed":9007199254740992',
      ',"seed":9007199254740993',
      ',"temperature":0.5',
      ',"max_tokens":5',
      ',"never_heard_of":1',
      ',"tools":[{"type":"function","function":{"name":"f"}}]',
      ',"response_format":{"schema":{"a":1,"b":2}}',
      ',"response_format":{"schema":{"b":2,"a":1}}',
    }
    for _, expected in ipairs({ "miss", "exact" }) do
      for _, more in ipairs(variants) do
        assert.equal(expected, tier(more), more)
      end
    end
    local respelt = '{ "messages": [ {"content": "\\u0061part", "role": "user"} ], "model": "m" }'
    assert.equal("exact", (cache.tier(router:post(CHAT, respelt))))
    fill(router, "apart", nil, { authorization = "Bearer one" })
    fill(router, "apart", nil, { authorization = "Bearer two" })
  end)

  it("neither reads nor writes for skip_cache, which the engine is not sent", function()
    assert.equal("miss", ask(router, "skip", { skip_cache = true }))
    assert.is_nil(engine.calls[#engine.calls].json.skip_cache)
    fill(router, "skip")
    assert.equal("miss", ask(router, "skip", { skip_cache = true }))
    assert.equal("miss", ask(router, "skip", nil, { ["cache-control"] = "No-Cache" }))
    assert.equal("exact", ask(router, "skip", { skip_cache = false }))
  end)

  it("names a control that makes no sense, and leaves odd bodies to the engine", function()
    for name, value in pairs({ skip_cache = "yes", cache_similarity_threshold = 95 }) do
      local response = router:chat({ [name] = value })
      assert.equal(400, response.status)
      assert.matches(name .. " must be", response.json.error.message)
    end
    for _, messages in ipairs({ "text", 5, { 1, true }, { a = 1 }, { { content = { 1 } } } }) do
      assert.equal("miss", (cache.tier(router:chat({ messages = messages }))))
    end
    assert.same({}, router:log_lines("failed"))
  end)
end)

describe("identical requests in flight", function()
  local router, engine
  before_each(function()
    router, engine = cache.start({ engine = e2e.mock({ handler = e2e.stall }) })
  end)

  local function lead(fields)
    return flights.lead(router, engine, fields)
  end

  local function join(fields)
    return flights.join(router, fields)
  end

  it("share one generation, each in its own form", function()
    local leader, call = lead({ stream = true })
    local whole, streamed = join(), join({ stream = true })
    call:answer({ "Once" })
    assert.equal("Once", leader:response():text())
    assert.equal("Once", streamed:response():text())
    local response = whole:response():finish()
    assert.equal("Once", response.json.choices[1].message.content)
    assert.equal("shared", response.headers["x-semantic-cache"])
    assert.equal(1, #engine.calls)
  end)

  it("go on with a new leader when the first leaves mid-answer", function()
    local leader, call = lead({ stream = true })
    call:begin_stream()
    call:token("Half")
    leader:response():next_event()
    local others = { join(), join() }
    leader:close()
    engine:next_call():answer({ "Whole" })
    for _, other in ipairs(others) do
      assert.equal("Whole", other:response():finish().json.choices[1].message.content)
    end
    assert.equal(2, #engine.calls)
  end)

  it("get the answer of a leader that hangs up at [DONE]", function()
    local leader, call = lead({ stream = true })
    local other = join()
    call:begin_stream()
    call:event({ choices = { { index = 0, delta = { content = "All" }, finish_reason = "stop" } } })
    call:event("[DONE]")
    local response = leader:response()
    response:next_event()
    assert.equal("[DONE]", response:next_event().data)
    leader:close()
    assert.equal("All", other:response():finish().json.choices[1].message.content)
    assert.equal(1, #engine.calls)
  end)

  it("are not given the leader's error", function()
    local leader, call = lead()
    local other = join()
    call:reply(400, { error = { message = "no" } })
    assert.equal(400, leader:response():finish().status)
    engine:next_call():answer()
    assert.equal("miss", (cache.tier(other:response():finish())))
  end)
end)

describe("the cache among scripts", function()
  it("comes after every guard and rewrite, a policy's too", function()
    local scripts = e2e.directory({
      ["zzz.lua"] = [[return { priority = -1e9, on_request = function(req)
        req:set("max_tokens", tonumber(req:header("x-cap")) or 10)
      end }]],
      ["strict.lua"] = [[return {
        on_request = function(req)
          return req:header("x-banned") and req:respond(403, "No.")
        end,
        route = function(_, backends) return backends[1] end,
      }]],
    })
    local router = cache.start({ scripts = scripts, policy = "strict" })
    fill(router, "Hello")
    assert.equal(403, router:chat(nil, { ["x-banned"] = "1" }).status)
    assert.equal("exact", ask(router, "Hello", { max_tokens = 99 }))
    assert.equal("miss", ask(router, "Hello", nil, { ["x-cap"] = "20" }))
  end)

  it("does not store what another model answered", function()
    local scripts = e2e.directory({
      ["spill.lua"] = 'return { on_unavailable = function(req) req.model = "m" return true end }',
    })
    local router = cache.start({ scripts = scripts })
    for _ = 1, 2 do
      assert.equal("miss", ask(router, "Hello", { model = "gone" }))
    end
  end)

  it("stores what the client got from a backend that has another name for the model", function()
    local engine = e2e.mock({ handler = cache.number_answers })
    local scripts = e2e.directory({
      ["redact.lua"] = [[return { on_response = function(_, res)
        res:set({ "choices", 1, "message", "content" }, "Redacted")
      end }]],
    })
    local router = cache.start({ scripts = scripts })
    local backend = { url = engine.url, models = { "n" }, upstream_model = "m" }
    assert.is_true(router.admin:post("/admin/backends", backend).status < 300)
    fill(router, "Hello", { model = "n" })
    assert.equal("Redacted", router:chat({ model = "n" }).json.choices[1].message.content)
    assert.equal("miss", ask(router, "Hello"))
  end)

  it("takes hooks live, and serves requests when one is broken", function()
    local scripts = e2e.directory()
    local router = cache.start({ scripts = scripts })
    local function hook(name, code)
      scripts:write(
        "lib/semantic_cache/" .. name .. ".lua",
        "return function(req) " .. code .. " end"
      )
      assert.equal(200, router.admin:post("/admin/reload", "").status)
    end
    hook("partition", 'return "all"')
    fill(router, "Hello", nil, { authorization = "Bearer one" })
    assert.equal("exact", ask(router, "Hello", nil, { authorization = "Bearer two" }))
    hook("eligible", 'return not req:header("x-fresh")')
    assert.equal("miss", ask(router, "Hello", nil, { ["x-fresh"] = "1" }))
    assert.equal("exact", ask(router, "Hello"))
    hook("partition", "return nil")
    assert.equal("miss", ask(router, "Hello"))
    router:wait_for_log("the partition hook must return a string")
    hook("partition", "while true do end")
    assert.equal("miss", ask(router, "Hello"))
    router:wait_for_log("script-timeout-ms")
  end)

  it("is not loaded without the gate", function()
    local router = e2e.router({ backends = { e2e.mock() }, admin = true })
    assert.same({ "miss", "miss" }, { ask(router, "Hello"), ask(router, "Hello") })
    assert.is_nil(router.admin:get("/admin/scripts").body:find("semantic_cache"))
    local response = router.admin:post("/admin/cache/purge", "")
    assert.equal(404, response.status)
    assert.matches("SemanticCache=true", response.body)
  end)
end)

describe("the cache's upkeep", function()
  it("has production-stack's metrics", function()
    local router = cache.start()
    local function gauge(name)
      return samples.scrape(router):sum("vllm:semantic_cache_" .. name, { server = "router" })
    end
    assert.same({ 0, 0, 0 }, { gauge("hits"), gauge("hit_ratio"), gauge("size") })
    fill(router, "Hello")
    ask(router, "Hello")
    ask(router, "Hello")
    ask(router, "Hello", { skip_cache = true })
    assert.same({ 3, 1, 0.75 }, { gauge("hits"), gauge("misses"), gauge("hit_ratio") })
    assert.is_true(gauge("latency") > 0)
    e2e.eventually(function()
      assert.equal(1, gauge("size"))
    end)
    local page = samples.scrape(router)
    assert.equal(1, page:sum("semantic_cache_requests_total", { result = "skipped" }))
  end)

  it("forgets an answer after its time, which perigee.yaml can set", function()
    local scripts = e2e.directory({ ["perigee.yaml"] = "options: {semantic_cache: {ttl: 3}}" })
    local router = cache.start({ scripts = scripts })
    fill(router, "Hello")
    e2e.wait("the answer to expire", function()
      e2e.sleep(0.05)
      return ask(router, "Hello") == "miss"
    end)
  end)

  it("purges by model, by caller, or all", function()
    local listed = "keys: [{name: a, key: ka}, {name: b, key: kb}]"
    local keys = e2e.directory():write("keys.yaml", listed)
    local router = cache.start({ args = { "--key-file=" .. keys } })
    local a, b = { authorization = "Bearer ka" }, { authorization = "Bearer kb" }
    local function purge(query)
      return router.admin:post("/admin/cache/purge" .. query, "").json
    end
    fill(router, "Hello", nil, a)
    fill(router, "Hello", nil, b)
    assert.equal(2, router.admin:get("/admin/cache").json.entries)
    assert.matches("modle", purge("?modle=m").error.message)
    assert.same({ purged = 0 }, purge("?model=other"))
    assert.same({ purged = 1 }, purge("?model=m&caller=a"))
    assert.equal("exact", ask(router, "Hello", nil, b))
    fill(router, "Hello", nil, a)
    assert.same({ purged = 2 }, purge(""))
    assert.equal("miss", ask(router, "Hello", nil, b))
  end)
end)
