local e2e = require("support")
local scripted = require("support.scripted")

local contains, pick = scripted.contains, scripted.pick

describe("the admin API", function()
  it("reloads, and says why it could not, whatever bytes the cause has", function()
    local router = scripted.start({ ["policy.lua"] = pick(1) }, { admin = true })
    router.scripts:save("policy.lua", pick(2))
    local answer = router.admin:post("/admin/reload").json
    -- The watcher may have been quicker, and made a version of its own.
    assert.same({ version = answer.version == 3 and 3 or 2 }, answer)
    assert.equal("b", scripted.served_by(router))

    router.scripts:save("policy.lua", 'error("caf\233")')
    local response = router.admin:post("/admin/reload")
    assert.equal(422, response.status)
    contains(response.json.error.message, "policy.lua:1: caf")
    contains(router.admin:get("/admin/scripts").json.last_error.message, "policy.lua:1: caf")
    assert.equal(405, router.admin:get("/admin/reload").status)
    assert.equal(404, router:post("/admin/reload").status)
  end)

  it("answers every one of many reloads at once, though some of their clients leave", function()
    local router = scripted.start({}, { admin = true, workers = 2 })
    e2e.parallel(10, function()
      router.admin:begin("POST", "/admin/reload"):close()
      assert.equal(200, router.admin:post("/admin/reload").status)
    end)
  end)

  it("lists scripts and options, and never shows a secret", function()
    local router = scripted.start({
      ["policy.lua"] = [[return {
        options = { token = { secret = true }, pin = { secret = true, default = 1 }, zone = {} },
        route = function(_, backends) return backends[1] end,
      }]],
      ["perigee.yaml"] = "options: {policy: {token: hunter2, zone: east}}",
    }, { admin = true })
    local shown = {}
    for _, script in ipairs(router.admin:get("/admin/scripts").json.scripts) do
      shown[script.name] = script
    end
    assert.same({ token = "(secret)", pin = "(secret)", zone = "east" }, shown.policy.options)
    assert.same({ "policy", true }, { shown.session.kind, shown.session.bundled })

    for _, mistake in ipairs({ "pin: hunter2", "token: [hunter2]", 'token: "hunter2' }) do
      router.scripts:save("perigee.yaml", ("options: {policy: {%s}}"):format(mistake))
      assert.equal(422, router.admin:post("/admin/reload").status)
      assert.is_nil(router.admin:get("/admin/scripts").body:find("hunter2"))
    end
    assert.same({}, router:log_lines("hunter2"))
  end)

  it("without a key takes only a loopback Host and its own Origin", function()
    local admin = scripted.start({}, { admin = true }).admin
    local function status(headers)
      return admin:post("/admin/reload", nil, headers).status
    end
    assert.equal(403, status({ Host = "rebound.example" }))
    assert.equal(403, status({ Host = "127.0.0.1.example" }))
    assert.equal(403, status({ Host = "rebound.example", Origin = "http://rebound.example" }))
    assert.equal(403, status({ Origin = "http://other.example" }))
    assert.equal(403, status({ Host = "localhost:1", Origin = "http://localhost:2" }))
    assert.equal(403, status({ Origin = "null" }))
    assert.equal(1, admin:get("/admin/scripts").json.version)
    assert.equal(200, status({ Host = "localhost:1", Origin = "http://localhost:1" }))
    assert.equal(200, status({ Host = "[::1]:1" }))
  end)

  it("with a key needs it on every route", function()
    local admin = scripted.start({}, { admin = true, args = { "--admin-key", "sesame" } }).admin
    for _, path in ipairs({
      "/admin/scripts",
      "/admin/backends",
      "/admin/requests",
      "/admin/reload",
      "/other",
    }) do
      assert.equal(401, admin:get(path).status)
    end
    local function status(headers)
      return admin:post("/admin/reload", nil, headers).status
    end
    assert.equal(401, status({ Authorization = "Bearer sesam" }))
    assert.equal(403, status({ Authorization = "Bearer sesame", Origin = "http://other.example" }))
    assert.equal(200, status({ Authorization = "Bearer sesame", Host = "router.example" }))
    assert.equal(200, status({ ["X-Api-Key"] = "sesame" }))
  end)
end)
