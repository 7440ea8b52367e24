local e2e = require("support")
local scripted = require("support.scripted")
local tls = require("support.tls")
local traffic = require("support.traffic")

local contains = scripted.contains

describe("the TLS listener", function()
  local authority, intermediate, first, second

  setup(function()
    authority = tls.certificate()
    intermediate = tls.certificate(nil, authority)
    first = tls.certificate("IP:127.0.0.1", intermediate)
    second = tls.certificate("IP:127.0.0.1", intermediate)
  end)

  local function write_pair(directory, folder, certificate, key)
    directory:write(folder .. "/tls.crt", certificate.pem .. intermediate.pem)
    directory:write(folder .. "/tls.key", (key or certificate).key_pem)
  end

  -- The files are laid out as Kubernetes mounts a Secret.
  local function start(handler, ...)
    local directory, engine = e2e.directory(), e2e.mock({ handler = handler })
    write_pair(directory, "one", first)
    directory:link("..data", "one")
    directory:link("tls.crt", "..data/tls.crt")
    directory:link("tls.key", "..data/tls.key")
    local chain, key = directory:file("tls.crt"), directory:file("tls.key")
    local args = { "--tls-cert-file", chain, "--tls-key-file", key, ... }
    return e2e.router({ backends = { engine }, admin = true, args = args }), engine, directory
  end

  local function run(command)
    local process = e2e.process(command)
    process:wait_exit()
    return process
  end

  local function curl(router, path, ...)
    local url = ("https://127.0.0.1:%d%s"):format(router.port, path)
    local done = run({ "curl", "-sS", "--noproxy", "*", "--cacert", authority.file, url, ... })
    assert.equal(0, done.status, done.stderr)
    return done.stdout
  end

  local function s_client(router, flags)
    local template = "openssl s_client -connect 127.0.0.1:%d -CAfile %s %s </dev/null 2>&1"
    return run({ "sh", "-c", template:format(router.port, authority.file, flags or "") }).stdout
  end

  local function open_stream(router, engine)
    local client = tls.connect(router):begin_chat({ stream = true })
    local call = engine:next_call()
    call:begin_stream()
    call:token("Hi")
    return client:response(), call
  end

  it("serves curl, which trusts only the root of the chain", function()
    local router = start()
    contains(router.stderr, "listening on https://127.0.0.1")
    contains(curl(router, "/v1/completions", "-d", '{"model":"m","stream":true}'), "data: [DONE]")
    contains(curl(router, "/health", "--http1.0"), "healthy")
    assert.equal(200, router.admin:get("/admin/backends").status)
  end)

  it("speaks TLS 1.2 and up, and picks http/1.1", function()
    local router = start()
    contains(s_client(router, "-tls1_3 -alpn h2,http/1.1"), "ALPN protocol: http/1.1")
    contains(s_client(router, "-tls1_2"), "New, TLSv1.2, Cipher is ECDHE")
    contains(s_client(router, "-tls1_1 -cipher DEFAULT@SECLEVEL=0"), "alert protocol version")
    router:wait_for_log("no handshake with the client 127.0.0.1: TLS: unsupported protocol")
    contains(s_client(router, "-alpn h2"), "no application protocol")
    e2e.eventually(function()
      contains(curl(router, "/metrics"), 'perigee_http_refusals_total{code="tls_handshake"} 2')
    end)
  end)

  it("tells a plain client to use https", function()
    local router = start()
    traffic.assert_error(router:chat(), 400, "plain_http", "use https://")
    router:wait_for_log("it sent plain HTTP to a TLS port")
  end)

  it("bounds the handshake, but not the idle time after it, by --head-timeout", function()
    local router = start(nil, "--head-timeout=2")
    local settled, silent, slow = tls.connect(router), router:connect(), router:connect()
    slow:send("\22\3\1")
    silent:wait_closed()
    slow:wait_closed()
    router:wait_for_log("it took too long (--head-timeout)")
    assert.equal(200, settled:chat().status)
  end)

  it("carries large and pipelined requests, and ends with close_notify", function()
    local router, engine = start()
    local connection, sizes = tls.connect(router), { 3e6, 1, 70000, 16384, 70000, 5000 }
    for i, size in ipairs(sizes) do
      connection:begin_chat(
        { user = ("x"):rep(size) },
        { Connection = i == #sizes and "close" or nil }
      )
    end
    for _, size in ipairs(sizes) do
      assert.equal(200, connection:response():finish().status)
      assert.equal(size, #engine:next_call().json.user)
    end
    connection:wait_closed()
    assert.is_true(connection.notified)
  end)

  it("pauses the engine for a slow client, and loses no byte", function()
    local router, engine = start(e2e.stall)
    local response, call = open_stream(router, engine)
    response.socket:pause()
    local sent = { "Hi" }
    repeat
      assert.is_true(#sent < 4000, "the engine was never paused")
      sent[#sent + 1] = tostring(#sent):rep(#sent % 2 == 0 and 10000 or 10)
      call:token(sent[#sent])
    until not call.socket:flush(0.2)
    response.socket:resume()
    call:finish()
    assert.is_true(table.concat(sent) == response:text())
  end)

  it("closes the engine's connection when the client leaves", function()
    local response, call = open_stream(start(e2e.stall))
    response.socket:close()
    call:wait_closed()
  end)

  it("drains: a stream ends whole, and an unfinished handshake holds nothing up", function()
    local router, engine = start(e2e.stall, "--drain-timeout=60", "--head-timeout=60")
    local idle = tls.connect(router)
    idle:get("/health")
    router:connect():send("\22")
    local response, call = open_stream(router, engine)
    router:signal("sigterm")
    idle:wait_closed()
    assert.is_true(idle.notified)
    call:token(" there")
    call:finish()
    assert.equal("Hi there", response:text())
    assert.equal(0, router:wait_exit())
  end)

  it("follows a swapped link, and leaves open streams alone", function()
    local router, engine, directory = start(e2e.stall)
    local response, call = open_stream(router, engine)
    contains(s_client(router), first.pem)
    local mark = router:log_mark()
    write_pair(directory, "two", second)
    directory:link("..data", "two")
    router:wait_for_log("certificate: loaded", mark)
    contains(s_client(router), second.pem)
    call:token(" there")
    call:finish()
    assert.equal("Hi there", response:text())
    local expiry = curl(router, "/metrics"):match("\nperigee_tls_certificate_expiry_%S+ (%S+)")
    assert.near(os.time() + 2 * 86400, tonumber(expiry), 600)
  end)

  it("keeps its certificate while the files are bad, and reloads on SIGHUP", function()
    local router, _, directory = start()
    local function reload(chain, key)
      directory:write("one/tls.crt", chain)
      directory:write("one/tls.key", key)
      local mark = router:log_mark()
      router:signal("sighup")
      return router:wait_for_log("certificate: ", mark)
    end
    local function openssl(...)
      return run({ "openssl", ... }).stdout
    end
    local encrypted = openssl("pkey", "-in", second.key, "-aes128", "-passout", "pass:word")
    local expired = openssl("x509", "-in", second.file, "-signkey", second.key, "-days", "0")
    contains(reload(first.pem, first.key_pem), "certificate: loaded")
    contains(reload(second.pem, first.key_pem), "not that of the file's first certificate")
    contains(reload("", second.key_pem), "no whole certificate")
    contains(reload(second.pem .. intermediate.pem:sub(1, 200), second.key_pem), "cut short")
    contains(reload(second.pem, second.pem), "no whole private key")
    contains(reload(second.pem, encrypted), "encrypted")
    contains(reload(expired, second.key_pem), "has expired")
    contains(s_client(router), first.pem)
    contains(reload(second.pem, second.key_pem), "certificate: loaded")
    contains(s_client(router), second.pem)
  end)

  it("takes one file for both, saved on Windows, and does not start on a bad pair", function()
    local text = "\239\187\191"
      .. (first.key_pem .. first.pem .. intermediate.pem):gsub("\n", "\r\n")
    local args = { "--tls-cert-file", e2e.directory():write("both.pem", text) }
    contains(curl(e2e.router({ backends = { e2e.mock() }, args = args }), "/health"), "healthy")
    local log = scripted.refusal(
      {},
      { "--tls-cert-file", first.file, "--tls-key-file", second.key }
    )
    contains(log, "certificate: the private key is not that of")
  end)
end)
