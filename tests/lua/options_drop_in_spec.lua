local options = require("perigee.options")

-- FILE in the line stands for a file with this content, and does so in the message too.
local function load(line, content, env)
  local path, args = os.tmpname(), {}
  local file = assert(io.open(path, "wb"))
  file:write(content or "")
  file:close()
  for word in line:gmatch("%S+") do
    args[#args + 1] = word == "FILE" and path or word
  end
  local settings, message = options.load(args, env or {})
  os.remove(path)
  return settings, message and (message:gsub(path:gsub("%p", "%%%0"), "FILE"))
end

local function refuses(cause, ...)
  local settings, message = load(...)
  assert.is_nil(settings)
  assert.matches(cause, message, 1, true)
  return message
end

local A = "--static-backends http://a "
local TWICE = "--static-backends http://a,http://a --static-models x,y "
local DYNAMIC = "--dynamic-config-yaml FILE"

describe("production-stack's options", function()
  it("are refused if they would be misread or dropped", function()
    for line, cause in pairs({
      [A .. "--callbacks a.b"] = "--callbacks: Python callbacks cannot run here",
      [A .. "--request-rewriter mine"] = "noop",
      [A .. "--static-aliases a:b:c"] = "write ALIAS=MODEL",
      [A .. "--static-aliases a"] = "expected ALIAS:MODEL",
      [A .. "--static-aliases a:x,a:y"] = "stands for two models",
      [A .. "--static-model-types chatt"] = "--static-model-types: model_type: ",
      [A .. "--static-backend-health-checks"] = "http://a has no type",
      [A .. "--root-path /a?b"] = "--root-path: expected a path",
      [A .. "--max-attempts 3 --max-instance-failover-reroute-attempts 0"] = "disagree",
      [A .. "--dynamic-config-json a --dynamic-config-yaml b"] = "not both",
      ["--service-discovery external-only"] = "needs --external-providers-config",
      [TWICE .. "--static-model-labels p,d --prefill-model-labels p"] = "two roles",
      [TWICE .. "--static-models x,x --static-model-labels p,d"] = "another label",
    }) do
      refuses(cause, line)
    end
  end)

  it("take static_models as a mapping, in the file's order", function()
    local settings = assert(load(
      DYNAMIC,
      [[
static_models:
  z: {static_backends: [http://b, http://a], static_model_type: embeddings}
  7: {static_backends: "http://a, http://c"}
static_aliases: {"x:1": "7"}
]]
    ))
    assert.same({ "http://b", "http://a", "http://a", "http://c" }, settings.static_backends)
    assert.same({ "z", "7" }, settings.backends[2].models)
    assert.same({ ["x:1"] = "7" }, settings.static_aliases)
    local type_of = require("perigee.profiles.model_types").of
    assert.equal("embeddings", type_of(settings.backends[2], "z"))
    assert.is_nil(type_of(settings.backends[2], "7"))
  end)

  it("name the line and key of a fault in that mapping", function()
    local head = "static_models:\n  m:\n    static_backends:\n      - http://a\n"
    refuses("FILE:5: static_backends: bad URL", DYNAMIC, head .. "      - ftp://b")
    refuses("FILE:5: static_model_types: ", DYNAMIC, head .. "    static_model_type: x")
    refuses("FILE:5: static_model_types: ", DYNAMIC, head .. "    static_model_type: [x]")
    refuses('FILE:5: static_models: "m": unknown key', DYNAMIC, head .. "    typ: chat")
    refuses("FILE:5: static_backends: static_models is a", DYNAMIC, head .. "static_backends: x")
  end)

  it("let a dynamic file's backends replace the flags' lists", function()
    local settings = assert(load(TWICE .. DYNAMIC, "backends: [http://b]"))
    assert.same({ 1, "http://b" }, { #settings.backends, settings.backends[1].url })
  end)

  it("name the line and key of a fault in a provider, but no key", function()
    local flag, env = "--external-providers-config FILE", { OPENAI_API_KEY = "k" }
    local head = "external_providers:\n- name: p\n  type: openai\n  api_base: http://a\n"
    local whole = head .. "  models: [{id: m}]\n"
    assert.equal("k", assert(load(flag, whole, env)).backends[1].key)
    refuses("FILE:2: api_key_env_var: OPENAI_API_KEY is not set", flag, whole)
    refuses("FILE:2: models: expected a list", flag, head, env)
    refuses("FILE:5: id is required", flag, head .. "  models: [{type: chat}]", env)
    refuses("FILE:6: custom_headers: ", flag, whole .. "  custom_headers: {a: b}", env)
    refuses('FILE:3: "type": ', flag, (whole:gsub("openai", "other")), env)
    refuses("FILE:1: external_providers: expected a list", flag, "providers: 1", env)
    local message = refuses("FILE:6: ", flag, whole .. "  api_key_env_var: sk-hunter2", env)
    assert.not_matches("hunter2", message)
  end)
end)
