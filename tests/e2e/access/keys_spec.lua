local e2e = require("support")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local contains = scripted.contains

local function bearer(key)
  return { Authorization = "Bearer " .. key }
end

local function assert_refused(response)
  traffic.assert_error(response, 401, "invalid_api_key", "x-api-key")
  assert.equal("Bearer", response.headers["www-authenticate"])
end

describe("--api-key", function()
  local router, engine

  setup(function()
    engine = e2e.mock()
    router = e2e.router({ backends = { engine }, admin = true, env = { PERIGEE_API_KEY = "sk-1" } })
  end)

  it("is taken from either header, and no credential goes on to the engine", function()
    for _, headers in ipairs({
      bearer("sk-1"),
      { authorization = "bEARER   sk-1 " },
      { ["X-Api-Key"] = "sk-1 " },
      { Authorization = "Bearer other", ["x-api-key"] = "sk-1", ["api-key"] = "sk-1" },
    }) do
      assert.equal(200, router:chat(nil, headers).status)
      local head = engine:next_call().head:lower()
      assert.is_nil(head:find("authorization") or head:find("api-key", 1, true), head)
    end
  end)

  it("refuses any other key", function()
    local calls = #engine.calls
    assert_refused(router:chat())
    local wrong = { "Bearer", "Bearer sk-", "Bearer sk-11", "Bearer SK-1", "Basic sk-1" }
    for _, value in ipairs(wrong) do
      assert_refused(router:chat(nil, { Authorization = value }))
    end
    assert_refused(router:chat(nil, { ["x-api-key"] = "" }))
    assert.equal(calls, #engine.calls)
  end)

  it("refuses in the shape of the route's API", function()
    local anthropic, tgi = router:post("/v1/messages", {}), router:post("/generate_stream", {})
    assert.same({ 401, 401 }, { anthropic.status, tgi.status })
    assert.same(
      { "error", "authentication_error" },
      { anthropic.json.type, anthropic.json.error.type }
    )
    contains(tgi.json.error, "The API key is missing")
    assert.equal("validation", tgi.json.error_type)
  end)

  it("is replaced by the fleet's key, unless a script has set a credential", function()
    local own, mock = scripted.start({
      ["own.lua"] = [[return { on_request = function(req)
        assert(not req:header("authorization"))
        req:set_header("authorization", req:header("x-own"))
      end }]],
    }, { mocks = 1, args = { "--api-key=sk-1", "--engine-api-key=fleet" } })
    own:chat(nil, bearer("sk-1"))
    assert.equal("Bearer fleet", mock:next_call().headers.authorization)
    own:chat(nil, { ["x-api-key"] = "sk-1", ["x-own"] = "Bearer own" })
    assert.equal("Bearer own", mock:next_call().headers.authorization)
  end)

  it("guards all but /health and /metrics, and not the admin port", function()
    assert.equal(200, router:get("/health").status)
    assert.equal(200, router:get("/metrics?x=1").status)
    assert.equal(200, router.admin:get("/admin/backends").status)
    for _, path in ipairs({ "/v1/models", "/version", "/metrics/engines", "/health/x", "/none" }) do
      assert_refused(router:get(path))
    end
    assert.equal(200, router:get("/v1/models", bearer("sk-1")).status)
  end)

  it("guards the same routes below --root-path", function()
    local below =
      e2e.router({ backends = { engine }, args = { "--api-key=k", "--root-path=/llm" } })
    assert.equal(200, below:get("/llm/health").status)
    assert_refused(below:get("/llm/v1/models"))
    assert.equal(200, below:get("/llm/v1/models", bearer("k")).status)
  end)

  it("is checked for each request of a connection", function()
    local connection = router:connect()
    assert_refused(connection:get("/v1/models"))
    assert.equal(200, connection:chat(nil, bearer("sk-1")).status)
    assert_refused(connection:chat())
  end)

  it("refuses at the head, before any of the body or a 100 Continue", function()
    for _, framing in ipairs({
      { ["Content-Length"] = 1000000, Expect = "100-continue" },
      { ["Content-Length"] = 2 ^ 40 },
      { ["Transfer-Encoding"] = "chunked" },
    }) do
      local response = router:raw(e2e.request_bytes("POST", "/v1/completions", nil, framing))
      assert_refused(response)
      assert.equal("", response.socket:wait_closed())
    end
  end)

  it("never takes a refused request's body for the next request", function()
    local response =
      router:raw(e2e.request_bytes("POST", "/score", e2e.request_bytes("GET", "/health")))
    assert_refused(response)
    assert.equal("", response.socket:wait_closed())
  end)

  it("answers a client that sends a large body first", function()
    local connection = router:begin("POST", "/v1/completions", ("x"):rep(8e6))
    assert.is_true(connection:flush())
    assert_refused(connection:response():finish())
  end)

  it("counts refusals, and shows them among the last requests", function()
    local function count()
      return tonumber(router:get("/metrics").body:match("\nperigee_unauthorized_total (%d+)"))
    end
    local before = count()
    router:chat(nil, { ["x-request-id"] = "refused" })
    assert.equal(before + 1, count())
    e2e.eventually(function()
      contains(router.admin:get("/admin/requests/refused").body, "invalid_api_key")
    end)
  end)
end)

describe("a key file", function()
  local WHO = scripted.answering("return req.caller .. ' ' .. (req.caller_labels.tier or '-')")
  local KEYS = [[
keys:
  - {name: acme, key: sk-a, labels: {tier: gold}}
  - {name: acme, key: 007, labels: {tier: 1.10}}
  - {name: zoë, key: sk-z}
]]

  local function start(files, options)
    local directory = e2e.directory({ ["keys.yaml"] = KEYS, plain = "# ours\r\nsk-p\r\n\r\n sk-q" })
    options = options or {}
    options.args = {
      "--key-file=" .. directory:file("keys.yaml"),
      "--api-key-file=" .. directory:file("plain"),
      "--api-key=sk-flag",
    }
    return directory, scripted.start(files, options)
  end

  local function save(router, directory, content)
    local mark = router:log_mark()
    directory:save("keys.yaml", content)
    return router:wait_for_log("keys: ", mark)
  end

  it("gives scripts each key's name and labels, as they were written", function()
    local _, router = start({ ["who.lua"] = WHO })
    for key, expected in pairs({
      ["sk-a"] = "acme gold",
      ["007"] = "acme 1.10",
      ["sk-z"] = "zoë -",
      ["sk-p"] = "default -",
      ["sk-q"] = "default -",
      ["sk-flag"] = "default -",
    }) do
      assert.equal(expected, scripted.value(router, nil, bearer(key)))
    end
    assert_refused(router:chat(nil, bearer("# ours")))
  end)

  it("is reloaded for every worker, and a bad one changes nothing", function()
    local directory, router = start({ ["who.lua"] = WHO }, { workers = 2 })
    contains(save(router, directory, "- {name: new, key: sk-n, labels: {tier: free}}"), "4 loaded")
    contains(save(router, directory, ""), "reload failed, nothing changes")
    for _ = 1, 8 do
      assert.equal("new free", scripted.value(router, nil, bearer("sk-n")))
      assert_refused(router:chat(nil, bearer("sk-a")))
    end
    e2e.eventually(function()
      local metrics = router:get("/metrics").body
      contains(metrics, 'perigee_access_reloads_total{what="keys",result="ok"} 1')
      contains(metrics, 'perigee_access_reloads_total{what="keys",result="failed"} 1')
    end)
  end)

  it("lets a revoked key's stream finish, and stays closed with no key left", function()
    local directory, engine =
      e2e.directory({ ["keys.yaml"] = KEYS }), e2e.mock({ handler = e2e.stall })
    local router =
      e2e.router({ backends = { engine }, args = { "--key-file", directory:file("keys.yaml") } })
    local client = router:begin_chat({ stream = true }, bearer("sk-a"))
    local call = engine:next_call()
    call:begin_stream()
    call:token("Hi")
    contains(save(router, directory, "keys: []"), "0 loaded")
    assert_refused(router:chat(nil, bearer("sk-a")))
    call:token(" there")
    call:finish()
    assert.equal("Hi there", client:response():text())
  end)

  it("leaves a backend its own key", function()
    local key_file = e2e.directory():write("key", "sk-engine\n")
    local _, router, engine = start({}, { backends = { { key_file = key_file } } })
    assert.equal(200, router:chat(nil, { ["x-api-key"] = "sk-a" }).status)
    local headers = engine:next_call().headers
    assert.same({ "Bearer sk-engine" }, { headers.authorization, headers["x-api-key"] })
  end)

  local ASKING = [[return { priority = 10, on_request = function(req)
    req.caller_labels.tier = "changed"
    return req:respond(200, perigee.subrequest({ body = req:body() }).body)
  end }]]

  it("does not check a subrequest, which keeps its caller", function()
    local _, router = start({ ["who.lua"] = WHO, ["ask.lua"] = ASKING })
    assert.equal("acme gold", scripted.value(router, nil, bearer("sk-a")))
  end)

  it("is not needed for a subrequest to keep its caller", function()
    local router = scripted.start({ ["who.lua"] = WHO, ["ask.lua"] = ASKING })
    local direct = scripted.start({ ["who.lua"] = WHO })
    assert.equal(scripted.value(direct, nil, bearer("k")), scripted.value(router, nil, bearer("k")))
  end)

  it("stops the start if it is missing, or gives one key two names", function()
    local path = e2e.directory():write("keys.yaml", KEYS .. "  - {name: other, key: sk-a}")
    contains(
      scripted.refusal({}, { "--key-file", path }),
      path .. ":5: the same key as " .. path .. ":2"
    )
    contains(scripted.refusal({}, { "--key-file", path .. "x" }), "no such file")
    contains(scripted.refusal({}, { "--api-key-file", path:match(".*/") }), "not a regular file")
  end)
end)
