local credentials = require("perigee.kubernetes.credentials")

local PEM = "-----BEGIN X-----\n"
local PEM_DATA = "LS0tLS1CRUdJTiBYLS0tLS0K"
local CONFIG = [[
current-context: one
contexts:
- {name: one, context: {cluster: a, user: u}}
- {name: two, context: {cluster: b, user: ""}}
clusters:
- {name: a, cluster: {server: "https://127.0.0.1:6443/"}}
- {name: b, cluster: {server: "https://[::1]", tls-server-name: api.test}}
users:
- name: u
  user:
    %s
]]

describe("a kubeconfig", function()
  local paths = {}

  local function write(content, path)
    path = path or os.tmpname()
    local file = assert(io.open(path, "wb"))
    assert(file:write(content) and file:close())
    paths[#paths + 1] = path
    return path
  end

  local function open(user, context)
    return credentials.open({ kubeconfig = write(CONFIG:format(user)), k8s_context = context }, {})
  end

  teardown(function()
    for _, path in ipairs(paths) do
      os.remove(path)
    end
  end)

  it("gives PEM from base64, and from a file beside it", function()
    local user = "{client-certificate-data: %s, client-key: %s, token: 007}"
    local access = assert(open(user:format(PEM_DATA, write(PEM):match("[^/]+$"))))()
    assert.same(
      { "https://127.0.0.1:6443", PEM, PEM, "007" },
      { access.server, access.certificate, access.private_key, access.token }
    )
  end)

  it("gives the context that is asked for, whatever the others need", function()
    local access = assert(open("exec: {command: aws}", "two"))()
    assert.same({ "https://api.test:443", "[::1]:443" }, { access.server, access.connect_to })
    assert.is_nil(access.token)
  end)

  it("may be several files, with a BOM and CRLF, of which the first counts", function()
    local first = write("\239\187\191users:\r\n- name: u\r\n  user: {token: first}\r\n")
    local listed = first .. ":" .. first .. ".absent:" .. write(CONFIG:format("token: second"))
    assert.equal("first", assert(credentials.open({}, { KUBECONFIG = listed }))().token)
  end)

  it("is read again, but keeps its context and its last good state", function()
    local path = write(CONFIG:format("token: old"))
    local current = assert(credentials.open({ kubeconfig = path }, {}))
    write(CONFIG:format("token: new"):gsub("context: one", "context: two"), path)
    assert.equal("new", current().token)
    write("", path)
    assert.equal("new", current().token)
  end)

  for user, expected in pairs({
    ["exec: {command: aws}"] = ":11: exec: Perigee runs no credential plugin",
    ["as: admin"] = ":11: as: Perigee cannot impersonate",
    ["token: two secrets"] = ":11: token: expected one word",
    ["token: [secret]"] = ":11: token: expected text",
    ["tokenFile: perigee-has-no-such-file"] = ":11: tokenFile: cannot read",
    ["client-key-data: secret!"] = ":11: client%-key%-data: not PEM in base64",
    ["client-key-data: " .. PEM_DATA] = "client%-certificate: it and client%-key go together",
  }) do
    it("is refused with " .. user, function()
      local current, problem = open(user)
      assert.is_nil(current)
      assert.matches(expected, problem)
      assert.not_matches("secret", problem)
    end)
  end
end)
