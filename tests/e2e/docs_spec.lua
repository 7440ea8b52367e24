-- Runs the scripts and configuration files that the docs show.
local e2e = require("support")
local traffic = require("support.traffic")

local function blocks(page, language)
  local file = assert(io.open(page))
  local found = {}
  for block in file:read("*a"):gmatch("\n```" .. language .. "\n(.-\n)```") do
    found[#found + 1] = block
  end
  file:close()
  return found
end

-- A block's first line names its file.
local function files_of(page)
  local files = {}
  for _, block in ipairs(blocks(page, "lua")) do
    files[assert(block:match("^%-%- ([%w_]+%.lua)"), "a Lua block has no file name")] = block
  end
  return files
end

describe("the docs", function()
  it("have a first policy that does what the README says", function()
    local router = e2e.router({
      backends = e2e.mocks(2),
      scripts = e2e.directory({ ["short_first.lua"] = blocks("README.md", "lua")[1] }),
      policy = "short_first",
    })
    local function answer_to(text)
      local answer = router:chat({ messages = { { role = "user", content = text } } })
      return answer.json.choices[1].message.content
    end
    assert.equal("Hello from a", answer_to("Hi"))
    assert.equal("Hello from b", answer_to(("long "):rep(2000)))
  end)

  it("have a guide whose scripts, spec and perigee.yaml pass", function()
    local files = files_of("docs/scripts.md")
    files["perigee.yaml"] = blocks("docs/scripts.md", "yaml")[1]
    local scripts = e2e.directory(files)
    assert.equal(0, e2e.run({ "check", scripts.path }).status)
    assert.matches("1 success / 0 failures / 0 errors", e2e.run({ "test", scripts.path }).stdout)

    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine }, scripts = scripts })
    assert.equal(401, router:chat().status)
    assert.equal(200, router:chat({ max_tokens = 9999 }, { authorization = "Bearer k" }).status)
    assert.equal(512, engine.calls[1].json.max_tokens)
  end)

  it("have a dynamic file and a file of providers that load", function()
    local shown = blocks("docs/migrating.md", "yaml")
    local url = e2e.mock().url
    local files = e2e.directory({
      dynamic = shown[1]:gsub("http://gpu%d:8000", url),
      providers = shown[2]:gsub("https://api.example.com", e2e.mock().url),
    })
    local router = e2e.router({
      env = { HOSTED_KEY = "hosted-key" },
      args = {
        "--dynamic-config-yaml=" .. files:file("dynamic"),
        "--external-providers-config=" .. files:file("providers"),
      },
    })
    assert.equal(200, router:chat({ model = "gpt-4" }).status)
    assert.equal(200, router:chat({ model = "best" }).status)
  end)

  it("have a key file, and a script that reads its tiers", function()
    local keys = e2e.directory():write("keys.yaml", blocks("docs/access.md", "yaml")[1])
    local scripts = e2e.directory(files_of("docs/access.md"))
    local router =
      e2e.router({ backends = { e2e.mock() }, scripts = scripts, args = { "--key-file", keys } })
    local long = { messages = { { role = "user", content = ("long "):rep(2000) } } }
    local refusal = router:chat(long, { ["x-api-key"] = "sk-trial-80d3e6a5" })
    assert.equal("trial may not send long prompts.", refusal.json.error.message)
    assert.equal(200, router:chat(long, { ["x-api-key"] = "sk-acme-4f1c9b27" }).status)
  end)

  it("have a script that discovers backends, and a spec can call it", function()
    local files = files_of("docs/discovery.md")
    files["registry_spec.lua"] = [[
      it("reads the registry", function()
        local rig = require("perigee.testing").load("registry", { http = function()
          return { body = { "http://127.0.0.1:1" } }
        end })
        assert.equal(1, rig:discover()[1].port)
      end)]]
    local scripts = e2e.directory(files)
    assert.equal(0, e2e.run({ "check", scripts.path }).status)
    assert.matches("1 success / 0 failures / 0 errors", e2e.run({ "test", scripts.path }).stdout)
  end)

  it("have a script that splits only long prompts", function()
    local engines = e2e.mocks(3)
    local router = e2e.router({
      backends = engines,
      scripts = e2e.directory(files_of("docs/disaggregation.md")),
      args = { "--disaggregation", "sglang", "--static-roles", "prefill,decode,both" },
    })
    local function answer_to(words)
      local answer =
        router:chat({ messages = { { role = "user", content = ("word "):rep(words) } } })
      return answer.json.choices[1].message.content
    end
    assert.equal("Hello from c", answer_to(1000))
    assert.equal("Hello from b", answer_to(20000))
  end)

  it("have a hedge that overtakes a stalled backend", function()
    local files = files_of("docs/api.md")
    files["idle_first.lua"] = "return { route = function(_, b) return b[b[1].inflight + 1] end }"
    local engines = e2e.mocks(2)
    engines[1].handler = e2e.stall
    local router =
      e2e.router({ backends = engines, scripts = e2e.directory(files), policy = "idle_first" })
    assert.equal("Hello from b", router:chat().json.choices[1].message.content)
    engines[1]:next_call():wait_closed()
  end)

  it("have a metric that counts by plan and backend", function()
    local scripts = e2e.directory({ ["waits.lua"] = files_of("docs/api.md")["waits.lua"] })
    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine }, scripts = scripts })
    router:stream(nil, { ["x-plan"] = "pro" }):finish()
    local line = ('plan_first_token_seconds_count{plan="pro",server="%s"} 1'):format(engine.url)
    e2e.eventually(function()
      assert.matches(line, router:get("/metrics").body, 1, true)
    end)
  end)

  it("have a policy that goes by the engines' queues", function()
    local engines = e2e.mocks(2, { metrics = "vllm:num_requests_waiting 0\n" })
    engines[1].metrics = "vllm:num_requests_waiting 5\n"
    local scripts = e2e.directory(files_of("docs/engines.md"))
    assert.equal(0, e2e.run({ "check", scripts.path }).status)
    local router = e2e.router({ backends = engines, scripts = scripts, policy = "shortest_queue" })
    e2e.eventually(function()
      assert.equal("Hello from b", router:chat():text())
    end)
  end)

  it("have a plugin that lets batch jobs wait", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = e2e.router({
      backends = { engine },
      scripts = e2e.directory(files_of("docs/health.md")),
      admin = true,
      args = { "--backend-capacity", 1 },
    })
    router:begin_chat()
    local running = engine:next_call()
    for i, tier in ipairs({ "batch", "chat" }) do
      router:begin_chat(nil, { ["X-Tier"] = tier })
      traffic.wait_counts(router, { queued = i })
    end
    running:answer()
    assert.equal("chat", engine:next_call().headers["x-tier"])
  end)

  it("have a policy to simulate, which finds more in the caches than round robin", function()
    local scripts = e2e.directory(files_of("docs/simulate.md"))
    local flags = { "--policy=least_work:penalty=4,roundrobin", "--duration=30", "--speed=1" }
    local done = e2e.run({ "simulate", "--json", "--script-dir", scripts.path, unpack(flags) })
    local mine, other = unpack(require("cjson").decode(done.stdout).sweep[1].results)
    assert.same({ 0, 0 }, { done.status, mine.failed })
    assert.is_true(mine.hit_rate > other.hit_rate)
  end)

  it("have a configuration file for precise mode that loads", function()
    local home = e2e.directory({ ["fleet.yaml"] = blocks("docs/precise-mode.md", "yaml")[1] })
    local done = e2e.run({ "check", "examples/scripts", "--config", home.path .. "/fleet.yaml" })
    assert.same({ 0, "" }, { done.status, done.stderr })
  end)

  it("have commands for split fleets whose flags the router takes", function()
    local commands = table.concat(blocks("docs/disaggregation-engines.md", "sh")):gsub("\\\n", "")
    local count = 0
    for flags in commands:gmatch("\nperigee ([^\n]+)") do
      local args = { "check", "examples/scripts" }
      for word in flags:gmatch("%S+") do
        args[#args + 1] = word
      end
      local done = e2e.run(args)
      assert.same({ 0, "" }, { done.status, done.stderr }, flags)
      count = count + 1
    end
    assert.equal(6, count)
  end)

  it("have a configuration file that loads", function()
    local home = e2e.directory({ ["fleet.yaml"] = blocks("docs/serving.md", "yaml")[1] })
    local done = e2e.run({ "check", "examples/scripts", "--config", home.path .. "/fleet.yaml" })
    assert.same({ 0, "" }, { done.status, done.stderr })
  end)
end)
