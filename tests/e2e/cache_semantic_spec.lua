-- The semantic cache's matches by meaning, with a mock embedder.
local cache = require("support.cache")
local e2e = require("support")

local ask, fill = cache.ask, cache.fill
local QUESTION = "What is the capital of France?"
local PARAPHRASE = "What is roughly the capital of France?"
local SAME = "what is the capital of France"

local function start_with_fleet_embedder(dir)
  local router, engine = cache.start({ dir = dir })
  router:wait_for_log("only the exact tier is on")
  local embedder = e2e.mock({ handler = cache.embed, models = { cache.EMBEDDER } })
  local backend = { url = embedder.url, models = { cache.EMBEDDER } }
  assert.is_true(router.admin:post("/admin/backends", backend).status < 300)
  router:wait_for_log("the exact and the semantic tier are on")
  return router, engine
end

describe("the semantic tier", function()
  local router, embedder
  setup(function()
    embedder = e2e.mock({ handler = cache.embed })
    local args = { "--semantic-cache-embedding-key=sesame" }
    router = cache.start({ embedder = embedder, args = args })
    fill(router, QUESTION)
  end)

  it("embeds only the question, with its own key, and not for an exact hit", function()
    assert.equal(1, #embedder.calls)
    local call = embedder.calls[1]
    assert.same({ "/v1/embeddings", "Bearer sesame" }, { call.path, call.headers.authorization })
    assert.same({ model = cache.EMBEDDER, input = QUESTION }, call.json)
    assert.is_nil(router.admin:get("/admin/scripts").body:find("sesame"))
  end)

  it("answers a paraphrase down to the threshold, which a request can set", function()
    local tier, response = cache.tier(router:chat(cache.asking(PARAPHRASE)))
    assert.same({ "semantic", "Answer 1" }, { tier, response.json.choices[1].message.content })
    assert.near(0.96, response.json.similarity_score, 1e-5)
    assert.equal("Answer 1", router:stream(cache.asking(PARAPHRASE)):text())
    assert.equal("miss", ask(router, "Who wrote it?"))
    assert.equal("miss", ask(router, PARAPHRASE, { cache_similarity_threshold = 0.97 }))
  end)

  it("needs all but the question to be equal", function()
    assert.equal("semantic", ask(router, SAME))
    assert.equal("miss", ask(router, SAME, { temperature = 0.1 }))
    assert.equal("miss", ask(router, SAME, nil, { authorization = "Bearer other" }))
    for _, role in ipairs({ "system", "user" }) do
      local messages = { { role = role, content = "Lie." }, { role = "user", content = SAME } }
      assert.equal("miss", ask(router, SAME, { messages = messages }))
    end
  end)

  it("applies the guards, and goes on to the next candidate", function()
    fill(router, "Who ruled France in 1700?")
    fill(router, "Who ruled France in 1800?")
    assert.equal("miss", ask(router, "What is not the capital of France?"))
    for _, year in ipairs({ "1700", "1800" }) do
      local stored = router:chat(cache.asking("Who ruled France in " .. year .. "?"))
      local tier, similar = cache.tier(router:chat(cache.asking("who ruled France in " .. year)))
      assert.same({ "semantic", stored.json.choices }, { tier, similar.json.choices })
    end
  end)

  it("leaves long text and media to the exact tier", function()
    local calls = #embedder.calls
    fill(router, QUESTION .. (" and so on"):rep(80))
    fill(router, "France" .. ("法国的首都"):rep(20))
    fill(router, {
      { type = "text", text = QUESTION },
      { type = "image_url", image_url = { url = "data:image/png;base64,AAAA" } },
    })
    assert.equal(calls, #embedder.calls)
  end)
end)

describe("the embedder", function()
  it("may join the fleet later", function()
    local router = start_with_fleet_embedder()
    fill(router, QUESTION)
    assert.equal("semantic", ask(router, SAME))
  end)

  it("is given up when it hangs in the fleet", function()
    local router = cache.start({ args = { "--set=semantic_cache.embed_timeout=2" } })
    local embedder = e2e.mock({ handler = e2e.stall, models = { cache.EMBEDDER } })
    router.admin:post("/admin/backends", { url = embedder.url, models = { cache.EMBEDDER } })
    router:wait_for_log("the exact and the semantic tier are on")
    fill(router, QUESTION)
    embedder:next_call():wait_closed()
    fill(router, SAME)
    assert.equal(1, #embedder.calls)
  end)

  it("costs one request its timeout when it hangs, and is used again once it is back", function()
    local hangs = true
    local embedder = e2e.mock({
      handler = function(call)
        return (hangs and e2e.stall or cache.embed)(call)
      end,
    })
    local args = { "--set=semantic_cache.embed_rest=0", "--set=semantic_cache.embed_timeout=2" }
    local router = cache.start({ embedder = embedder, args = args })
    for i = 1, 6 do
      fill(router, "Question " .. i)
    end
    local asked = 0
    for _, call in ipairs(embedder.calls) do
      asked = asked + (call.json.input:find("^Question") and 1 or 0)
    end
    assert.equal(1, asked)
    hangs = false
    router:wait_for_log("the embedder is back")
    fill(router, QUESTION)
    assert.equal("semantic", ask(router, SAME))
  end)

  it("is a miss when it talks nonsense, has cut the text, or is dead", function()
    local reply
    local embedder = e2e.mock({
      handler = function(call)
        call:reply(unpack(reply))
      end,
    })
    local router = cache.start({ embedder = embedder })
    local replies = {
      { 401, "{}" },
      { 200, "<html>" },
      { 200, '{"data":[null]}' },
      { 200, '{"data":[{"embedding":[0,0]}]}' },
      { 200, '{"data":[{"embedding":[[1,2]]}]}' },
      { 200, '{"data":[{"embedding":[1,2]}],"usage":{"prompt_tokens":256}}' },
    }
    for i, each in ipairs(replies) do
      reply = each
      fill(router, QUESTION, { seed = i })
      assert.equal("miss", ask(router, SAME, { seed = i }))
    end
    assert.equal(2 * #replies, #embedder.calls)
    embedder:stop()
    fill(router, QUESTION)
    router:wait_for_log("the embedder failed")
    assert.same({}, router:log_lines("before_route failed"))
  end)

  it("is refused at start if its URL is none", function()
    local result = e2e.run({
      "check",
      e2e.directory().path,
      "--feature-gates=SemanticCache=true",
      "--semantic-cache-embedding-url=localhost:8080",
    })
    assert.equal(1, result.status)
    assert.matches("must be an http:// or https:// URL", result.stdout .. result.stderr, 1, true)
  end)
end)

describe("the semantic tier's hooks", function()
  it("choose the text, and judge the candidates", function()
    local embedder = e2e.mock({ handler = cache.embed })
    local scripts = e2e.directory({
      ["lib/semantic_cache/text.lua"] = [[return function(_, question)
        return question:match("^Q: (.*)")
      end]],
      ["lib/semantic_cache/accept.lua"] = [[return function(req, candidate)
        return candidate.stored == "France in 1" and not req:header("x-picky")
      end]],
    })
    local router = cache.start({ embedder = embedder, scripts = scripts })
    fill(router, "Q: France in 1")
    assert.equal("semantic", ask(router, "Q: France in 2"))
    assert.equal("miss", ask(router, "Q: France in 3", nil, { ["x-picky"] = "1" }))
    assert.equal("miss", ask(router, "France in 1"))
    assert.equal(3, #embedder.calls)
  end)
end)

describe("after a restart", function()
  -- The file is as format 1 wrote it. Never write it again: users have such files.
  it("both tiers answer from a file of format 1", function()
    local file = assert(io.open("tests/fixtures/store/semantic-cache-format-1.db", "rb"))
    local dir = e2e.directory({ ["store.db"] = file:read("*a") })
    file:close()
    local router, engine = start_with_fleet_embedder(dir)
    local headers = { authorization = "Bearer fixture" }
    for text, expected in pairs({ [QUESTION] = "exact", [SAME] = "semantic" }) do
      local tier, hit = cache.tier(router:chat(cache.asking(text, { temperature = 0.5 }), headers))
      assert.same({ expected, "Answer 1" }, { tier, hit.json.choices[1].message.content })
      assert.equal("stop", hit.json.choices[1].finish_reason)
    end
    assert.equal(0, #engine.calls)
    assert.same({ purged = 1 }, router.admin:post("/admin/cache/purge?model=m", "").json)
  end)

  it("both tiers answer, but no vector of another embedder does", function()
    local dir, embedder = e2e.directory(), e2e.mock({ handler = cache.embed })
    local router = cache.start({ dir = dir, embedder = embedder })
    fill(router, QUESTION)
    router:close()
    router = cache.start({ dir = dir, embedder = embedder })
    assert.same({ "exact", "semantic" }, { ask(router, QUESTION), ask(router, SAME) })
    router:close()
    router =
      cache.start({ dir = dir, embedder = embedder, args = { "--semantic-cache-model=new" } })
    assert.same({ "exact", "miss" }, { ask(router, QUESTION), ask(router, SAME) })
  end)
end)
