-- Whether a request is split, and which backend each stage gets.
local health = require("support.health")
local split = require("support.split")
local traffic = require("support.traffic")

local SPLIT, BOTH = { prefill = 1, decode = 1 }, { both = 1 }

local function long(topic)
  return split.chat(topic .. traffic.filler(2000), { max_tokens = 2 })
end

local function drain(fleet, engine, cleanup)
  health.ask(fleet.router, "drain", engine)
  cleanup(function()
    health.ask(fleet.router, "restore", engine, 10)
  end)
end

describe("with a backend for both, the split", function()
  local fleet = split.shared("nixl", {
    roles = { "prefill", "decode", "both" },
    scripts = {
      ["choose.lua"] = [[return { on_request = function(req)
        req.split = ({ yes = true, no = false })[req:header("x-split") or ""]
      end }]],
    },
  })

  it("is skipped for a short prompt, and not for a long one", function()
    assert.same(BOTH, fleet:serves(split.chat("Hello")):counts())
    assert.same(SPLIT, fleet:serves(long("new")):counts())
  end)

  it("is as a script says", function()
    assert.same(SPLIT, fleet:serves(split.chat("Hello"), nil, { ["x-split"] = "yes" }):counts())
    assert.same(BOTH, fleet:serves(long("scripted"), nil, { ["x-split"] = "no" }):counts())
  end)

  it("is skipped for a prompt that this backend has cached", function()
    fleet:serves(long("cached"), nil, { ["x-split"] = "no" })
    assert.same(BOTH, fleet:serves(long("cached")):counts())
  end)

  for _, role in ipairs({ "prefill", "decode" }) do
    it(("is skipped when no %s is left"):format(role), function()
      drain(fleet, fleet[role][1], finally)
      assert.same(BOTH, fleet:serves(long(role)):counts())
    end)

    it(("is given up when the only %s fails"):format(role), function()
      assert.equal(
        1,
        fleet:serves(long("failing " .. role), { [role] = { "reset" } }):counts().both
      )
    end)
  end

  it("takes a short prompt too while that backend is out", function()
    drain(fleet, fleet.both[1], finally)
    assert.same(SPLIT, fleet:serves(split.chat("Hello")):counts())
  end)

  it("is not for embeddings", function()
    local body = { model = "m", input = traffic.filler(2000) }
    assert.same({ role = "both" }, fleet.router:post("/v1/embeddings", body).json)
  end)
end)

for _, protocol in ipairs({ "nixl", "layerwise", "sglang" }) do
  describe(protocol .. " with no backend for both", function()
    local fleet = split.shared(protocol)

    for _, role in ipairs({ "prefill", "decode" }) do
      it(("answers 503 when no %s is left, and troubles no engine"):format(role), function()
        drain(fleet, fleet[role][1], finally)
        local response, trip = fleet:send(split.chat("Hello"))
        assert.equal(503, response.status)
        assert.same({}, trip:counts())
      end)
    end
  end)
end

describe("a stage's backend", function()
  local ROLES = { "prefill", "prefill", "prefill", "decode", "decode", "decode" }

  -- How many backends each role has used, after `send` was called `count` times.
  local function spread(count, send)
    local seen, used = {}, { prefill = 0, decode = 0 }
    for i = 1, count do
      for _, call in ipairs(send(i).calls) do
        used[call.role], seen[call.mock] = used[call.role] + (seen[call.mock] and 0 or 1), true
      end
    end
    return used
  end

  it("is by default the prefill that has the prompt, and the decode with least load", function()
    local fleet = split.start("nixl", { roles = ROLES })
    local used = spread(3, function()
      local trip = fleet:begin(long("shared"), { decode_start = { "hold" } })
      trip:at("decode_start")
      return trip
    end)
    assert.same({ prefill = 1, decode = 3 }, used)
  end)

  for _, protocol in ipairs({ "nixl", "layerwise", "sglang", "trtllm" }) do
    it("is what `route` picks among those of req.role, under " .. protocol, function()
      local fleet = split.start(protocol, {
        roles = ROLES,
        scripts = {
          ["policy.lua"] = [[return { route = function(req, backends)
            local chosen
            for _, backend in ipairs(backends) do
              assert(backend.role == req.role)
              chosen = backend.url == req:header("x-" .. req.role) and backend or chosen
            end
            return chosen, "not on offer"
          end, on_error = "fail" }]],
        },
      })
      for i = 1, 3 do
        local headers =
          { ["x-prefill"] = fleet.prefill[i].url, ["x-decode"] = fleet.decode[4 - i].url }
        local trip = fleet:serves(split.chat("Hello"), nil, headers)
        assert.equal(headers["x-prefill"], trip:at("prefill").mock.url)
        assert.equal(headers["x-decode"], trip:at("decode").mock.url)
      end
      for _, role in ipairs({ "prefill", "decode" }) do
        local response =
          fleet:send(split.chat("Hello"), nil, { ["x-" .. role] = fleet[role][1].url })
        traffic.assert_error(response, 503, "refused", "not on offer")
      end
      fleet:settle()
    end)
  end

  it("stays the same for a session", function()
    local fleet =
      split.start("nixl", { roles = ROLES, policy = "session", args = { "--session-key=x-user" } })
    local function as(user, i)
      return fleet:serves(split.chat("Hello " .. i), nil, { ["x-user"] = user })
    end
    assert.same(
      SPLIT,
      spread(6, function(i)
        return as("one", i)
      end)
    )
    local used = spread(24, function(i)
      return as("user " .. i, i)
    end)
    assert.is_true(used.prefill > 1 and used.decode > 1)
  end)

  for _, protocol in ipairs({ "nixl", "disaggregated_prefill_orchestrated" }) do
    it("is the next of its own pool in a round robin, under " .. protocol, function()
      local fleet = split.start(protocol, { roles = split.TWO_PAIRS, policy = "roundrobin" })
      assert.same(
        { prefill = 2, decode = 2 },
        spread(2, function()
          return fleet:serves(split.chat("Hello"))
        end)
      )
    end)
  end

  -- stylua: ignore
  for _, policy in ipairs({ "bounded_hash", "cache_aware", "kv_cache_affinity", "kv_cost",
    "least_loaded", "lmetric", "power_of_two", "prefixaware", "weighted_score" }) do
    it("may be chosen by " .. policy, function()
      local fleet = split.start("nixl", { roles = split.TWO_PAIRS, policy = policy })
      assert.same(SPLIT, fleet:serves(long(policy)):counts())
      assert.same({}, fleet.router:log_lines(policy .. ".lua"))
    end)
  end

  it("may be one for both, as the decode of a model that has no other", function()
    local fleet = split.start("nixl", { roles = { "prefill", "both" } })
    fleet.both[1].role = "decode"
    assert.same(SPLIT, fleet:serves(long("new")):counts())
  end)
end)
