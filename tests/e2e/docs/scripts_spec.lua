-- Runs the Lua that the docs show.
local Checklist = require("support.docs.checklist")
local addresses = require("support.docs.addresses")
local cache = require("support.cache")
local e2e = require("support")
local pages = require("support.docs.pages")
local redis = require("support.redis")
local timelines = require("support.timelines")
local traffic = require("support.traffic")

local checklist = Checklist.new(pages.blocks("lua"))

local LONG = cache.asking(("long "):rep(2000))

-- `test` gets a script directory with these files, which must pass `perigee check`. A block's first
-- line names its file.
local function with_scripts(page, names, promise, test)
  local parts = {}
  for i, name in ipairs(names) do
    parts[i] = "-- " .. name
  end
  it(checklist:test(page, parts, promise, function(...)
    local scripts = e2e.directory()
    for i, block in ipairs({ ... }) do
      scripts:write(names[i], block.text)
    end
    local checked = e2e.run({ "check", scripts.path, "--feature-gates=SemanticCache=true" })
    assert.same({ 0, "" }, { checked.status, checked.stderr })
    test(scripts)
  end))
end

describe("the Lua of", function()
  with_scripts("README.md", { "short_first.lua" }, "sets long prompts apart", function(scripts)
    local router =
      e2e.router({ backends = e2e.mocks(2), scripts = scripts, policy = "short_first" })
    assert.equal("Hello from a", router:chat():text())
    assert.equal("Hello from b", router:chat(LONG):text())
  end)

  with_scripts("docs/scripts.md", { "calm.lua", "calm_spec.lua" }, "passes", function(scripts)
    assert.matches("1 success / 0 failures / 0 errors", e2e.run({ "test", scripts.path }).stdout)
  end)

  with_scripts("docs/scripts.md", { "cap_tokens.lua" }, "refuses and edits", function(scripts)
    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine }, scripts = scripts })
    assert.equal(401, router:chat().status)
    assert.equal(200, router:chat({ max_tokens = 9999 }, { authorization = "Bearer k" }).status)
    assert.equal(512, engine.calls[1].json.max_tokens)
  end)

  with_scripts("docs/access.md", { "gold_only.lua" }, "reads a key's tier", function(scripts)
    local keys = e2e.directory():write("keys.yaml", pages.block("docs/access.md", "keys:").text)
    local router =
      e2e.router({ backends = { e2e.mock() }, scripts = scripts, args = { "--key-file", keys } })
    local refusal = router:chat(LONG, { ["x-api-key"] = "sk-trial-80d3e6a5" })
    assert.equal("trial may not send long prompts.", refusal.json.error.message)
    assert.equal(200, router:chat(LONG, { ["x-api-key"] = "sk-acme-4f1c9b27" }).status)
  end)

  with_scripts("docs/discovery.md", { "registry.lua" }, "discovers backends", function(scripts)
    local engine = e2e.mock()
    local registry = e2e.mock({
      handler = function(call)
        call:reply(200, { engine.url })
      end,
    })
    local targets = { ["http://127.0.0.1:8500"] = registry.url }
    scripts:write("registry.lua", addresses.point(scripts:read("registry.lua"), targets))
    local router = e2e.router({ scripts = scripts, args = { "--service-discovery=none" } })
    e2e.eventually(function()
      assert.equal(200, router:chat().status)
    end)

    scripts:write(
      "registry_spec.lua",
      [[it("reads the registry", function()
        local rig = require("perigee.testing").load("registry", { http = function()
          return { body = { "http://127.0.0.1:1" } }
        end })
        assert.equal(1, rig:discover()[1].port)
      end)]]
    )
    assert.matches("1 success / 0 failures / 0 errors", e2e.run({ "test", scripts.path }).stdout)
  end)

  with_scripts("docs/disaggregation.md", { "split_long.lua" }, "splits by size", function(scripts)
    local router = e2e.router({
      backends = e2e.mocks(3),
      scripts = scripts,
      args = { "--disaggregation", "sglang", "--static-roles", "prefill,decode,both" },
    })
    assert.equal("Hello from c", router:chat(cache.asking(("word "):rep(1000))):text())
    assert.equal("Hello from b", router:chat(cache.asking(("word "):rep(20000))):text())
  end)

  with_scripts("docs/api.md", { "hedge.lua" }, "overtakes a stalled backend", function(scripts)
    scripts:write("idle.lua", "return { route = function(_, b) return b[b[1].inflight + 1] end }")
    local engines = e2e.mocks(2)
    engines[1].handler = e2e.stall
    local router = e2e.router({ backends = engines, scripts = scripts, policy = "idle" })
    assert.equal("Hello from b", router:chat():text())
    engines[1]:next_call():wait_closed()
  end)

  with_scripts("docs/api.md", { "waits.lua" }, "counts by plan and backend", function(scripts)
    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine }, scripts = scripts })
    router:stream(nil, { ["x-plan"] = "pro" }):finish()
    local line = ('plan_first_token_seconds_count{plan="pro",server="%s"} 1'):format(engine.url)
    e2e.eventually(function()
      assert.matches(line, router:get("/metrics").body, 1, true)
    end)
  end)

  with_scripts("docs/dashboard.md", { "noted.lua" }, "notes each score", function(scripts)
    local engines = e2e.mocks(2)
    local router =
      e2e.router({ backends = engines, scripts = scripts, policy = "noted", admin = true })
    assert.same(
      { [engines[1].url] = { cost = 1 }, [engines[2].url] = { cost = 1 } },
      timelines.of(router, router:chat()).backend_notes
    )
  end)

  with_scripts("docs/engines.md", { "shortest_queue.lua" }, "goes by queues", function(scripts)
    local engines = e2e.mocks(2, { metrics = "vllm:num_requests_waiting 0\n" })
    engines[1].metrics = "vllm:num_requests_waiting 5\n"
    local router = e2e.router({ backends = engines, scripts = scripts, policy = "shortest_queue" })
    e2e.eventually(function()
      assert.equal("Hello from b", router:chat():text())
    end)
  end)

  with_scripts("docs/health.md", { "batch_last.lua" }, "lets batch jobs wait", function(scripts)
    local engine = e2e.mock({ handler = e2e.stall })
    local args = { "--backend-capacity", 1 }
    local router =
      e2e.router({ backends = { engine }, scripts = scripts, admin = true, args = args })
    router:begin_chat()
    local running = engine:next_call()
    for i, tier in ipairs({ "batch", "chat" }) do
      router:begin_chat(nil, { ["X-Tier"] = tier })
      traffic.wait_counts(router, { queued = i })
    end
    running:answer()
    assert.equal("chat", engine:next_call().headers["x-tier"])
  end)

  with_scripts("docs/simulate.md", { "least_work.lua" }, "finds the caches", function(scripts)
    local flags = { "--policy=least_work:penalty=4,roundrobin", "--duration=30", "--speed=1" }
    local done = e2e.run({ "simulate", "--json", "--script-dir", scripts.path, unpack(flags) })
    local mine, other = unpack(require("cjson").decode(done.stdout).sweep[1].results)
    assert.same({ 0, 0 }, { done.status, mine.failed })
    assert.is_true(mine.hit_rate > other.hit_rate)
  end)

  with_scripts("docs/replicas.md", { "sticky.lua" }, "pins on all replicas", function(scripts)
    -- Asking for a pin that has not come yet would place its tenant anew, so count them first.
    scripts:write(
      "count.lua",
      [[local perigee = require("perigee")
      return { on_request = function(req)
        local count = 0
        for i = 1, 20 do
          count = count + (perigee.shared.get("pin:tenant:" .. perigee.hash("t" .. i)) and 1 or 0)
        end
        return req:header("x-count") and req:respond(200, { count = count })
      end }]]
    )
    local options = { backends = e2e.mocks(2), scripts = scripts, policy = "sticky", admin = true }
    options.args = { "--redis-url", redis.new():start().url }
    local first, second = e2e.router(options), e2e.router(options)
    redis.wait_together(first, second)
    local function homes_at(router)
      local homes = {}
      for i = 1, 20 do
        homes[i] = router:chat(nil, { ["x-tenant"] = "t" .. i }):text()
      end
      return homes
    end
    local homes = homes_at(first)
    e2e.wait("the pins", function()
      return second:chat(nil, { ["x-count"] = "1" }).json.count == 20
    end)
    assert.same(homes, homes_at(second))
  end)

  local PARTITION = "lib/semantic_cache/partition.lua"
  with_scripts("docs/semantic-cache.md", { PARTITION }, "shares within a team", function(scripts)
    local keys = [[keys:
      - { name: ada, key: ada, labels: { team: red } }
      - { name: ben, key: ben, labels: { team: red } }
      - { name: cho, key: cho }]]
    local args = { "--key-file", e2e.directory():write("keys.yaml", keys) }
    local router = cache.start({ scripts = scripts, args = args })
    cache.fill(router, "Hi", nil, { ["x-api-key"] = "ada" })
    assert.equal("exact", cache.ask(router, "Hi", nil, { ["x-api-key"] = "ben" }))
    assert.equal("miss", cache.ask(router, "Hi", nil, { ["x-api-key"] = "cho" }))
  end)

  it(
    checklist:test("docs/testing.md", 'require("support")', "is a spec that passes", function(block)
      local tests = {}
      local globals = setmetatable({ assert = assert }, { __index = _G })
      function globals.it(_, test)
        tests[#tests + 1] = test
      end
      setfenv(assert(loadstring(block.text, block.place)), globals)()
      assert.equal(1, #tests)
      tests[1]()
    end)
  )
end)

it("every block of Lua in the docs has a test", function()
  assert.same({}, checklist:untested())
end)
