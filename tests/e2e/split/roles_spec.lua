-- How backends get their roles, and what is said at the start when those cannot serve a model.
local e2e = require("support")
local http = require("support.http")
local split = require("support.split")
local traffic = require("support.traffic")

local SPLIT = { prefill = 1, decode = 1 }

describe("roles come from", function()
  local function assert_splits(protocol, options_for)
    local fleet = split.engines(protocol, { "decode", "prefill" })
    fleet.router = e2e.router(options_for(fleet.engines))
    assert.same(SPLIT, fleet:serves(split.chat("Hello")):counts())
  end

  for _, label in ipairs({ "perigee/role", "llm-d.ai/role" }) do
    it("the label " .. label, function()
      assert_splits("nixl", function(engines)
        local config = { backends = {} }
        for i, engine in ipairs(engines) do
          config.backends[i] = { url = engine.url, labels = { [label] = engine.role } }
        end
        local path = e2e.directory():write("config.json", http.encode(config))
        local flag = label ~= "perigee/role" and "--role-label=" .. label or nil
        return { args = { "--disaggregation=nixl", "--config=" .. path, flag } }
      end)
    end)
  end

  for _, logic in ipairs({ "disaggregated_prefill", "disaggregated_prefill_orchestrated" }) do
    it("production-stack's model labels, under " .. logic, function()
      assert_splits(logic, function(engines)
        -- stylua: ignore
        local args = { "--static-models=m,m", "--static-model-labels=m-d,m-p",
          "--prefill-model-labels=m-p", "--decode-model-labels=m-d" }
        return { backends = engines, policy = logic, args = args }
      end)
    end)
  end
end)

describe("at the start", function()
  for _, case in ipairs({
    { "nixl", { "prefill" }, "no backend whose role is decode or both" },
    { "sglang", { "decode", "decode" }, "no backend whose role is prefill or both" },
    { nil, { "encode" }, "no backend whose role is prefill, decode or both" },
    { nil, { "prefill", "decode" }, "need --disaggregation" },
  }) do
    it("a model that cannot be served is reported: " .. case[3], function()
      local fleet = split.start(case[1], { roles = case[2] })
      traffic.assert_contains(fleet.router:log_lines("error model m cannot be served")[1], case[3])
      local response, trip = fleet:send(split.chat({ split.image("AAAA") }))
      assert.equal(503, response.status)
      assert.same({}, trip:counts())
    end)
  end

  it("decode backends that would be idle are warned of", function()
    local fleet = split.start("nixl", { roles = { "decode", "both" } })
    assert.equal(1, #fleet.router:log_lines("warning model m has no prefill backend"))
  end)

  it("nothing is said of a whole fleet", function()
    assert.same({}, split.start("nixl").router:log_lines(" model m "))
  end)

  for cause, args in pairs({
    ["--static-roles"] = { "--static-roles=prefill" },
    ["prefil"] = { "--static-roles=prefil,decode" },
    ["--disaggregation"] = { "--disaggregation=mooncake" },
    ["names another"] = { "--disaggregation=sglang", "--routing-logic=disaggregated_prefill" },
    ["needs --disaggregation layerwise"] = { "--disaggregation=nixl", "--metaserver-port=0" },
  }) do
    it("a wrong flag stops the router: " .. table.concat(args, " "), function()
      local urls = "--static-backends=" .. e2e.mock().url .. "," .. e2e.mock().url
      local process = e2e.run({ "serve", "--host=127.0.0.1", "--port=0", urls, unpack(args) })
      assert.are_not.equal(0, process.status)
      traffic.assert_contains(process.stderr, cause)
    end)
  end

  it("a metaserver port that is taken stops the router", function()
    local engine = e2e.mock()
    -- stylua: ignore
    local process = e2e.run({ "serve", "--host=127.0.0.1", "--port=0", "--disaggregation=layerwise",
      "--static-backends=" .. engine.url, "--metaserver-port=" .. engine.port })
    assert.are_not.equal(0, process.status)
    traffic.assert_contains(process.stderr, tostring(engine.port))
  end)
end)
