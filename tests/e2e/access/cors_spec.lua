local e2e = require("support")
local traffic = require("support.traffic")

local APP, ALLOW = "https://app.example.com", "access-control-allow-origin"

local function preflight(router, origin)
  return router:request("OPTIONS", "/v1/chat/completions", nil, {
    Origin = origin,
    ["Access-Control-Request-Method"] = "POST",
    ["Access-Control-Request-Headers"] = "authorization,content-type,x-stainless-os",
  })
end

-- As vLLM does by default.
local function allow_all(call)
  call:reply(200, "{}", { [ALLOW] = "*", ["Access-Control-Allow-Credentials"] = "true" })
end

describe("--cors-origins", function()
  local router, engine

  setup(function()
    engine = e2e.mock()
    router = e2e.router({
      backends = { engine },
      admin = true,
      args = {
        "--cors-origins=http://localhost:3000, HTTPS://App.example.com:443/",
        "--api-key=k",
        "--max-body-size=1KiB",
      },
    })
  end)

  it("answers a preflight without a key", function()
    local response = preflight(router, APP)
    local headers = response.headers
    assert.same({ 204, APP, "Origin" }, { response.status, headers[ALLOW], headers.vary })
    assert.equal("POST", headers["access-control-allow-methods"])
    assert.equal(
      "authorization,content-type,x-stainless-os",
      headers["access-control-allow-headers"]
    )
    assert.equal(401, router:request("OPTIONS", "/v1/models", nil, { Origin = APP }).status)
  end)

  it("marks answers, streams and every kind of error", function()
    local headers = { Origin = APP, ["x-api-key"] = "k" }
    for _, case in ipairs({
      { 200, router:chat(nil, headers) },
      { 200, router:stream(nil, headers):finish() },
      { 400, router:chat({ model = "none" }, headers) },
      { 401, router:chat(nil, { Origin = APP }) },
      { 404, router:get("/none", headers) },
      { 413, router:chat({ user = ("x"):rep(2000) }, headers) },
    }) do
      assert.same({ case[1], APP }, { case[2].status, case[2].headers[ALLOW] })
      assert.equal("*", case[2].headers["access-control-expose-headers"])
    end
  end)

  it("allows no other origin, and nothing on the admin port", function()
    for _, origin in ipairs({ APP .. ".test", "http://app.example.com", "null" }) do
      local response = preflight(router, origin)
      traffic.assert_error(response, 403, "origin_not_allowed", "--cors-origins")
      assert.is_nil(response.headers[ALLOW])
    end
    assert.is_nil(router.admin:get("/admin/backends", { Origin = APP }).headers[ALLOW])
  end)

  it("replaces an engine's own verdict", function()
    engine.handler = allow_all
    local connection = router:connect()
    local allowed = connection:chat(nil, { Origin = APP, ["x-api-key"] = "k" })
    assert.equal(APP, allowed.headers[ALLOW])
    assert.is_nil(allowed.head:find(ALLOW .. ": *", 1, true) or allowed.head:find("Credentials"))
    local other = connection:chat(nil, { Origin = "https://other.test", ["x-api-key"] = "k" })
    assert.same({ 200 }, { other.status, other.headers[ALLOW] })
  end)

  it("takes * for all, and is off by default", function()
    local open = e2e.router({ backends = { engine }, args = { "--cors-origins=*" } })
    assert.equal("*", preflight(open, APP).headers[ALLOW])
    local response = preflight(e2e.router({ backends = { engine } }), APP)
    assert.same({ 405 }, { response.status, response.headers[ALLOW] })
  end)
end)
