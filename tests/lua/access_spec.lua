-- The options for access, and the key files as people save them.
local key_files = require("perigee.access.key_files")
local options = require("perigee.options")

local function load(...)
  return options.load({ "--static-backends=http://a", ... }, {})
end

describe("the options for access", function()
  it("spell origins as browsers do", function()
    local written = "HTTP://A.test:80/,https://a.test:80,http://[::1]:8080,tauri://localhost,*"
    assert.same(
      { "http://a.test", "https://a.test:80", "http://[::1]:8080", "tauri://localhost", "*" },
      load("--cors-origins", written).cors_origins
    )
  end)

  it("refuse what would not do as it seems to", function()
    for cause, args in pairs({
      ["--api-key: must not be empty"] = { "--api-key", " " },
      ["--key-file: must not be empty"] = { "--key-file=" },
      ["--tls-key-file: needs --tls-cert-file"] = { "--tls-key-file=k" },
      ["that header is removed"] = { "--api-key=k", "--session-key=Authorization" },
      ['not "a.test"'] = { "--cors-origins=a.test" },
      ['not "https://a.test/app"'] = { "--cors-origins=https://a.test/app" },
      ['not "https://*.a.test"'] = { "--cors-origins=https://*.a.test" },
    }) do
      local settings, message = load(unpack(args))
      assert.is_nil(settings)
      assert.matches(cause, message, 1, true)
    end
  end)
end)

describe("a file of keys", function()
  local function assert_refuses(parse, cases)
    for content, expected in pairs(cases) do
      local keys, problem = parse(content, "f")
      assert.is_nil(keys, content)
      assert.matches(expected, problem, 1, true)
      assert.not_matches("SECRET", problem)
    end
  end

  it("may be YAML or JSON, with a BOM, CRLF, comments and labels as a comma string", function()
    for _, content in ipairs({
      "\239\187\191# ours\r\nkeys:\r\n- name: a\r\n  key: 0x1F # new\r\n  labels: tier=1.0, z=\r\n",
      '[{"name": "a", "key": " 0x1F\\n", "labels": {"tier": 1.0, "z": ""}}]',
      "x-paid: &paid {tier: 1.0, z: ''}\nkeys: [{name: a, key: 0x1F, labels: *paid}]",
    }) do
      local entry = assert(key_files.parse_named(content, "f"))[1]
      assert.same(
        { "a", "0x1F", { tier = "1.0", z = "" } },
        { entry.name, entry.key, entry.labels }
      )
    end
  end)

  it("names the line of a mistake, and repeats no text", function()
    assert_refuses(key_files.parse_named, {
      ["keys:\n- name: a\n  key: SECRET\n  lables: {}"] = "f:4: a field that is not name, key or",
      ["keys:\n- SECRET: a"] = "f:2: a field that is not",
      ["keys:\n- SECRET"] = "f:2: each item needs a name and a key",
      ["keys:\n- key: SECRET"] = "f:2: this item has no name",
      ["keys:\n- name: SECRET\n  key: ''"] = "f:2: this item has no key",
      ["- name: a\n  key: SECRETé"] = "f:2: key: expected one line of printable ASCII",
      ["- name: a\n  key: k\n  labels: SECRET"] = "f:3: labels: expected",
      ["- name: a\n  key: *SECRET"] = "f:2: this alias",
      ["SECRET: a"] = 'f:1: expected only "keys:"',
      ["SECRET: a\nSECRET: b"] = "f:2: this field is already on line 1",
      ["keys: {SECRET: a}"] = "a list of names and keys",
      ["keys:"] = "a list of names and keys",
      ["SECRET"] = "f:1: expected",
    })
  end)

  it("with one on each line takes no part of another format for a key", function()
    assert_refuses(key_files.parse_lines, {
      ["keys:\n- name: a"] = "f:1: expected one bare key",
      ['# ours\n"SECRET"'] = "f:2: expected one bare key",
      ["k\nSECRET alice"] = "f:2: expected one bare key",
      ["# none\n\n"] = "f: the file has no key",
    })
  end)
end)
