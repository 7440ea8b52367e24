local buffer = require("string.buffer")
local definitions = require("perigee.options.definitions")
local options = require("perigee.options")
local reference = require("perigee.options.reference")
local text = require("perigee.util.text")

local function words(line)
  local args = { "--static-backends=http://a" }
  for word in line:gmatch("%S+") do
    args[#args + 1] = word
  end
  return args
end

local function load(line, env)
  return (assert(options.load(words(line), env or {})))
end

local function refuses(status, cause, line, env)
  local settings, message, actual = options.load(words(line), env or {})
  assert.is_nil(settings)
  assert.matches(cause, message, 1, true)
  assert.equal(status, actual)
  return message
end

-- stylua: ignore
local BASELINE = {
  "host", "port", "service-discovery", "static-backends", "static-models", "k8s-port",
  "k8s-namespace", "k8s-label-selector", "routing-logic", "session-key", "enable-batch-api",
  "file-storage-class", "batch-processor", "file-storage-path", "engine-stats-interval",
  "request-stats-window", "log-stats", "log-stats-interval", "log-level", "feature-gates",
  "semantic-cache-model", "semantic-cache-dir", "semantic-cache-threshold", "version", "help",
}

describe("the router's options", function()
  it("have defaults in bytes and seconds, shared with no other call", function()
    local settings = options.defaults()
    for key, value in pairs({
      host = "0.0.0.0",
      port = 8001,
      admin_host = "127.0.0.1",
      max_body_size = 64 * 2 ^ 20,
      engine_stats_interval = 1,
      first_token_timeout = 0,
      debug_headers = false,
      backends = {},
      warnings = {},
      set = {},
    }) do
      assert.same(value, settings[key], key)
    end
    assert.is_nil(settings.routing_logic)
    assert.is_nil(settings.admin_port)
    assert.is_true(settings.workers >= 1 and settings.workers <= 8)
    settings.set.x = {}
    assert.same({}, options.defaults().set)
  end)

  it("can be sent to another thread", function()
    local settings = load("--set a.b=c --static-models m")
    assert.same(settings, buffer.decode(buffer.encode(settings)))
  end)

  it("take production-stack's command line", function()
    local settings = load([[--host 0.0.0.0 --port 8000 --service-discovery static --static-models m
      --k8s-namespace prod --k8s-label-selector= --routing-logic session --session-key x-user-id
      --request-stats-window 30 --file-storage-class local_file --batch-processor local
      --semantic-cache-threshold 7 --log-stats-interval 0 --feature-gates= --log-level trace]])
    assert.same(
      { "session", "x-user-id", 30 },
      { settings.routing_logic, settings.session_key, settings.request_stats_window }
    )
    assert.same({}, settings.warnings)
  end)

  it("keep every prefix that was unique among production-stack's flags", function()
    for _, name in ipairs(BASELINE) do
      local whole = { options.load(words("--" .. name), {}) }
      assert.is_nil((whole[2] or ""):find("unknown flag"), name)
      for length = 1, #name - 1 do
        local prefix, owners = name:sub(1, length), 0
        for _, other in ipairs(BASELINE) do
          owners = owners + (other:sub(1, length) == prefix and 1 or 0)
        end
        if owners == 1 then
          assert.same(whole, { options.load(words("--" .. prefix), {}) }, prefix)
        end
      end
    end
  end)

  it("take switches and gates without a warning", function()
    assert.is_true(load("--feature-gates SemanticCache=YES").feature_gates.SemanticCache)
    assert.is_false(load("", { PERIGEE_ENABLE_BATCH_API = "no" }).enable_batch_api)
    assert.same({}, load("--log-stats --engine-stats-interval 0.5").warnings)
  end)

  it("let the gates' flag override their variable, and only warn of bad gates", function()
    local settings = load(
      "--feature-gates SemanticCache=No,SemanticCash=1,SemanticCache",
      { VLLM_FEATURE_GATES = "SemanticCache=true" }
    )
    assert.same({ SemanticCache = false }, settings.feature_gates)
    assert.equal(2, #settings.warnings)
    assert.matches('"SemanticCash" (did you mean "SemanticCache"?)', settings.warnings[1], 1, true)
  end)

  it("check ranges", function()
    refuses(1, "--workers: must be from 1 to 64, not 65", "--workers 65")
    refuses(1, "--max-body-size: must be from 1 to 2GiB", "--max-body-size 2049MiB")
    refuses(1, "--engine-stats-interval: must be above 0", "--engine-stats-interval 0")
    refuses(1, "--log-stats-interval: must be above 0", "--log-stats --log-stats-interval 0")
    refuses(1, "above 0 with --log-stats-aggregate", "--log-stats-aggregate --log-stats-interval 0")
    refuses(1, "--admin-port: must differ from --port", "--admin-port 8001")
    refuses(2, "without a port", "--host 0.0.0.0:8000")
    assert.equal(2 ^ 31, load("--max-body-size 2GiB").max_body_size)
    assert.equal(0, load("--port 0 --admin-port 0").admin_port)
  end)

  it("want a key for an admin API beyond loopback", function()
    refuses(1, "--admin-key is required", "--admin-host 0.0.0.0")
    refuses(1, "--admin-key is required", "--admin-host 0.0.0.0 --admin-key=")
    assert.equal("::1", load("--admin-host [::1]").admin_host)
    assert.equal("k", load("--admin-host 0.0.0.0", { PERIGEE_ADMIN_KEY = "k\n" }).admin_key)
  end)

  it("never show a secret", function()
    for line, cause in pairs({
      ["--admin-key hunter2é"] = "printable ASCII",
      ["--admin-kye=hunter2"] = "--admin-key",
      ["--admin-kye hunter2"] = "--admin-key",
      ["--admin-key -hunter2"] = "--admin-key=VALUE",
      ["--admin-key my hunter2"] = "quote one that has spaces",
      ["--set token=hunter2"] = 'expected SCRIPT.OPTION=VALUE, not "token=..."',
    }) do
      assert.is_nil(refuses(2, cause, line):find("hunter2"))
    end
    assert.is_nil(refuses(1, "credentials", "--static-backends http://u:hunter2@a"):find("hunter2"))
  end)

  it("collect policies and script options, name by name", function()
    local settings =
      load("--model-policy org/m:8b=a --model-policy n=b --set s.x=1,t.y=2 --set my.s.y=", {
        PERIGEE_MODEL_POLICY = "n=c, o = d",
        PERIGEE_SET = "s.x=0,s.zones=a,b, u.z=007",
      })
    assert.same({ ["org/m:8b"] = "a", n = "b", o = "d" }, settings.model_policy)
    assert.same(
      { s = { x = "1,t.y=2", zones = "a,b" }, ["my.s"] = { y = "" }, u = { z = "007" } },
      settings.set
    )
    refuses(2, 'expected MODEL=NAME, not "m"', "--model-policy m")
  end)

  it("come from variables, unless a flag is given", function()
    local env = { PERIGEE_PORT = "1", PERIGEE_DEBUG_HEADERS = "True", PERIGEE_WORKERS = "" }
    assert.same({ 1, true }, { load("", env).port, load("", env).debug_headers })
    assert.equal(2, load("--port 2", env).port)
    refuses(1, 'PERIGEE_PORT: expected a whole number, not "x"', "", { PERIGEE_PORT = "x" })
    refuses(1, "PERIGEE_WORKERS: must be from", "", { PERIGEE_WORKERS = "0" })
  end)

  it("ignore Kubernetes' service links", function()
    local settings = load("", {
      PERIGEE_PORT = "tcp://10.0.0.1:80",
      PERIGEE_ADMIN_PORT = "tcp://10.0.0.2:81",
      PERIGEE_ROUTER_PORT = "udp://10.0.0.3:82",
      PERIGEE_PORT_80_TCP_PORT = "80",
      PERIGEE_SERVICE_HOST = "10.0.0.1",
      PERIGEE_SERVICE_PORT_HTTP = "80",
    })
    assert.same(load(""), settings)
  end)

  it("point out a misspelt variable, also when start-up fails for want of it", function()
    local env = { PERIGEE_STATIC_BACKEND = "http://a" }
    local hint = '(did you mean "PERIGEE_STATIC_BACKENDS"?)'
    assert.matches(hint, load("", env).warnings[1], 1, true)
    refuses(1, hint, "--static-backends=", env)
  end)

  it("are all in --help, which fits 100 columns", function()
    local message = refuses(0, "usage: perigee", "--help")
    for _, option in ipairs(definitions) do
      assert.matches("\n  --" .. option.name, message, 1, true)
    end
    assert.is_nil(message:find(("[^\n]"):rep(101)))
  end)

  it("match the files that are made from them", function()
    local root = debug.getinfo(1, "S").source:match("^@(.-)tests/lua/")
    for path, content in pairs(reference.files()) do
      local advice = " is stale; run build/perigee lua lua/perigee/options/generate.lua"
      assert(text.read_file(root .. path, 2 ^ 20) == content, path .. advice)
    end
  end)
end)
