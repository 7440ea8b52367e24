local backends = require("perigee.options.backends")
local cjson = require("cjson")
local options = require("perigee.options")
local reference = require("perigee.options.reference")
local system = require("perigee.core.system")

local folder, config, saved

local function save(name, content)
  local file = assert(io.open(folder .. name, "wb"))
  file:write(content)
  file:close()
  saved[#saved + 1] = folder .. name
end

local function try(content, args, env)
  save("c.yaml", content)
  return options.load({ "--config", config, unpack(args or {}) }, env or {})
end

local function load(content, args, env)
  return (assert(try(content, args, env)))
end

local function refuses(cause, content, args)
  local settings, message, status = try(content, args)
  assert.is_nil(settings)
  assert.matches(cause, message, 1, true)
  assert.equal(1, status)
end

local function urls_and_models(settings)
  local list = {}
  for i, backend in ipairs(settings.backends) do
    list[i] = { backend.url, unpack(backend.models or {}) }
  end
  return list
end

before_each(function()
  local path = os.tmpname()
  os.remove(path)
  assert(system.make_directory(path))
  folder, config, saved = path .. "/", path .. "/c.yaml", {}
end)

after_each(function()
  for _, path in ipairs(saved) do
    os.remove(path)
  end
  os.remove(folder)
end)

describe("the configuration file", function()
  local ONE = "backends: [http://a]\n"

  it("works as the flags page shows it", function()
    save("provider.key", "sk-1\n")
    local settings = load(reference.files()["docs/flags.md"]:match("```yaml\n(.-)```"))
    assert.equal(16 * 2 ^ 20, settings.max_body_size)
    assert.same({ warm_first = { reuse = "5" } }, settings.set)
    assert.same(
      { 2, { gpu = "h100" } },
      { settings.backends[2].weight, settings.backends[2].labels }
    )
    assert.same({
      url = "https://api.example.com/openai",
      tls = true,
      host = "api.example.com",
      port = 443,
      authority = "api.example.com",
      prefix = "/openai",
      models = { "llama-3.1-8b" },
      labels = {},
      weight = 1,
      role = "both",
      engine_kind = "auto",
      key = "sk-1",
      upstream_model = "meta-llama/Llama-3.1-8B-Instruct",
      fallback_only = true,
    }, settings.backends[3])
  end)

  it("yields to variables and flags", function()
    local settings = load(
      ONE .. "port: 1\nmax-queue: 1\nworkers: 1\nsession_key: k\nset: {s: {a: 1, b: 1}, t.c: 1.10}",
      { "--port=3", "--set=s.b=3", "--session-key=" },
      { PERIGEE_PORT = "2", PERIGEE_MAX_QUEUE = "2" }
    )
    assert.same({ 3, 2, 1 }, { settings.port, settings.max_queue, settings.workers })
    assert.same({ s = { a = "1", b = "3" }, t = { c = "1.10" } }, settings.set)
    assert.is_nil(settings.session_key)
  end)

  it("may be JSON, named by a variable, with lists as text", function()
    save("c.json", '{"static_backends": "http://a, http://b", "static_models": ["m", 1.10]}')
    local settings = assert(options.load({}, { PERIGEE_CONFIG = folder .. "c.json" }))
    assert.same({ { "http://a", "m" }, { "http://b", "1.10" } }, urls_and_models(settings))
  end)

  it("starts relative paths at its folder", function()
    local settings = load(ONE .. "script_dir: s\nbackend_ca_file: /ca.pem")
    assert.same({ folder .. "s", "/ca.pem" }, { settings.script_dir, settings.backend_ca_file })
    assert.equal("s", load(ONE, { "--script-dir=s" }).script_dir)
  end)

  it("keeps names as they are written", function()
    local settings =
      load("backends:\n- {url: http://a, model: 1.10, labels: {a: 007, b: no, 1.0: True}}")
    assert.same({ "1.10" }, settings.backends[1].models)
    assert.same({ a = "007", b = "no", ["1.0"] = "True" }, settings.backends[1].labels)
  end)

  it("is named in errors, with the line and the key", function()
    refuses(config .. ':2: unknown key "prot" (did you mean "port"?)', ONE .. "prot: 1")
    refuses(':2: port: expected a whole number, not "x"', ONE .. "port: x")
    refuses(":2: port: expected a single value, not a list", ONE .. "port: [1]")
    refuses(":2: workers: must be from 1 to 64, not 0", ONE .. "workers: 0")
    refuses(":3: max_queue: the same key as max-queue", ONE .. "max-queue: 1\nmax_queue: 2")
    refuses(":2: config: one configuration file cannot", ONE .. "config: other.yaml")
    refuses(':4: set: "z" must have a single value', ONE .. "set:\n  s:\n    z: [a]")
    refuses(':1: expected "key: value" lines, not a list', "- http://a")
    refuses(":2: a tab cannot indent", "set:\n\ta.b: 1")
    refuses("No such file", ONE, { "--config", folder .. "absent" })
  end)
end)

describe("static backends", function()
  it("are merged to one for each URL, in the order given", function()
    local settings = load("", {
      "--static-backends= http://b:80/ , http://a,http://B,http://b,",
      "--static-models=x, y,z,x,",
    })
    assert.same({ { "http://b:80", "x", "z" }, { "http://a", "y" } }, urls_and_models(settings))
  end)

  it("from flags replace the file's, whose key files are then not read", function()
    local settings =
      load("backends: [{url: http://a, key_file: absent}]", { "--static-backends=http://b" })
    assert.same({ { "http://b" } }, urls_and_models(settings))
    assert.is_nil(settings.backends[1].models)
  end)

  it("take the engine kind from the flag, unless they have their own", function()
    local list = load(
      "backends: [http://a, {url: http://b, engine-kind: vllm}]",
      { "--engine-kind=sglang" }
    ).backends
    assert.same({ "sglang", "vllm" }, { list[1].engine_kind, list[2].engine_kind })
  end)

  it("get a warning for a URL that ends in /v1", function()
    local warnings = load("backends: http://a/v1/, http://b/v1/x").warnings
    assert.equal(1, #warnings)
    assert.matches("did you mean http://a?", warnings[1], 1, true)
  end)

  it("read a key however it was saved", function()
    for _, content in ipairs({
      "sk-1",
      "\239\187\191 sk-1\r\n\r\n",
      "\255\254s\0k\0-\0001\0\r\0\n\0",
    }) do
      save("k", content)
      assert.equal("sk-1", load("backends: [{url: http://a, key_file: k}]").backends[1].key)
    end
  end)

  it("refuse a key that cannot be a header, and do not show it", function()
    for content, cause in pairs({
      ["\n"] = "is empty",
      ["sk-1\nX: y"] = "single line",
      ["sk-1\u{200B}"] = "ASCII",
    }) do
      save("k", content)
      local _, message = try("backends:\n- url: http://a\n  key_file: k")
      assert.matches(":3: backends: key_file: .*" .. cause, message)
      assert.is_nil(message:find("sk-1", 1, true))
    end
  end)

  it("are refused with the place and the cause", function()
    local A = "backends:\n- url: http://a\n"
    refuses(
      "no backends in " .. config .. ". Give the engines' URLs:\n  perigee --static-backends",
      ""
    )
    refuses(
      "--static-backends has 2, but --static-models has 1",
      "",
      { "--static-backends=http://a,http://b", "--static-models=m" }
    )
    refuses('--static-backends: bad URL "a:1": it must begin with', "", { "--static-backends=a:1" })
    refuses("--static-models: goes with --static-backends", A, { "--static-models=m" })
    refuses(
      ":3: static_backends: the file has a backends list too",
      A .. "static_backends: http://b"
    )
    refuses(":1: backends: expected a list", "backends:\n  url: http://a")
    refuses(':3: backends: bad URL "b"', A .. "- b")
    refuses(":3: backends: this backend has no url", A .. "- weight: 2")
    refuses(':3: backends: unknown key "wieght" (did you mean "weight"?)', A .. "  wieght: 2")
    refuses(":3: backends: weight: must be above 0, not 0", A .. "  weight: 0")
    refuses(":3: backends: capacity: expected a whole number", A .. "  capacity: 1.5")
    refuses('(did you mean "prefill"?)', A .. "  role: prefil")
    refuses(":3: backends: give model or models, not both", A .. "  model: m\n  models: [n]")
    refuses(':4: backends: labels: "z" must have a single value', A .. "  labels:\n    z: [1]")
    refuses(
      ":3: backends: http://a is listed both with and without",
      A .. "- {url: http://a, model: m}"
    )
    refuses("a different value for weight", A .. "- {url: http://a/, weight: 2}")
    refuses("a different value for labels", A .. "- {url: http://a, labels: {z: 1}}")
  end)
end)

describe("backends.build", function()
  it("takes decoded JSON", function()
    local entry =
      backends.build(cjson.decode('{"url":"http://a","weight":0.5,"labels":{"n":1},"models":[]}'))
    assert.same({ 0.5, { n = "1" }, "auto" }, { entry.weight, entry.labels, entry.engine_kind })
    assert.is_nil(entry.models)
    assert.matches("not null", (select(2, backends.build({ url = "http://a", role = cjson.null }))))
  end)

  it("reads no file unless it is given a directory", function()
    save("k", "sk-1")
    local fields = { url = "http://a", key_file = folder .. "k" }
    assert.matches("only the configuration file", (select(2, backends.build(fields))))
    assert.equal("sk-1", backends.build(fields, { directory = "" }).key)
  end)
end)
