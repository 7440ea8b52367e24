-- Starts routers on the configuration files that the docs show.
local Checklist = require("support.docs.checklist")
local Publisher = require("support.publisher")
local addresses = require("support.docs.addresses")
local cache = require("support.cache")
local e2e = require("support")
local engines = require("support.engines")
local pages = require("support.docs.pages")
local precise = require("support.precise")
local timelines = require("support.timelines")
local traffic = require("support.traffic")

local checklist = Checklist.new(pages.blocks("yaml"))

local function loading(page, part, promise, test)
  it(checklist:test(page, part, promise, test))
end

-- The block as a file, beside `files`.
local function saved(block, targets, files)
  return e2e.directory(files):write("file.yaml", addresses.point(block.text, targets))
end

local function policy_of(router, fields)
  return router:chat(fields).headers["x-perigee-policy"]
end

local function publishers_in_a_row(count)
  for _ = 1, 20 do
    local row = { Publisher.new({ replays = false }) }
    for i = 2, count do
      row[i] = row[i - 1] and Publisher.new({ replays = false, port = row[1].port + i - 1 })
    end
    if row[count] then
      return row
    end
  end
  error("no free ports in a row")
end

local FIRST = "return { route = function(_, backends) return backends[1] end }"

describe("the configuration of", function()
  loading("docs/access.md", "keys:", "lets in its keys, and no other", function(block)
    local args = { "--key-file", saved(block, {}) }
    local router = e2e.router({ backends = { e2e.mock() }, args = args })
    local statuses = { ["sk-acme-4f1c9b27"] = 200, ["sk-trial-80d3e6a5"] = 200, other = 401 }
    for key, status in pairs(statuses) do
      assert.equal(status, router:chat(nil, { ["x-api-key"] = key }).status)
    end
  end)

  loading("docs/flags.md", "x-large", "sets policies, options and backends", function(block)
    local mocks = e2e.mocks(3)
    local file = saved(block, {
      ["port: 8000"] = "port: 0",
      ["http://gpu1:8000"] = mocks[1].url,
      ["http://gpu2:8000"] = mocks[2].url,
      ["https://api.example.com"] = mocks[3].url,
    }, { ["provider.key"] = "sk-1\n" })
    local scripts = e2e.directory({
      ["warm_first.lua"] = [[return { options = { reuse = { default = 3 } },
        on_request = function(req, opts) req:set("reuse", opts.reuse) end }]],
    })
    local router = e2e.router({
      scripts = scripts,
      admin = true,
      args = { "--config", file, "--debug-headers" },
    })
    assert.equal("least_loaded", policy_of(router, { model = "sql-lora" }))
    assert.equal("roundrobin", policy_of(router, { model = "llama-3.1-8b" }))
    assert.equal(5, mocks[2].calls[2].json.reuse)
    assert.same({ gpu = "h100" }, engines.row(router, mocks[2]).labels)
  end)

  loading("docs/migrating.md", "static_models", "gives a model and its alias", function(block)
    local mocks = e2e.mocks(2)
    local file =
      saved(block, { ["http://gpu1:8000"] = mocks[1].url, ["http://gpu2:8000"] = mocks[2].url })
    local router = e2e.router({ args = { "--dynamic-config-yaml", file } })
    for _ = 1, 2 do
      assert.equal(200, router:chat({ model = "gpt-4" }).status)
    end
    assert.same(
      { "llama", "llama" },
      { mocks[1].calls[1].json.model, mocks[2].calls[1].json.model }
    )
  end)

  loading("docs/migrating.md", "external_providers", "adds a provider", function(block)
    local provider = e2e.mock()
    local file = saved(block, { ["https://api.example.com"] = provider.url })
    local router = e2e.router({
      env = { HOSTED_KEY = "hosted-key" },
      args = { "--service-discovery=external-only", "--external-providers-config", file },
    })
    assert.equal(200, router:chat({ model = "best" }).status)
    local call = provider.calls[1]
    assert.same({ "gpt-4o", "Bearer hosted-key" }, { call.json.model, call.headers.authorization })
  end)

  loading("docs/precise-mode.md", "kv_events", "gives each engine its endpoints", function(block)
    local engine, mocks = precise.engine(), e2e.mocks(2, { models = { "other" } })
    local ranks = publishers_in_a_row(4)
    local file = saved(block, {
      ["http://gpu1:8000"] = engine.url,
      ["5557"] = tostring(engine.publisher.port),
      ["5600"] = tostring(engine.publisher.replay_port),
      ["http://gpu1:8001"] = mocks[1].url,
      ["tcp://10.0.0.1:5570"] = "tcp://127.0.0.1:" .. ranks[1].port,
      ["http://gpu2:8000"] = mocks[2].url,
    })
    local router = e2e.router({ admin = true, args = { "--config", file } })
    assert.equal(200, router:chat(cache.asking(("orbit "):rep(100))).status)
    precise.wait_for(router, engine, { state = "exact" })
    ranks[4]:wait_for_subscriptions(1)
    precise.wait_for(router, mocks[2], { state = "off" })
  end)

  loading("docs/scripts.md", "model_policy", "selects policies and sets an option", function(block)
    local scripts = e2e.directory({
      ["perigee.yaml"] = block.text,
      ["calm.lua"] = pages.block("docs/scripts.md", "-- calm.lua").text,
    })
    local engine = e2e.mock({ models = { "m", "embedder" } })
    local args = { "--debug-headers" }
    local router =
      e2e.router({ backends = { engine }, scripts = scripts, admin = true, args = args })
    assert.equal("roundrobin", policy_of(router, { model = "embedder" }))
    traffic.wait_idle(router)
    engine.handler = e2e.stall
    engine:next_call()
    for _ = 1, 32 do
      router:begin_chat()
      engine:next_call()
    end
    assert.equal(429, router:chat().status)
  end)

  loading("docs/serving.md", "fallback_only", "keeps a hosted API as a spare", function(block)
    local own, hosted = e2e.mock(), e2e.mock({ prefix = "/openai" })
    local file = saved(
      block,
      { ["http://gpu1:8000"] = own.url, ["https://api.example.com/openai"] = hosted.url }
    )
    local router = e2e.router({ args = { "--config", file } })
    assert.equal(200, router:chat({ model = "llama" }).status)
    assert.equal(0, #hosted.calls)
    own:stop()
    assert.equal(200, router:chat({ model = "llama" }).status)
    assert.equal("meta-llama/Llama-3.1-8B-Instruct", hosted.calls[1].json.model)
  end)

  loading("docs/shadow.md", "shadow_policy", "starts a shadow", function(block)
    local scripts = e2e.directory({ ["perigee.yaml"] = block.text, ["mine.lua"] = FIRST })
    local router = e2e.router({ backends = { e2e.mock() }, scripts = scripts, admin = true })
    assert.equal("mine", timelines.of(router, router:chat()).notes.shadow_policy)
  end)
end)

it("every block of configuration in the docs has a test", function()
  assert.same({}, checklist:untested())
end)
