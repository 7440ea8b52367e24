local Server = require("support.client").Server
local e2e = require("support")
local uv = require("luv")

local DEMO_SECONDS = 120

local function start_example(script, ...)
  local temporary = e2e.directory({})
  local env = { PERIGEE_BIN = e2e.binary, TMPDIR = temporary.path }
  local demo = e2e.process({ script, ... }, { env = env })
  demo.temporary = temporary.path
  return demo
end

local function start_demo(...)
  return start_example("examples/demo.sh", ...)
end

local function server_at(port)
  return setmetatable({}, Server):set_address("127.0.0.1", tonumber(port))
end

local function assert_left_nothing(demo)
  assert.is_nil(uv.fs_scandir_next(assert(uv.fs_scandir(demo.temporary))))
  for port in demo.stdout:gmatch("http://127%.0%.0%.1:(%d+)") do
    assert.is_nil((server_at(port):try_connect()))
  end
end

-- How many backends served users in a numbered part of the output.
local function backends_in(demo, part)
  local section = demo.stdout:match("\n" .. part .. "%. (.-)\n\n%d")
  return select(2, section:gsub("  <%- ", ""))
end

local function wait_for_output(demo, pattern)
  return e2e.wait(pattern, function()
    assert(not demo:ended(), "the demo ended")
    return demo.stdout:match(pattern)
  end, DEMO_SECONDS)
end

describe("the demo", function()
  it("shows an edit, a mistake and an answer that outlives its engine, and cleans up", function()
    local demo = start_demo()
    assert.equal(0, demo:wait_exit(DEMO_SECONDS), demo.stderr)
    assert.matches("3 simulated engines", demo.stdout)
    assert.same({ 3, 1, 1 }, { backends_in(demo, 2), backends_in(demo, 3), backends_in(demo, 4) })
    assert.matches("Live %d+ ms after the save", demo.stdout)
    assert.matches("version 2 stays: sticky.lua:7:", demo.stdout)
    local before, after = demo.stdout:match("same stream:\n(.-)%[kill %-9 [^\n]+(.-)\n\n")
    assert.is_true(#before > 40 and #after > #before, demo.stdout)
    assert.matches("same text as with no kill", demo.stdout)
    assert.matches("perigee_resumes_total%b{} 1\n", demo.stdout)
    assert.matches("%d+ streamed requests, 0 failed", demo.stdout)
    assert.equal("", demo.stderr)
    assert_left_nothing(demo)
  end)

  it("gives --keep the engine back that it killed", function()
    local demo = start_demo("--keep")
    wait_for_output(demo, "version 3 is live")
    local engine = server_at(demo.stdout:match("kill %-9 the engine on http://127.0.0.1:(%d+)"))
    assert.equal(200, engine:get("/health").status)
    demo:signal("sigint")
    assert.equal(0, demo:wait_exit())
    assert_left_nothing(demo)
  end)

  it("uses the user's engines and, with --keep, runs until it is interrupted", function()
    local mocks = e2e.mocks(2, { models = { 'org/"own" model' } })
    local demo = start_demo("--keep", "--backends", mocks[1].url .. ", " .. mocks[2].url .. "/")
    wait_for_output(demo, "version 3 is live")
    assert.not_matches("simulated", demo.stdout)
    assert.not_matches("kill", demo.stdout)
    assert.equal(8, mocks[2].calls[1].json.max_tokens)

    local file = assert(io.open(demo.stdout:match("Edit: +([^\n]+)"), "w"))
    file:write("return { route = function(_, backends) return backends[2] end }")
    file:close()
    wait_for_output(demo, "version 4 is live")
    local router = server_at(demo.stdout:match("Router: +http://127.0.0.1:(%d+)"))
    assert.equal("Hello from b", router:chat({ model = 'org/"own" model' }):text())
    local dashboard = server_at(demo.stdout:match("Dashboard: +http://127.0.0.1:(%d+)/"))
    assert.matches("<title>Perigee", dashboard:get("/").body)

    demo:signal("sigint")
    assert.equal(0, demo:wait_exit())
    assert.equal(200, mocks[1]:chat().status)
    mocks[1]:stop()
    mocks[2]:stop()
    assert_left_nothing(demo)
  end)

  it("fails, with the cause, when a request does", function()
    local mock = e2e.mock({
      handler = function(call)
        call:reply(400, { error = { message = "no chat template" } })
      end,
    })
    local demo = start_demo("--backends=" .. mock.url)
    assert.equal(1, demo:wait_exit(DEMO_SECONDS))
    assert.matches("no chat template", demo.stderr)
    assert_left_nothing(demo)
  end)

  it("names a wrong argument", function()
    local causes = { ["--kep"] = "unknown argument", ["--backends"] = "needs URLs" }
    for argument, cause in pairs(causes) do
      local demo = start_demo(argument)
      assert.equal(1, demo:wait_exit())
      assert.matches(cause, demo.stderr)
    end
  end)
end)

describe("the demo of a split fleet", function()
  -- Media encoded, and tokens read, received and generated, by role.
  local function work_in(demo, part)
    local work = {}
    local section = demo.stdout:match("\n" .. part .. "%. (.-)\n\n")
    for role, media, read, received, made in section:gmatch("(%a+) +(%d+) +(%d+) +(%d+) +(%d+)") do
      work[role] = { tonumber(media), tonumber(read), tonumber(received), tonumber(made) }
    end
    return work
  end

  for _, protocol in ipairs({ "nixl", "layerwise", "sglang", "trtllm" }) do
    it("shows each engine's share under " .. protocol .. ", and cleans up", function()
      local demo = start_example("examples/split.sh", protocol)
      assert.equal(0, demo:wait_exit(DEMO_SECONDS), demo.stderr)
      local long, short, picture = work_in(demo, 1), work_in(demo, 2), work_in(demo, 3)
      local idle, prompt = { 0, 0, 0, 0 }, long.prefill[2]
      assert.is_true(prompt > 500)
      assert.same({
        encode = idle,
        prefill = { 0, prompt, 0, 1 },
        decode = { 0, 1, prompt - 1, 16 },
        both = idle,
      }, long)
      assert.same({ idle, idle, 16 }, { short.prefill, short.decode, short.both[4] })
      assert.same({ 1, 0, 0 }, { picture.encode[1], picture.prefill[1], picture.decode[1] })
      assert.equal(16, picture.decode[4])
      assert.equal("", demo.stderr)
      assert_left_nothing(demo)
    end)
  end

  it("runs until it is interrupted with --keep, and names a wrong protocol", function()
    local demo = start_example("examples/split.sh", "--keep")
    wait_for_output(demo, "Ctrl%-C")
    local router = server_at(demo.stdout:match("Router: +http://127.0.0.1:(%d+)"))
    assert.equal(200, router:chat({ model = "simulated" }).status)
    demo:signal("sigint")
    assert.equal(0, demo:wait_exit())
    assert_left_nothing(demo)

    demo = start_example("examples/split.sh", "nixel")
    assert.equal(1, demo:wait_exit())
    assert.matches("unknown argument nixel", demo.stderr)
  end)
end)
