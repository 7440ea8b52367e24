-- A backend that answers nothing and closes nothing, as a frozen process or a lost host does.
local e2e = require("support")
local engines = require("support.engines")
local health = require("support.health")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local QUICK = { "--health-check-interval=0.05", "--health-check-timeout=0.6", "--slow-start=0" }

local function count(router, name)
  return samples.scrape(router):sum(("perigee_%s_total"):format(name), { reason = "hung" }) or 0
end

describe("an engine that is frozen", function()
  it("costs none of its requests, streamed or not", function()
    local frozen = e2e.engine({ "--model", "m", "--decode-time", "100ms" })
    local spare = e2e.engine({ "--model", "m", "--no-delay" })
    local reference = e2e.engine({ "--model", "m", "--no-delay" })
    local router = e2e.router({
      backends = { frozen, spare },
      admin = true,
      args = { "--health-check-interval=0.05", "--health-check-timeout=1" },
    })
    local function request(i)
      local messages = { { role = "user", content = "Orbit " .. i } }
      return { messages = messages, max_tokens = 150, ignore_eos = true, stream = i % 2 == 1 }
    end

    health.ask(router, "drain", spare)
    local clients = { router:begin_chat(request(1)), router:begin_chat(request(2)) }
    traffic.wait_counts(router, { in_decode = 1, in_prefill = 1 })
    frozen:signal("sigstop")
    clients[3], clients[4] = router:begin_chat(request(3)), router:begin_chat(request(4))
    traffic.wait_counts(router, { inflight = 4 })
    health.ask(router, "restore", spare)

    for i, client in ipairs(clients) do
      assert.equal(reference:begin_chat(request(i)):response():text(), client:response():text())
    end
    assert.same({ 1, 3 }, { count(router, "resumes"), count(router, "retries") })
    traffic.wait_idle(router)
    frozen:kill()
  end)
end)

describe("a backend that seems hung", function()
  local router, a, b, c

  local function start(kinds, ...)
    local backends, args = {}, { ... }
    for i, kind in ipairs(kinds or { "llamacpp", "llamacpp", "llamacpp" }) do
      backends[i] = { engine_kind = kind }
    end
    for _, arg in ipairs(QUICK) do
      args[#args + 1] = arg
    end
    router, a, b, c = scripted.start(
      { ["policy.lua"] = scripted.pick(1) },
      { backends = backends, handler = e2e.stall, admin = true, workers = 2, args = args }
    )
  end

  local function hang(mock)
    local call = mock:next_call()
    health.set_status(mock, nil)
    return call
  end

  -- By then its requests have been asked to move.
  local function wait_until_asked(mock)
    health.wait_for(router, mock, "down")
    health.wait_for_checks(mock, 3)
  end

  it("may still answer first, and then its answer is the one", function()
    start({ "vllm", "llamacpp" })
    local client = router:begin_chat({ stream = true })
    local old, new = hang(a), b:next_call()
    old:answer()
    local response = client:response()
    assert.equal("Hello from a", response:text())
    assert.not_matches("usage", response.body)
    new:wait_closed()
    traffic.wait_idle(router)
  end)

  it("keeps a request that no other takes, which is retried if it then dies", function()
    start(nil, "--max-attempts=4")
    health.ask(router, "drain", c)
    local client = router:begin_chat()
    local old = hang(a)
    b:next_call():reply(503)
    wait_until_asked(a)
    assert.same({ 1, 1 }, { engines.row(router, a).inflight, #b.calls })
    health.ask(router, "restore", c)
    a:stop()
    old:reset()
    c:next_call():answer()
    assert.equal("Hello from c", client:response():text())
  end)

  for name, stream in pairs({ ["a request"] = false, ["a stream with only a head"] = true }) do
    it(("sends %s under which two hang to no third"):format(name), function()
      start()
      local client = router:begin_chat({ stream = stream })
      local last
      for _, mock in ipairs({ a, b }) do
        last = hang(mock)
        if stream then
          last:begin_stream()
        end
      end
      wait_until_asked(b)
      assert.equal(0, #c.calls)
      if stream then
        last:token("Hello from b")
        last:finish()
      else
        last:answer()
      end
      assert.equal("Hello from b", client:response():text())
    end)
  end

  it("loses a broken stream that was sent to it", function()
    start()
    local client = router:begin_chat({ stream = true })
    local first = a:next_call()
    first:begin_stream()
    first:token("One")
    local response = client:response()
    response:next_event()
    health.ask(router, "drain", a)
    first:reset()
    local silent = hang(b)
    c:next_call():answer({ " two" })
    assert.equal("One two", response:text())
    silent:wait_closed()
  end)

  it("keeps a stream that has had its max_resumes", function()
    start(nil, "--set=recompute.max_resumes=0")
    local client = router:begin_chat({ stream = true })
    local call = hang(a)
    call:begin_stream()
    call:token("One")
    wait_until_asked(a)
    call:finish()
    assert.same({ "One", 0 }, { client:response():text(), #b.calls })
  end)

  it("frees both legs when the client leaves", function()
    start()
    local client = router:begin_chat()
    local old, new = hang(a), b:next_call()
    client:close()
    old:wait_closed()
    new:wait_closed()
    traffic.wait_idle(router)
  end)
end)
