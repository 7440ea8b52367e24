-- adaptive on the real binary, and what its holds need of the queue.
local e2e = require("support")
local scripted = require("support.scripted")
local simulation = require("support.simulation")

local function chat(name, tokens)
  local content = name .. ("x"):rep(4 * tokens)
  return { messages = { { role = "user", content = content } }, max_tokens = 2, stream = true }
end

local function engine(rate, ...)
  return e2e.engine({ "--model", "m", "--prefill-rate", rate, "--decode-time", "1ms", ... })
end

local function wait_queued(router, count)
  e2e.wait(count .. " to be queued", function()
    return router.admin:get("/admin/backends").json.queued == count
  end)
end

-- The engine has answered one stream, and answers no more.
local function start_with_timed_engine()
  local metrics = "vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n"
  local mock = e2e.mock({ owned_by = "vllm", metrics = metrics })
  local router = e2e.router({ backends = { mock }, admin = true })
  e2e.wait("the engine's figures", function()
    return router.admin:get("/admin/backends").json.backends[1].engine.running
  end)
  router:stream(chat("timed", 10)):finish()
  mock:next_call()
  mock.handler = e2e.stall
  return router, mock
end

describe("adaptive", function()
  it("is the default, and keeps each conversation where its cache is", function()
    local fleet = { engine(100000), engine(100000), engine(100000) }
    local router = e2e.router({ backends = fleet, args = { "--debug-headers" } })
    local homes, used = {}, {}
    for turn = 1, 3 do
      for i = 1, 6 do
        -- So little is new that no engine can seem slow enough, by a stall, to be worth leaving.
        local answer = router:stream(chat(i, 12000 + 10 * turn)):finish()
        assert.equal("adaptive", answer.headers["x-perigee-policy"])
        homes[i] = homes[i] or answer.headers["x-perigee-backend"]
        assert.equal(homes[i], answer.headers["x-perigee-backend"])
        used[homes[i]] = true
      end
    end
    assert.is_not_nil(next(used, (next(used))))
  end)

  it("learns which engine is fast, and then gives it the long prompts", function()
    local slow, fast = engine(1000), engine(200000)
    local router = e2e.router({ backends = { slow, fast }, args = { "--debug-headers" } })
    local to_fast = 0
    for i = 1, 48 do
      local chosen = router:stream(chat(i, 1000)):finish().headers["x-perigee-backend"]
      to_fast = to_fast + (chosen == fast.url and 1 or 0)
    end
    -- The slow one gets three before it is believed, and perhaps a trial.
    assert(to_fast >= 40, to_fast .. " of 48")
  end)

  it("goes on using an engine whose first answer was slow", function()
    local cold, warm = engine(200000), engine(200000)
    local router =
      e2e.router({ backends = { cold, warm }, workers = 1, args = { "--debug-headers" } })
    local sent = 0
    local function send_until_cold_serves()
      -- If the machine's noise has made it seem slow, it has to wait for a trial.
      for _ = 1, 4000 do
        sent = sent + 1
        if router:stream(chat(sent, 500)):finish().headers["x-perigee-backend"] == cold.url then
          return
        end
      end
      error("the engine got none of 4,000 requests")
    end
    cold:signal("sigstop")
    local first = e2e.spawn(send_until_cold_serves)
    e2e.sleep(1) -- the cold start
    cold:signal("sigcont")
    first:join()
    send_until_cold_serves()
  end)

  it("takes --session-key", function()
    local router = scripted.start({}, { mocks = 3, args = { "--session-key", "x-user" } })
    local function served(user)
      return router:chat({}, { ["x-user"] = user }).json.choices[1].message.content
    end
    local ann, bob = served("ann"), served("bob")
    assert.are_not.equal(ann, bob)
    for _ = 1, 4 do
      assert.same({ ann, bob }, { served("ann"), served("bob") })
    end
  end)

  it("does not starve a long prompt while short ones keep an engine busy", function()
    local requests = { { 30.5, 3000, 1 } }
    for i = 1, 300 do
      requests[#requests + 1] = { i <= 10 and 30 or (i - 11) * 0.52, 500, 1 }
    end
    local held, at_once = simulation.results({
      requests = requests,
      "--engines=1",
      "--queue-timeout=300",
      "--policy=adaptive,adaptive:hold=false",
    })
    assert.is_true(held.queued.max > 1)
    assert.is_true(held.ttft.max < 2 * at_once.ttft.max, held.ttft.max .. " s")
  end)

  it("holds nothing behind requests that are no streams", function()
    local router, mock = start_with_timed_engine()
    for i = 1, 3 do
      local body = chat(i, 1000000)
      body.stream = false
      router:begin_chat(body)
      assert.equal(body.messages[1].content, mock:next_call().json.messages[1].content)
    end
  end)

  it("does not let one stuck stream keep others from an engine that has no queue", function()
    local router, mock = start_with_timed_engine()
    router:begin_chat(chat("stuck", 10))
    mock:next_call()
    local probes = #mock.probes
    e2e.wait("it to be overdue", function()
      return #mock.probes >= probes + 2
    end)
    router:begin_chat(chat("next", 10))
    assert.matches("^next", mock:next_call().json.messages[1].content)
  end)

  it("lets a short prompt pass long ones that wait for a busy engine", function()
    local router, mock = start_with_timed_engine()
    router:begin_chat(chat("first", 1000000))
    local call = mock:next_call()
    for count, name in ipairs({ "long", "longer", "short" }) do
      router:begin_chat(chat(name, name == "short" and 100000 or 1000000))
      wait_queued(router, count)
    end

    local order = {}
    for i = 1, 3 do
      call:reply(400, "{}") -- which ends it, and teaches nothing of the engine's speed
      call = mock:next_call()
      order[i] = call.json.messages[1].content:match("^[^x]*")
    end
    assert.same({ "short", "long", "longer" }, order)
  end)
end)

describe("a hold", function()
  local HOLDER = {
    ["policy.lua"] = [[return { route = function(req, backends)
      return req:hold({ otherwise = backends[2], max_wait = req:get("max_wait") })
    end }]],
  }

  it("with `otherwise` goes there when its time is up", function()
    local router, a, b = scripted.start(HOLDER)
    for _ = 1, 8 do
      assert.equal(200, router:chat({ max_wait = 0.01 }).status)
    end
    assert.same({ 0, 8 }, { #a.calls, #b.calls })
  end)

  it("with `otherwise` goes there at once when the queue is full", function()
    local router, _, b = scripted.start(HOLDER, { admin = true, args = { "--max-queue=1" } })
    router:begin_chat()
    wait_queued(router, 1)
    assert.equal(200, router:chat().status)
    assert.equal(1, #b.calls)
  end)

  for _, blocks in ipairs({ false, true }) do
    it("with `recheck` has those before it routed first; blocks: " .. tostring(blocks), function()
      local router = scripted.start({
        ["policy.lua"] = [[return { route = function(req)
          local rank, shared = req:get("rank"), perigee.shared
          if rank then
            shared.incr(tostring(rank), 1)
            local recheck, blocks = req:get("recheck"), req:get("blocks")
            return req:hold({ rank = rank, recheck = recheck, blocks = blocks })
          end
          return req:respond(200, { shared.get("1"), shared.get("2") })
        end }]],
      }, { admin = true })
      router:begin_chat({ rank = 1, blocks = blocks, recheck = blocks and 0.001 or nil })
      router:begin_chat({ rank = 2, recheck = 0.001 })
      wait_queued(router, 2)
      local routed
      e2e.wait("many turns", function()
        routed = router:chat().json
        return routed[blocks and 1 or 2] >= 300
      end)
      if blocks then
        assert.is_true(routed[2] < routed[1] / 3)
      else
        assert.is_true(routed[1] > routed[2] / 2)
      end
    end)
  end
end)
