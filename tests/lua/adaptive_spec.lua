-- adaptive's single decisions. tests/e2e/adaptive_spec.lua has what they add up to.
local testing = require("perigee.testing")

-- With the newline that ends a text, four bytes for each token.
local function prompt(tokens, fields)
  fields = fields or {}
  fields.path = "/v1/completions"
  fields.body = fields.body or {}
  fields.body.prompt = ("x"):rep(4 * tokens - 1)
  return fields
end

local function fleet(...)
  local backends = {}
  for i, fields in ipairs({ ... }) do
    backends[i] = testing.backend(fields)
  end
  return backends
end

-- The positions that three decisions give, so that no choice is a tie's luck.
local function choices(backends, request, options)
  local rig, found = testing.load("adaptive", { options = options }), {}
  for turn = 1, 3 do
    local chosen = rig:route(request or prompt(10000), backends)
    for i, backend in ipairs(backends) do
      found[turn] = backend == chosen and i or found[turn]
    end
  end
  return table.concat(found)
end

local function busy(fields)
  fields.engine, fields.ttft_floor, fields.prefill_rate = { running = 1 }, 0.1, 10000
  fields.pending_tokens = fields.pending_tokens or fields.prefill_wait * fields.prefill_rate
  return fields
end

describe("adaptive", function()
  before_each(function()
    math.randomseed(1) -- for its trials
  end)

  it("takes equal backends in turn", function()
    assert.equal("123", choices(fleet({}, {}, {})))
  end)

  it("waits for a cached prefix, until reading it anew is quicker", function()
    assert.equal("222", choices(fleet({}, { cached_tokens = 9000, prefill_wait = 0.8 })))
    assert.equal("111", choices(fleet({}, { cached_tokens = 9000, prefill_wait = 1 })))
  end)

  it("waits longer for it where others would be kept waiting", function()
    local backends = fleet(
      busy({ inflight = 40, prefill_wait = 0.5 }),
      busy({ inflight = 40, prefill_wait = 4, cached_tokens = 9000 })
    )
    assert.equal("122", choices(backends, nil, { hold = false }))
    assert.equal("111", choices(backends, nil, { hold = false, reuse = 0 }))
  end)

  it("spreads a prefix from a crowded backend to an empty one", function()
    assert.equal("222", choices(fleet({ inflight = 30, cached_tokens = 9900 }, {})))
    assert.equal("111", choices(fleet({ inflight = 2, cached_tokens = 9900 }, {})))
  end)

  it("queues a long prompt on the fast backend, and gives a short one to the slow", function()
    local backends = fleet({ prefill_rate = 20000, prefill_wait = 0.5 }, { prefill_rate = 5000 })
    assert.equal("111", choices(backends, prompt(10000)))
    assert.equal("222", choices(backends, prompt(1000)))
  end)

  it("takes a small difference in speed for noise, and an unknown speed for the mean", function()
    assert.equal("123", choices(fleet({ prefill_rate = 9000 }, { prefill_rate = 11000 }, {})))
  end)

  it("tries a backend that seems slow with one request in 128, unless it is busy", function()
    local function trials(wait)
      local rig, count = testing.load("adaptive"), 0
      local slow = { prefill_rate = 50, prefill_wait = wait }
      local backends = fleet({ prefill_rate = 20000, inflight = 5 }, slow)
      for _ = 1, 12800 do
        count = count + (rig:route(prompt(100), backends) == backends[2] and 1 or 0)
      end
      return count
    end
    assert.near(100, trials(0), 28)
    assert.equal(0, trials(1))
  end)

  it("balances requests in flight by weight", function()
    assert.equal("222", choices(fleet({ inflight = 3 }, { inflight = 5, weight = 2 })))
  end)

  it("avoids a KV cache that the request would fill", function()
    local function with_usage(usage)
      local engine = { kv_usage = usage, kv_capacity_tokens = 100000 }
      return fleet({ engine = engine }, { prefill_wait = 0.5 })
    end
    assert.equal("111", choices(with_usage(0.7)))
    assert.equal("222", choices(with_usage(0.9)))
  end)

  it("avoids an engine's queue that others have filled", function()
    local engine = { running = 20, waiting = 30 }
    assert.equal("222", choices(fleet({ engine = engine }, { prefill_wait = 2 })))
    assert.equal("111", choices(fleet({ engine = engine, inflight = 40 }, { prefill_wait = 2 })))
  end)

  it("prefers a loaded adapter, and then a free place for it", function()
    local function running(name, wait)
      return { prefill_wait = wait, engine = { lora_max = 1, lora_running = { [name] = true } } }
    end
    local free = { engine = { lora_max = 1, lora_running = {} } }
    assert.equal("333", choices(fleet(running("other", 0), free, running("m", 0.3))))
    assert.equal("222", choices(fleet(running("other", 0), free, running("m", 3))))
    assert.equal("121", choices(fleet(running("other", 0), free))) -- m is no adapter
  end)

  it("keeps a session on its backend, within its patience", function()
    local rig = testing.load("adaptive", { options = { session_key = "x-user" } })
    local backends = fleet({}, {}, {})
    local function route(user)
      return rig:route(prompt(10, { headers = { ["x-user"] = user } }), backends)
    end
    local home = route("ann")
    assert.are_not.equal(home, route("bob"))
    home.prefill_wait = 0.9
    assert.equal(home, route("ann"))
    assert.are_not.equal(home, route(nil))
    home.prefill_wait = 1.1
    local new_home = route("ann")
    assert.are_not.equal(home, new_home)
    home.prefill_wait = 0
    assert.same({ new_home, new_home }, { route("ann"), (route("ann")) })
    new_home.cached_tokens, new_home.prefill_wait = 5, 0.5 -- now its worth is known, and small
    assert.are_not.equal(new_home, route("ann"))
  end)

  it("notes what it compared", function()
    local backends = fleet({ prefill_wait = 0.25, cached_tokens = 10000 }, {})
    local notes = testing.load("adaptive"):send(prompt(10000), backends).result.backend_notes
    assert.same({ cost = 0.25, wait = 0.25, cached = 10000 }, notes[backends[1].url])
    assert.same({ cost = 1, wait = 0, cached = 0 }, notes[backends[2].url])
  end)

  describe("while all backends are busy", function()
    it("holds a request until the first is nearly through", function()
      local backends = fleet(busy({ prefill_wait = 3 }), busy({ prefill_wait = 2 }))
      local hold = testing.load("adaptive"):route(prompt(100), backends)
      assert.near(1.7, hold.recheck, 1e-9)
      assert.equal(backends[2], hold.otherwise)
      assert.is_true(hold.blocks)
    end)

    it("ranks short before long, but not before one that came long ago", function()
      local rig, backends = testing.load("adaptive"), fleet(busy({ prefill_wait = 3 }))
      for _ = 1, 300 do
        rig:route(prompt(1000), backends)
      end
      local long = rig:route(prompt(100000), backends).rank
      assert.is_true(rig:route(prompt(10), backends).rank < long)
      rig:advance(2)
      assert.is_true(rig:route(prompt(10), backends).rank > long)
    end)

    it("lets the slow one work, where an idle fleet would wait for the fast", function()
      local fast, slow = busy({ prefill_wait = 1.2 }), busy({ prefill_wait = 0.2 })
      fast.prefill_rate, slow.prefill_rate = 20000, 5000
      assert.equal("122", choices(fleet(fast, slow), nil, { hold = false }))
    end)

    it("holds behind an overdue stream only while the engine has a queue", function()
      local backends = fleet(busy({ prefill_wait = 3, pending_tokens = 100 }))
      backends[1].engine.waiting = 1
      assert.equal("", choices(backends))
      backends[1].engine.waiting = 0
      assert.equal("111", choices(backends))
    end)

    it("holds nothing for a backend that is no timed engine, or when told not to", function()
      local no_engine, untimed = busy({ prefill_wait = 3 }), busy({ prefill_wait = 3 })
      no_engine.engine, untimed.ttft_floor = nil, nil
      assert.equal("111", choices(fleet(no_engine)))
      assert.equal("111", choices(fleet(untimed)))
      assert.equal("111", choices(fleet(busy({ prefill_wait = 3 })), nil, { hold = false }))
    end)
  end)
end)
