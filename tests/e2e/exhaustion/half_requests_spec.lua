local e2e = require("support")
local exhaustion = require("support.exhaustion")
local samples = require("support.samples")
local tls = require("support.tls")
local traffic = require("support.traffic")

local COUNT = 5000
local PATIENT = { "--head-timeout=1h", "--body-timeout=1h" }

local HALF_HEAD = "POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nContent-Le"
-- What they declare is far more than the router's memory, though each alone fits the budget.
local HALF_BODY = e2e.request_bytes("POST", traffic.CHAT, nil, { ["Content-Length"] = traffic.MIB })
  .. (" "):rep(1000)
local HELLO = tls.hello()

local function start(engine, is_secure, args, cap_mib)
  local options = { backends = { engine }, workers = 2, args = { unpack(args) }, cap_mib = cap_mib }
  if is_secure then
    local certificate = tls.certificate("IP:127.0.0.1")
    table.insert(options.args, "--tls-cert-file=" .. certificate.file)
    table.insert(options.args, "--tls-key-file=" .. certificate.key)
  end
  local router = exhaustion.router(options)
  return router, function()
    return is_secure and tls.connect(router) or router:connect()
  end
end

for _, case in ipairs({
  { name = "half a head", bytes = HALF_HEAD, kib = 4, code = "head_timeout" },
  { name = "a head and half a body", bytes = HALF_BODY, kib = 12, code = "body_timeout" },
  { name = "half a TLS hello", bytes = HELLO:sub(1, 100), kib = 4, is_secure = true },
  -- OpenSSL has its buffers by then.
  { name = "half a TLS handshake", bytes = HELLO, kib = 96, is_secure = true, cap_mib = 768 },
}) do
  describe(("%d clients that send %s"):format(COUNT, case.name), function()
    it("cost bounded memory and no CPU, hold nobody up, and leave no trace", function()
      local engine = e2e.mock()
      local router, connect = start(engine, case.is_secure, PATIENT, case.cap_mib)
      local stream, watcher = exhaustion.open_stream(router, engine, connect()), connect()
      samples.await(watcher, "perigee_client_connections", nil, 2)
      local rss, descriptors = router:rss(), router:descriptors()

      local crowd = exhaustion.crowd(router, COUNT, case.bytes)
      for _, client in ipairs(case.bytes == HELLO and crowd or {}) do
        client:read_some() -- all these signatures together can take long
      end
      samples.await(watcher, "perigee_client_connections", nil, COUNT + 2)
      exhaustion.assert_calm(router)
      local each = (router:rss() - rss) / COUNT / traffic.KIB
      if os.getenv("PERIGEE_FIGURES") then
        print(("%s: %.1f KiB each"):format(case.name, each))
      end
      assert.is_true(e2e.sanitized or each < case.kib, each .. " KiB each")
      stream:assert_flows()
      local newcomer = connect()
      assert.equal(200, newcomer:post(traffic.CHAT, traffic.body_of_size(traffic.MIB)).status)
      newcomer:close()
      for _, client in ipairs(crowd) do
        assert(not client.ended, "one was sent away")
      end

      exhaustion.disperse(crowd)
      samples.await(watcher, "perigee_client_connections", nil, 2)
      stream:assert_ends_whole()
      traffic.wait_idle(router)
      e2e.wait("the descriptors to be closed", function()
        return router:descriptors() <= descriptors + 5 -- those to the engine are kept alive
      end)
    end)

    it("are sent away when their time is up", function()
      local count = case.bytes == HALF_HEAD and COUNT or COUNT / 10 -- the timers are the same
      local engine = e2e.mock()
      local router, connect =
        start(engine, case.is_secure, { "--head-timeout=3", "--body-timeout=3" }, case.cap_mib)
      local stream = exhaustion.open_stream(router, engine, connect())
      for _, client in ipairs(exhaustion.crowd(router, count, case.bytes)) do
        local answer = client:wait_closed()
        assert(not case.code or answer:find("^HTTP/1.1 408 .*" .. case.code), answer)
        client:close()
      end
      local labels = { code = case.code or "tls_handshake" }
      samples.await(connect(), "perigee_http_refusals_total", labels, count)
      assert.is_true(#router:log_lines("") < 50)
      stream:assert_ends_whole()
      traffic.wait_idle(router)
    end)
  end)
end

describe("a TLS hello that comes in pieces", function()
  it("is answered once it is whole, wherever it was cut", function()
    local router = start(e2e.mock(), true, PATIENT)
    for _, size in ipairs({ 1, 4, 5, 6, #HELLO - 1 }) do
      local client = router:connect()
      client:send(HELLO:sub(1, size))
      e2e.sleep(0.02)
      client:send(HELLO:sub(size + 1))
      assert.equal("\22", client:read_some(1))
    end
  end)

  it("is given up when its client leaves", function()
    local router = start(e2e.mock(), true, PATIENT)
    for _, size in ipairs({ 1, 100 }) do
      local client = router:connect()
      client:send(HELLO:sub(1, size))
      client:shutdown()
      client:wait_closed()
    end
  end)
end)
