-- TLS in front of a mock engine, a TLS client for the router, and the certificates for both.
local Socket = require("support.socket")
local e2e = require("support")
local ffi = require("ffi")
local loop = require("support.loop")
local scope = require("support.scope")
local uv = require("luv")

ffi.cdef([[
  void *TLS_server_method(void);
  void *TLS_client_method(void);
  void SSL_set_connect_state(void *session);
  int SSL_do_handshake(void *session);
  int SSL_get_shutdown(void *session);
  void *SSL_CTX_new(void *method);
  long SSL_CTX_ctrl(void *context, int command, long number, const void *text);
  void SSL_CTX_free(void *context);
  int SSL_CTX_use_certificate_chain_file(void *context, const char *file);
  int SSL_CTX_use_PrivateKey_file(void *context, const char *file, int format);
  void *SSL_new(void *context);
  void SSL_free(void *session);
  void SSL_set_accept_state(void *session);
  void SSL_set_bio(void *session, void *input, void *output);
  const char *SSL_get_servername(void *session, int kind);
  int SSL_read(void *session, void *into, int room);
  int SSL_write(void *session, const char *bytes, int count);
  void *BIO_s_mem(void);
  void *BIO_new(void *method);
  int BIO_read(void *bio, void *into, int room);
  int BIO_write(void *bio, const char *bytes, int count);
]])
local ssl = ffi.load("ssl")

local PEM, ROOM, RECEIVED_SHUTDOWN = 1, 65536, 2
local SET_GROUPS_LIST = 92
local scratch = ffi.new("char[?]", ROOM)

local M = {}

-- `names` is a subjectAltName. Without an `issuer` the result is an authority, and so it is with an
-- issuer but no names.
function M.certificate(names, issuer)
  local directory = e2e.directory({ config = "[req]\ndistinguished_name=name\n[name]\n" })
  local made = { file = directory:file("certificate.pem"), key = directory:file("key.pem") }
  local command = "openssl req -config config -x509 -days 2 -nodes -out certificate.pem"
    .. " -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout key.pem"
    .. (names and " -subj /CN=engine -addext subjectAltName=" .. names or "")
    .. (names and "" or " -addext basicConstraints=CA:true -subj /CN=")
    .. (names and "" or issuer and "intermediate" or "authority")
  local words = {}
  for word in command:gmatch("%S+") do
    words[#words + 1] = word
  end
  for _, word in ipairs(issuer and { "-CA", issuer.file, "-CAkey", issuer.key } or {}) do
    words[#words + 1] = word
  end
  local openssl = e2e.process(words, { cwd = directory.path })
  assert(openssl:wait_exit() == 0, openssl.stderr)
  made.pem, made.key_pem = directory:read("certificate.pem"), directory:read("key.pem")
  return made
end

local function read_all(read, source, destination)
  repeat
    local count = read(source, scratch, ROOM)
  until count <= 0 or not destination:send(ffi.string(scratch, count))
end

-- Like many servers, it closes without close_notify.
local function pump(front, outer, inner)
  local session = ffi.gc(ssl.SSL_new(front.context), ssl.SSL_free)
  local input, output = ssl.BIO_new(ssl.BIO_s_mem()), ssl.BIO_new(ssl.BIO_s_mem())
  ssl.SSL_set_bio(session, input, output)
  ssl.SSL_set_accept_state(session)
  repeat
    loop.poll(function()
      return #outer.input > 0 or #inner.input > 0 or outer.ended or inner.ended
    end, math.huge)
    local encrypted, plain = outer.input:get(), inner.input:get()
    ssl.BIO_write(input, encrypted, #encrypted)
    read_all(ssl.SSL_read, session, inner)
    assert(plain == "" or ssl.SSL_write(session, plain, #plain) == #plain)
    read_all(ssl.BIO_read, output, outer)
    local name = ssl.SSL_get_servername(session, 0)
    front.server_name = name ~= nil and ffi.string(name) or nil
  until outer.ended or inner.ended
  outer:flush()
end

local Front = {}
Front.__index = Front

local function accept(front, mock)
  local handle = uv.new_tcp()
  assert(front.listener:accept(handle))
  local outer = Socket.wrap(handle)
  table.insert(front.connections, outer)
  table.insert(front.owned, outer)
  local task = loop.spawn(function()
    local inner = assert(Socket.connect(mock.host, mock.port))
    table.insert(front.owned, inner)
    pump(front, outer, inner)
    outer:close()
    inner:close()
  end)
  table.insert(front.owned, task)
end

-- Has `port`, the `connections` that it accepted, and the last `server_name` asked for.
function M.front(mock, certificate)
  local context = ffi.gc(ssl.SSL_CTX_new(ssl.TLS_server_method()), ssl.SSL_CTX_free)
  assert(ssl.SSL_CTX_use_certificate_chain_file(context, certificate.file) == 1)
  assert(ssl.SSL_CTX_use_PrivateKey_file(context, certificate.key, PEM) == 1)
  local front = { context = context, listener = uv.new_tcp(), connections = {}, owned = {} }
  assert(front.listener:bind("127.0.0.1", 0))
  assert(front.listener:listen(128, function()
    accept(front, mock)
  end))
  front.port = front.listener:getsockname().port
  return scope.own(setmetatable(front, Front))
end

function Front:close()
  self.listener:close()
  for _, resource in ipairs(self.owned) do
    resource:close()
  end
end

-- The first bytes that a client sends. It offers only a key exchange that is quick to answer.
function M.hello()
  local context = ffi.gc(ssl.SSL_CTX_new(ssl.TLS_client_method()), ssl.SSL_CTX_free)
  assert(ssl.SSL_CTX_ctrl(context, SET_GROUPS_LIST, 0, "X25519:P-256") == 1)
  local session = ffi.gc(ssl.SSL_new(context), ssl.SSL_free)
  local output = ssl.BIO_new(ssl.BIO_s_mem())
  ssl.SSL_set_bio(session, ssl.BIO_new(ssl.BIO_s_mem()), output)
  ssl.SSL_set_connect_state(session)
  ssl.SSL_do_handshake(session)
  return ffi.string(scratch, ssl.BIO_read(output, scratch, ROOM))
end

-- A connection like `server:connect()`'s, which checks no certificate. `notified` says that the
-- server has sent close_notify.
function M.connect(server)
  local connection = server:connect()
  local context = ffi.gc(ssl.SSL_CTX_new(ssl.TLS_client_method()), ssl.SSL_CTX_free)
  local session = ffi.gc(ssl.SSL_new(context), ssl.SSL_free)
  local input, output = ssl.BIO_new(ssl.BIO_s_mem()), ssl.BIO_new(ssl.BIO_s_mem())
  ssl.SSL_set_bio(session, input, output)
  ssl.SSL_set_connect_state(session)
  local wire, plain = {}, {}
  function wire.send(_, bytes)
    return Socket.send(connection, bytes)
  end
  function plain.send(_, bytes)
    return connection.input:put(bytes)
  end

  function connection.send(_, bytes)
    assert(ssl.SSL_write(session, bytes, #bytes) == #bytes)
    read_all(ssl.BIO_read, output, wire)
  end
  function connection:resume()
    self.handle:read_start(function(problem, data)
      if not data then
        self.ended, self.error = true, problem
        return
      end
      ssl.BIO_write(input, data, #data)
      read_all(ssl.SSL_read, session, plain)
      self.notified = ssl.SSL_get_shutdown(session) >= RECEIVED_SHUTDOWN
    end)
  end
  connection:pause()
  connection:resume()
  loop.wait("the handshake", function()
    local result = ssl.SSL_do_handshake(session)
    read_all(ssl.BIO_read, output, wire)
    return result == 1
  end)
  return connection
end

return M
