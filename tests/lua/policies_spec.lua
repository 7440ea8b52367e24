-- The published policies, on examples worked out by hand from their formulas.
local testing = require("perigee.testing")

local TOKENS = 1000
-- With the newline that ends a text, four bytes for each token.
local PROMPT = { path = "/v1/completions", body = { model = "m", prompt = ("x"):rep(3999) } }

local function fleet(...)
  local backends = {}
  for i, fields in ipairs({ ... }) do
    backends[i] = testing.backend(fields)
  end
  return backends
end

local function position_of(backends, chosen)
  for i, backend in ipairs(backends) do
    if backend == chosen then
      return i
    end
  end
end

-- The position of the choice, and the result, which has the notes.
local function decide(name, options, backends, request)
  local result = testing.load(name, { options = options }):send(request or PROMPT, backends).result
  return position_of(backends, result.backend), result
end

local function noted(result, backends, key)
  local values = {}
  for i, backend in ipairs(backends) do
    values[i] = result.backend_notes[backend.url][key]
  end
  return values
end

-- How often each backend is chosen.
local function shares(name, options, backends, rounds)
  local rig, counts = testing.load(name, { options = options }), {}
  for i = 1, #backends do
    counts[i] = 0
  end
  math.randomseed(5)
  for _ = 1, rounds do
    local position = position_of(backends, rig:route(PROMPT, backends))
    counts[position] = counts[position] + 1 / rounds
  end
  return counts
end

it("the examples' prompt has a round number of tokens", function()
  assert.equal(TOKENS, testing.request(PROMPT):prompt_tokens())
end)

for _, name in ipairs({
  "prefixaware",
  "cache_aware",
  "kv_cost",
  "weighted_score",
  "lmetric",
  "kv_cache_affinity",
}) do
  it(name .. " spreads ties evenly", function()
    for _, share in ipairs(shares(name, nil, fleet({}, {}, {}), 600)) do
      assert.near(1 / 3, share, 0.07)
    end
  end)

  it(name .. " serves an empty prompt from one backend", function()
    assert.equal(1, (decide(name, nil, fleet({}), { body = { model = "m", messages = {} } })))
  end)
end

describe("prefixaware", function()
  it("takes the longest match, however busy its holder is", function()
    local backends = fleet({ cached_tokens = 64 }, { cached_tokens = 96, inflight = 500 }, {})
    local position, result = decide("prefixaware", nil, backends)
    assert.same({ 2, "prefix" }, { position, result.notes.by })
    assert.same({ 64, 96, 0 }, noted(result, backends, "matched_tokens"))
  end)

  it("takes the lowest rate below the shortest match that counts", function()
    local backends = fleet({ cached_tokens = 64, qps = 9 }, { qps = 1 }, { qps = 2 })
    assert.equal(1, (decide("prefixaware", { min_match_length = 256 }, backends)))
    assert.equal(2, (decide("prefixaware", { min_match_length = 257 }, backends)))
  end)
end)

describe("cache_aware", function()
  local function choice(holder, other, options)
    local position, result = decide("cache_aware", options, fleet(holder, other))
    return { position, result.notes.by }
  end

  it("follows a match only above the threshold", function()
    assert.same({ 1, "prefix" }, choice({ cached_tokens = 301, inflight = 5 }, {}))
    assert.same({ 2, "load" }, choice({ cached_tokens = 300, inflight = 5 }, {}))
    assert.same(
      { 2, "load" },
      choice({ cached_tokens = 500, inflight = 5 }, {}, { cache_threshold = 0.5 })
    )
  end)

  it("leaves the holder only when both measures of imbalance are exceeded", function()
    local function by_load(most, fewest, options)
      return choice({ cached_tokens = 900, inflight = most }, { inflight = fewest }, options)
    end
    assert.same({ 1, "prefix" }, by_load(64, 0))
    assert.same({ 2, "imbalance" }, by_load(65, 0))
    assert.same({ 1, "prefix" }, by_load(300, 200))
    assert.same({ 2, "imbalance" }, by_load(301, 200))
    local tuned = { balance_abs_threshold = 4, balance_rel_threshold = 1.1 }
    assert.same({ 2, "imbalance" }, by_load(25, 20, tuned))
  end)
end)

describe("kv_cost", function()
  local function backends()
    return fleet(
      { cached_tokens = 800, pending_tokens = 100, active_tokens = 3000, inflight = 1 },
      { cached_tokens = 0, pending_tokens = 500, active_tokens = 1000, inflight = 4 }
    )
  end

  it("adds the prefill to the tokens held", function()
    for _, case in ipairs({
      { {}, 2, { 300 + 4000, 1500 + 2000 } },
      { { prefill_load_scale = 2 }, 1, { 600 + 4000, 3000 + 2000 } },
      { { overlap_credit = 2 }, 2, { 0 + 4000, 1500 + 2000 } },
      { { request_weight = 512 }, 1, { 4300 + 512, 3500 + 2048 } },
    }) do
      local offered = backends()
      local position, result = decide("kv_cost", case[1], offered)
      assert.same({ case[2], case[3] }, { position, noted(result, offered, "cost") })
    end
  end)

  it("draws by softmax over costs that run from 0 to 1", function()
    local offered = fleet({}, { active_tokens = 5000 }, { active_tokens = 10000 })
    local sum = 1 + math.exp(-1) + math.exp(-2)
    for i, share in ipairs(shares("kv_cost", { temperature = 0.5 }, offered, 3000)) do
      assert.near(math.exp(1 - i) / sum, share, 0.03)
    end
    assert.near(0.5, shares("kv_cost", { temperature = 0.5 }, fleet({}, {}), 600)[1], 0.07)
  end)
end)

describe("weighted_score", function()
  it("weighs the prefix, the queue and the free cache as 3, 2 and 2", function()
    local backends = fleet(
      { cached_tokens = 1000, engine = { waiting = 10, kv_usage = 0.75 } },
      { cached_tokens = 500, engine = { waiting = 4, kv_usage = 0.5 } },
      { engine = { waiting = 2, kv_usage = 0.25 } }
    )
    local position, result = decide("weighted_score", nil, backends)
    assert.equal(2, position)
    assert.same({ 3 + 0 + 0.5, 1.5 + 1.5 + 1, 0 + 2 + 1.5 }, noted(result, backends, "score"))
    assert.equal(1, (decide("weighted_score", { queue_weight = 0 }, backends)))
  end)

  it("compares only the start of a prompt, and does without the engines' figures", function()
    local backends = fleet({ cached_tokens = 900 }, { cached_tokens = 250 })
    local _, result = decide("weighted_score", { max_prefix_tokens = 500 }, backends)
    assert.same({ 3 + 2 + 2, 1.5 + 2 + 2 }, noted(result, backends, "score"))
  end)
end)

describe("bounded_hash", function()
  local rig, backends

  before_each(function()
    rig, backends = testing.load("bounded_hash"), {}
    for i = 1, 8 do
      backends[i] = testing.backend({ url = "http://engine-" .. i })
    end
  end)

  local function home(body)
    body.model = "m"
    return rig:route({ body = body }, backends)
  end

  local function user(content)
    return { role = "user", content = content }
  end

  it("goes by the first 100 characters of the first user message alone", function()
    local homes, moved = {}, 0
    for i = 1, 40 do
      local start = ("é"):rep(97) .. ("%03d"):format(i)
      local expected = home({ messages = { user(start) } })
      local system, image = { role = "system", content = "Be " .. i }, { type = "image_url" }
      assert.equal(expected, home({ messages = { system, user(start .. "?"), user("More") } }))
      assert.equal(expected, home({ messages = { user({ image, { text = start } }) } }))
      assert.equal(expected, home({ prompt = start .. "!" }))
      assert.equal(expected, home({ prompt = { start, "other" } }))
      for _, input in ipairs({ start, { user(start) } }) do
        local body = { model = "m", instructions = "Be brief", input = input }
        assert.equal(expected, rig:route({ path = "/v1/responses", body = body }, backends))
      end
      moved, homes[expected] = moved + (homes[expected] and 0 or 1), true
    end
    assert.is_true(moved >= 6)
  end)

  it("passes a backend that is above the bound, always to the same next one", function()
    local first = home({ prompt = "Hello" })
    for _, backend in ipairs(backends) do
      backend.inflight = 10
    end
    first.inflight = 13 -- 1.25 * 84 / 8 is 13.1
    assert.equal(first, home({ prompt = "Hello" }))
    first.inflight = 14 -- and 1.25 * 85 / 8 is 13.3
    local second = home({ prompt = "Hello" })
    assert.not_equal(first, second)
    assert.equal(second, home({ prompt = "Hello" }))
  end)

  it("serves a request that has no text", function()
    assert.equal(home({ messages = { user({}) } }), home({ prompt = { 1, 2, 3 } }))
    assert.is_table(home({ messages = "none" }))
  end)
end)

describe("lmetric", function()
  it("multiplies the prefill by the batch size, with or without what is pending", function()
    local backends = fleet(
      { cached_tokens = 900, pending_tokens = 2000, inflight = 3 },
      { cached_tokens = 0, pending_tokens = 0, inflight = 2 },
      { cached_tokens = 1000, pending_tokens = 9000, inflight = 500 }
    )
    local position, result = decide("lmetric", nil, backends)
    assert.equal(2, position)
    assert.same({ 2100 * 4, 1000 * 3, 9001 * 501 }, noted(result, backends, "score"))
    position, result = decide("lmetric", { count_pending = false }, backends)
    assert.equal(1, position)
    assert.same({ 100 * 4, 1000 * 3, 1 * 501 }, noted(result, backends, "score"))
  end)
end)

describe("kv_cache_affinity", function()
  local backends

  before_each(function()
    backends = fleet(
      { cached_tokens = 1000, pending_tokens = 400, active_tokens = 1000 },
      { cached_tokens = 300, pending_tokens = 100, active_tokens = 1000 },
      { cached_tokens = 200 }
    )
  end)

  it("takes the lowest sum of the prefill and the load, and notes its parts", function()
    local position, result = decide("kv_cache_affinity", nil, backends)
    assert.equal(1, position)
    assert.same({ 1000, 300, 200 }, noted(result, backends, "matched_tokens"))
    assert.same({ 0, 700, 800 }, noted(result, backends, "prefill_cost"))
    assert.same({ 700, 400, 0 }, noted(result, backends, "load_cost"))
    for option, value in pairs({
      load_weight = 2,
      kv_weight = 0.5,
      overlap_credit = 0.5,
      prefill_load_scale = 0.5,
    }) do
      assert.equal(3, (decide("kv_cache_affinity", { [option] = value }, backends)))
    end
  end)

  it("takes the longest match of the least loaded few, when gated", function()
    local function gated(topn)
      return (decide("kv_cache_affinity", { mode = "load_gated", load_gate_topn = topn }, backends))
    end
    assert.same({ 2, 3, 1, 1 }, { gated(nil), gated(1), gated(3), gated(9) })
    backends[2].cached_tokens = 200
    assert.equal(3, gated(2))
  end)
end)

describe("what the policies are made of:", function()
  it("perigee.lowest leaves out a nil score, and refuses one that is no number", function()
    local lowest = require("perigee.api.lowest")
    local function identity(value)
      return value ~= "none" and value or nil
    end
    assert.same({ math.huge, math.huge }, { lowest({ "none", math.huge }, identity) })
    assert.same({ -1, -1 }, { lowest({ 3, -1, "none", 2 }, identity) })
    assert.is_nil(lowest({ "none" }, identity))
    assert.error_matches(function()
      lowest({ 1, 0 / 0 }, identity)
    end, "a score must be a number or nil, not %-?nan")
    assert.error_matches(function()
      lowest({ 1 })
    end, "the score")
  end)

  it("get_start counts characters, however they are spelt", function()
    local req =
      testing.request({ body = [[{"model":"m","a":"x\né\u00e9\ud83d\ude00😀\\","n":5}]] })
    local characters = { "x", "\n", "é", "é", "😀", "😀", "\\" }
    for count = 0, 9 do
      assert.equal(table.concat(characters, "", 1, math.min(count, 7)), req:get_start("a", count))
    end
    assert.is_nil(req:get_start("n", 3))
    assert.is_nil(req:get_start("absent", 3))
    assert.error_matches(function()
      req:get_start("a", -1)
    end, "the number of characters")
  end)
end)
