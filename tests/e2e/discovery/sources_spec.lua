-- Backends that scripts and the admin API give.
local e2e = require("support")
local tls = require("support.tls")

local NO_STATIC_LIST = { "--service-discovery", "none" }

local function answer_of(router, body)
  return router:chat(body).json.choices[1].message.content
end

local function sources_of(router)
  local sources = {}
  for _, backend in ipairs(router.admin:get("/admin/backends").json.backends) do
    sources[backend.url] = backend.source
  end
  return sources
end

local function expect(router, sources)
  e2e.eventually(function()
    assert.same(sources, sources_of(router))
  end)
end

local function returning(code)
  return ("return { tick_interval = 0.02, discover = function() return %s end }"):format(code)
end

describe("a script's discover", function()
  it("gives backends before the first request, and keeps them while it fails", function()
    local a, b = unpack(e2e.mocks(2))
    local listed = ('["%s"]'):format(a.url)
    local registry = e2e.mock({
      handler = function(call)
        call:reply(200, listed)
      end,
    })
    local scripts = e2e.directory({
      ["registry.lua"] = returning(('require("perigee").http(%q):json()'):format(registry.url)),
    })
    local router = e2e.router({ scripts = scripts, admin = true, args = NO_STATIC_LIST })
    assert.equal("Hello from a", answer_of(router))

    listed = ('["%s", {"url": "gpu1"}]'):format(b.url)
    router:wait_for_log("registry.lua: discover failed: backend 2: bad URL")
    expect(router, { [a.url] = "script registry" })
    listed = ('[{"url": "%s", "model": "other"}]'):format(b.url)
    expect(router, { [b.url] = "script registry" })
    assert.equal("Hello from b", answer_of(router, { model = "other" }))
    listed = "[]"
    expect(router, {})
  end)

  it("keeps its backends over a reload, and takes them along when it goes", function()
    local a, b = unpack(e2e.mocks(2))
    local scripts = e2e.directory({ ["mine.lua"] = returning(("{ %q, %q }"):format(a.url, b.url)) })
    local router = e2e.router({ backends = { a }, scripts = scripts, admin = true })
    scripts:save("mine.lua", returning("nil"))
    router:wait_for_log("version 2 is live")
    assert.same({ [a.url] = "static", [b.url] = "script mine" }, sources_of(router))
    scripts:remove("mine.lua")
    expect(router, { [a.url] = "static" })
  end)

  it("is called once, even in a policy that is also the shadow", function()
    local engine = e2e.mock()
    local source = [[return {
      tick_interval = 1000,
      route = function(req, backends) return backends[1] end,
      discover = function() require("perigee").log.info("asked") return { %q } end,
    }]]
    local router = e2e.router({
      scripts = e2e.directory({ ["mine.lua"] = source:format(engine.url) }),
      args = { "--shadow-policy", "mine", unpack(NO_STATIC_LIST) },
    })
    assert.equal("Hello from mock", answer_of(router))
    assert.equal(1, select(2, router.stderr:gsub("asked", "")))
  end)

  it("is tried by perigee check", function()
    for code, problem in pairs({
      ['{ url = "http://127.0.0.1:1" }'] = "must return a list",
      ['{ { url = "http://127.0.0.1:1", wieght = 2 } }'] = "backend 1: unknown key.*weight",
      ['{ { url = "http://127.0.0.1:1", key_file = "key" } }'] = "only the configuration file",
      ['{ "http://127.0.0.1:1" }'] = false,
    }) do
      local run = e2e.run({ "check", e2e.directory({ ["mine.lua"] = returning(code) }).path })
      assert.equal(problem and 1 or 0, run.status)
      assert.matches(problem or "^$", run.stderr)
    end
  end)
end)

describe("the admin API", function()
  it("adds, changes and removes a backend, whose open stream goes on", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local router = e2e.router({ admin = true, args = NO_STATIC_LIST })
    local added = router.admin:post("/admin/backends?url=" .. engine.url, "")
    assert.same({ url = engine.url, models = { "m" } }, added.json)
    local client = router:begin_chat({ stream = true })
    local call = engine:next_call()
    router.admin:post("/admin/backends", { url = engine.url, weight = 3 })
    local backends = router.admin:get("/admin/backends").json.backends
    assert.same({ 1, 3, 1 }, { #backends, backends[1].weight, backends[1].inflight })

    assert.equal(200, router.admin:request("DELETE", "/admin/backends?url=" .. engine.url).status)
    assert.equal(503, router:chat().status)
    call:answer()
    assert.equal("Hello from mock", client:response():text())
  end)

  it("adds the first https backend of a plain fleet", function()
    local authority = tls.certificate()
    local front = tls.front(e2e.mock(), tls.certificate("IP:127.0.0.1", authority))
    local router =
      e2e.router({ admin = true, args = NO_STATIC_LIST, env = { SSL_CERT_FILE = authority.file } })
    router.admin:post("/admin/backends", { url = "https://127.0.0.1:" .. front.port })
    assert.equal("Hello from mock", answer_of(router))
  end)

  it("refuses what is wrong, and what another source gave", function()
    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine }, admin = true })
    for _, case in ipairs({
      { "POST", "", "", 400, "either" },
      { "POST", "", '{"url": ', 400, "body:%d" },
      { "POST", "", { url = "http://127.0.0.1:1", weight = -1 }, 400, "weight" },
      { "POST", "", { url = "http://127.0.0.1:1", key_file = "key" }, 400, "key_file" },
      { "POST", "", { url = engine.url }, 409, "source static" },
      { "DELETE", "?url=" .. engine.url, nil, 409, "source static" },
      { "DELETE", "?url=http://127.0.0.1:1", nil, 404, "no backend" },
      { "DELETE", "", nil, 400, "Name the backend" },
    }) do
      local answer = router.admin:request(case[1], "/admin/backends" .. case[2], case[3])
      assert.equal(case[4], answer.status)
      assert.matches(case[5], answer.json.error.message)
    end
    assert.same({ [engine.url] = "static" }, sources_of(router))
  end)
end)
