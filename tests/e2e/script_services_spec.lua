local e2e = require("support")
local scripted = require("support.scripted")

local answering, value = scripted.answering, scripted.value

describe("perigee.http", function()
  local CALL = answering([[
    local reply, reason = perigee.http({ url = req:get("url"), timeout = req:get("timeout"),
      headers = { ["X-Team"] = req:get("team") }, body = { list = perigee.json.array() } })
    return reply and { reply.status, reply.headers["x-verdict"], reply:json() } or reason
  ]])

  it("calls a service, while the worker serves others", function()
    local service, router =
      e2e.mock({ handler = e2e.stall }), scripted.start({ ["call.lua"] = CALL })
    local client = router:begin_chat({ url = service.url .. "/check?a=1", team = "blue" })
    local call = service:next_call()
    assert.same({ "POST", "/check?a=1", '{"list":[]}' }, { call.method, call.target, call.body })
    assert.same(
      { "blue", "application/json" },
      { call.headers["x-team"], call.headers["content-type"] }
    )
    assert.equal(200, router:get("/health").status)
    call:reply(403, { ok = false }, { ["X-Verdict"] = "no" })
    assert.same({ 403, "no", { ok = false } }, client:response():finish().json.value)
  end)

  it("gives the reason for a failure, and ends when the client leaves", function()
    local service, router =
      e2e.mock({ handler = e2e.stall }), scripted.start({ ["call.lua"] = CALL })
    local client = router:begin_chat({ url = service.url })
    local call = service:next_call()
    client:close()
    call:wait_closed()

    assert.matches("timed out", value(router, { url = service.url, timeout = 0.05 }):lower())
    assert.equal(500, router:chat({ url = service.url, team = "a\r\nx-b: 2" }).status)
    service:stop()
    assert.matches("connect", value(router, { url = service.url }):lower())
  end)
end)

describe("what workers share", function()
  local function at_once(count, router)
    local values = e2e.parallel(count, function()
      return value(router)
    end)
    table.sort(values)
    return values
  end

  for what, code in pairs({
    ["perigee.shared"] = 'return perigee.shared.incr("n")',
    ["backend.state"] = 'return perigee.backends("m")[2]:incr("n")',
  }) do
    it("counts exactly in " .. what .. ", across a reload", function()
      local router = scripted.start({ ["count.lua"] = answering(code) }, { workers = 4 })
      for i, n in ipairs(at_once(60, router)) do
        assert.equal(i, n)
      end
      router:reload()
      assert.equal(61, value(router))
    end)
  end

  it("lets an entry of perigee.shared expire", function()
    local code = 'return perigee.shared.add("lock", true, 2)'
    local router = scripted.start({ ["lock.lua"] = answering(code) })
    local connection = router:connect():begin_chat():begin_chat()
    assert.is_true(connection:response():finish().json.value)
    assert.is_false(connection:response():finish().json.value)
    e2e.wait("the lock to expire", function()
      e2e.sleep(0.02)
      return value(router)
    end)
  end)

  it("gives out a bucket's tokens exactly once, across a reload", function()
    local router = scripted.start({
      ["limit.lua"] = answering([[
        if req:get("refund") then perigee.limit.refund("team", 1) end
        return perigee.limit.take("team", 1, 0.0001, 10) and 0 or 1
      ]]),
    }, { workers = 4 })
    assert.equal(("0"):rep(10) .. ("1"):rep(30), table.concat(at_once(40, router)))
    router:reload()
    assert.equal(1, value(router))
    assert.equal(0, value(router, { refund = true }))
  end)
end)

describe("on_tick", function()
  it("runs once for the process, and its figures steer every worker", function()
    local service = e2e.mock({ handler = e2e.stall })
    local router = scripted.start({
      ["policy.lua"] = [[return {
        options = { url = { required = true } },
        tick_interval = 0.01,
        on_tick = function(opts)
          local best = perigee.http(opts.url):json().best
          for i, backend in ipairs(perigee.backends("m")) do
            backend.state.best = i == best and 1 or nil
          end
        end,
        route = function(_, backends) return backends[backends[2].state.best and 2 or 1] end,
      }]],
    }, { workers = 4, args = { "--set", "policy.url=" .. service.url .. "/best" } })
    local call = service:next_call()
    assert.equal("aaaaaaaa", scripted.sequence(router, 8))
    assert.equal(1, #service.calls)
    call:reply(200, { best = 2 })
    service:next_call()
    assert.equal("bbbbbbbb", scripted.sequence(router, 8))
    assert.equal(2, #service.calls)
  end)

  it("goes on after a failure, and ends with its version", function()
    local function ticking(name, code)
      local template = [[return { tick_interval = 0.01,
        on_tick = function() perigee.shared.incr("%s") %s end }]]
      return template:format(name, code)
    end
    local router = scripted.start({
      ["tick.lua"] = ticking("old", "while true do end"),
      ["show.lua"] = answering(
        'return { perigee.shared.get("old") or 0, perigee.shared.get("new") or 0 }'
      ),
    }, { args = { "--script-timeout-ms", 10 } })
    local function wait_for_ticks(which, count)
      return e2e.wait("ticks", function()
        local counts = value(router)
        return counts[which] >= count and counts
      end)
    end
    wait_for_ticks(1, 3)
    router:wait_for_log("tick.lua: on_tick failed: tick.lua:2: stopped after")
    assert.is_true((scripted.save(router, "tick.lua", ticking("new", ""))))
    local before = wait_for_ticks(2, 1)
    assert.equal(before[1], wait_for_ticks(2, before[2] + 5)[1])
  end)
end)
