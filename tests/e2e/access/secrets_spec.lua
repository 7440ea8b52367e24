-- Every secret that the router takes has SECRET in it here. Add each new kind.
local collectors = require("support.collector")
local e2e = require("support")
local kubernetes = require("support.kubernetes")
local redis = require("support.redis")
local scripted = require("support.scripted")
local tls = require("support.tls")

local ADMIN = { Authorization = "Bearer admin-SECRET" }
local PLUGIN = [[return {
  options = { token = { default = "", secret = true } },
  on_request = function(req)
    req:note("who", req.caller)
    require("perigee").log("credential", req:header("authorization"), req:header("x-api-key"))
  end,
}]]

describe("secrets", function()
  for _, format in ipairs({ "text", "json" }) do
    it("are in no " .. format .. " log, metric, timeline, span, recording or admin page", function()
      local engine, collector = e2e.mock(), collectors.new()
      local certificate = tls.certificate("IP:127.0.0.1", tls.certificate())
      local store = redis.new({ args = { "--requirepass", "redis-SECRET" } }):start()
      local files = e2e.directory({
        ["config.yaml"] = ("backends: [{url: '%s', key_file: engine}]"):format(engine.url),
        engine = "engine-SECRET",
        plain = "plain-SECRET",
        ["keys.yaml"] = "[{name: acme, key: named-SECRET}]",
        ["both.pem"] = certificate.pem .. certificate.key_pem,
      })
      local router = e2e.router({
        scripts = e2e.directory({ ["plugin.lua"] = PLUGIN }),
        admin = true,
        cwd = files.path,
        env = { VLLM_API_KEY = "fleet-SECRET", PERIGEE_ADMIN_KEY = "admin-SECRET" },
        args = collectors.flags(
          collector,
          "--config=config.yaml",
          "--tls-cert-file=both.pem",
          "--api-key=flag-SECRET",
          "--api-key-file=plain",
          "--key-file=keys.yaml",
          "--set=plugin.token=script-SECRET",
          "--otel-headers=authorization=otel-SECRET",
          "--redis-url=redis://:redis-SECRET@127.0.0.1:" .. store.port,
          "--record-trace=trace.jsonl",
          "--log-level=trace",
          "--log-format=" .. format,
          "--access-log",
          "--access-log-notes"
        ),
      })
      router:wait_for_log("in touch with Redis")
      local shown = {}
      local function show(status, response)
        assert.equal(status, response.status, response.body)
        shown[#shown + 1] = response.head .. response.body
      end

      for id, status in pairs({ flag = 200, plain = 200, named = 200, wrong = 401 }) do
        local key = id .. "-SECRET"
        local headers = { Authorization = "Bearer " .. key, ["x-api-key"] = key }
        headers["x-request-id"] = id
        show(status, tls.connect(router):chat(nil, headers))
        router:wait_for_log(format == "json" and ('"id":"%s"'):format(id) or "id=" .. id)
        show(200, router.admin:get("/admin/requests/" .. id, ADMIN))
      end
      assert.equal("Bearer engine-SECRET", engine:next_call().headers.authorization)
      collector.request("named")
      show(400, router:chat(nil, { Authorization = "Bearer flag-SECRET" }))
      engine:stop()
      show(502, tls.connect(router):chat(nil, { ["x-api-key"] = "named-SECRET" }))

      files:save("keys.yaml", "[{named-SECRET: acme}]")
      files:save("both.pem", certificate.key_pem)
      router:signal("sighup")
      router:wait_for_log("keys: reload failed")
      router:wait_for_log("certificate: reload failed")

      for _, path in ipairs({ "/metrics", "/metrics/engines", "/v1/models" }) do
        show(200, tls.connect(router):get(path, { ["x-api-key"] = "flag-SECRET" }))
      end
      for _, page in ipairs({ "scripts", "backends", "requests", "traffic", "replicas" }) do
        show(200, router.admin:get("/admin/" .. page, ADMIN))
      end
      show(401, router.admin:get("/admin/scripts", { Authorization = "Bearer wrong-SECRET" }))
      router:close()
      for _, call in ipairs(collector.calls) do
        shown[#shown + 1] = call.body
      end

      local all = table.concat(shown) .. router.stderr .. router.stdout .. files:read("trace.jsonl")
      scripted.contains(all, "acme")
      assert.is_nil(all:match("%w*%-SECRET"))
      assert.is_nil(all:find(certificate.key_pem:match("\n.-\n(.-)\n"), 1, true))
    end)
  end

  it("do not include Kubernetes' token, while it is refused or taken", function()
    local cluster = kubernetes.cluster()
    cluster:engine("a")
    cluster.files:save("token", "cluster-SECRET")
    local router = cluster:router({ args = { "--log-level=trace" } })
    router:wait_for_log("Unauthorized")
    cluster.token = "cluster-SECRET"
    kubernetes.expect(router, "a")
    local shown = router.admin:get("/admin/backends").body .. router:get("/metrics").body
    assert.is_nil((shown .. router.stderr):match("%w*%-SECRET"))
  end)
end)
