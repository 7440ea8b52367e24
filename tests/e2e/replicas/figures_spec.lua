-- The figures of docs/replicas.md. Each check is also run without Redis, where it must fail.
-- PERIGEE_FIGURES=1 prints them.
local e2e = require("support")
local redis = require("support.redis")
local samples = require("support.samples")
local scripted = require("support.scripted")

local RATE, BURST, LIMIT_SECONDS = 50, 25, 2
local FLOODERS = 24 -- enough to pass the rate on a machine that answers slowly
local ENGINES, USERS, CONVERSATIONS, TURNS = 4, 4, 64, 3
local TURN_PAUSE = 0.1

local function show(what, ...)
  local line = what:format(...)
  if os.getenv("PERIGEE_FIGURES") then
    print(line)
  end
  return line
end

local function routers(count, server, options)
  options.admin, options.workers, options.args = true, 1, server and { "--redis-url", server.url }
  local started = e2e.parallel(count, function()
    return e2e.router(options)
  end)
  if server then
    redis.wait_together(unpack(started))
  end
  return started
end

local LIMITER = scripted.source(([[
return { on_request = function(req)
  return req:respond(perigee.limit.take("tenant", 1, %d, %d) and 200 or 429, {})
end }]]):format(RATE, BURST))

-- What two replicas admit of a flood, over what the limit allows of it.
local function admitted_share(server)
  local scripts = e2e.directory({ ["limiter.lua"] = LIMITER })
  local replicas = routers(2, server, { backends = { e2e.mock() }, scripts = scripts })
  -- One bucket beside theirs, which is offered the same requests, and so has the same stalls.
  local tokens, filled_at, allowed, admitted = BURST, e2e.now(), 0, 0
  local function offer()
    local now = e2e.now()
    tokens, filled_at = math.min(tokens + RATE * (now - filled_at), BURST), now
    if tokens >= 1 then
      tokens, allowed = tokens - 1, allowed + 1
    end
  end
  e2e.parallel(FLOODERS, function(i)
    local connection = replicas[i % 2 + 1]:connect()
    while allowed < BURST + RATE * LIMIT_SECONDS do
      local status = connection:chat().status
      admitted = admitted + (status == 200 and 1 or 0)
      offer()
      e2e.sleep(0.02)
    end
  end, 60)
  return admitted / allowed
end

-- Each has a document of its own, and each turn a coin that chooses the replica.
local function conversations()
  local state, list = 1, {}
  local function random(below)
    state = state * 48271 % 2147483647
    return math.floor(state / 2147483647 * below)
  end
  for i = 1, CONVERSATIONS do
    local words, coins = {}, {}
    for w = 1, 200 + random(400) do
      words[w] = ("w%d"):format(random(1000))
    end
    for turn = 1, TURNS do
      coins[turn] = random(2)
    end
    local messages = { { role = "system", content = table.concat(words, " ") } }
    list[i] = { messages = messages, coins = coins, due = 0 }
  end
  return list
end

local function take_turn(conversation, turn, replicas)
  local messages = conversation.messages
  e2e.sleep(math.max(conversation.due - e2e.now(), 0))
  messages[#messages + 1] = { role = "user", content = "Question " .. turn }
  local router = replicas[conversation.coins[turn] % #replicas + 1]
  local answer = router:stream({ messages = messages, max_tokens = 4 })
  assert.equal(200, answer.status)
  messages[#messages + 1] = { role = "assistant", content = answer:text() }
  conversation.due = e2e.now() + TURN_PAUSE
end

-- By the engines' own counters, under the default policy. The clients go in waves, so a process
-- that the machine stalls delays them all. If they went on, the policy would rightly route around
-- a stalled engine, and the figure would measure the machine.
local function hit_rate(count, server)
  local engines = e2e.parallel(ENGINES, function()
    -- With shorter prefills, the speeds that the policy learns would be the machine's noise.
    return e2e.engine({ "--model=m", "--prefill-rate=40000", "--decode-time=2ms" })
  end)
  local replicas, all = routers(count, server, { backends = engines }), conversations()
  for turn = 1, TURNS do
    for before = 0, CONVERSATIONS - 1, USERS do
      e2e.parallel(USERS, function(user)
        take_turn(all[before + user], turn, replicas)
      end)
    end
  end
  local hits, queries = 0, 0
  for _, engine in ipairs(engines) do
    local page = samples.scrape(engine)
    hits = hits + page:sum("vllm:prefix_cache_hits_total")
    queries = queries + page:sum("vllm:prefix_cache_queries_total")
  end
  return hits / queries
end

describe("two replicas", function()
  it("enforce one rate limit within 10%, but only with Redis", function()
    local servers = { redis.new():start() }
    local together, apart = unpack(e2e.parallel(2, function(i)
      return admitted_share(servers[i])
    end))
    local shares = show("admitted over allowed: %.3f with Redis, %.3f without", together, apart)
    assert(math.abs(together - 1) <= 0.1 and apart > 1.1, shares)
  end)

  it("reach 90% of one router's cache hit rate, but only with Redis", function()
    local single, together, apart = hit_rate(1), hit_rate(2, redis.new():start()), hit_rate(2)
    local rates = show("hits: %.3f alone, %.3f with Redis, %.3f without", single, together, apart)
    assert(together >= 0.9 * single and apart < 0.9 * single, rates)
  end)
end)
