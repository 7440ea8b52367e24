-- Requests whose bodies are not JSON: multipart forms, Triton's binary tensors, and none at all.
local e2e = require("support")

local FORM_TYPE = { ["content-type"] = 'multipart/form-data; charset=utf-8; boundary="b 1"' }
-- With what looks like a boundary and a model in it.
local AUDIO =
  'RIFF\0\255\r\n--b 2\r\nContent-Disposition: form-data; name="model"\r\n\r\nx\r\n--b\r'
local FILE = { 'name="file"; filename="a;b=\\"c.wav"', AUDIO }

local function form(...)
  local parts = {}
  for i, part in ipairs({ ... }) do
    parts[i] = ("--b 1\r\nContent-Disposition: form-data; %s\r\n\r\n"):format(part[1])
      .. part[2]
      .. "\r\n"
  end
  return table.concat(parts) .. "--b 1--\r\n"
end

local function model(name)
  return { "name=model", name }
end

local function answering(call)
  call:reply(200, '{"text":"Hello","usage":{"input_tokens":3,"output_tokens":2}}')
end

describe("a form", function()
  local one, two, router
  setup(function()
    one = e2e.mock({ models = { "one" }, handler = answering })
    two = e2e.mock({ models = { "two" }, handler = answering })
    router = e2e.router({ backends = { one, two } })
  end)

  local paths = { "/v1/audio/transcriptions", "/v1/audio/translations", "/v1/images/edits" }
  for _, path in ipairs(paths) do
    it("goes to the backend of its model, byte for byte, on " .. path, function()
      local body = "preamble\r\n" .. form(FILE, model("two"))
      assert.equal("Hello", router:post(path, body, FORM_TYPE).json.text)
      local call = two:next_call()
      assert.same(
        { path, body, FORM_TYPE["content-type"] },
        { call.path, call.body, call.headers["content-type"] }
      )
    end)
  end

  it("that is bad gets 400 with the cause", function()
    local good = form(FILE, model("one"))
    for _, case in ipairs({
      { good, "not multipart/form%-data", { ["content-type"] = "application/json" } },
      { good, "no valid boundary", { ["content-type"] = "multipart/form-data" } },
      { "", "boundary is nowhere" },
      { good:sub(1, -12), "ends before its closing boundary" },
      { good:gsub("\r\n", "\n"), "not followed by CR LF" },
      { form({ 'filename="a"', "" }), "no Content%-Disposition with a name" },
      { form(model("one"), model("two")), "more than once" },
      { form({ 'name="model"; filename="a"', "one" }), "must be a string" },
      { form(FILE), "missing 'model'" },
      { form(model("three")), "Model three not found" },
    }) do
      local answer = router:post("/v1/audio/transcriptions", case[1], case[3] or FORM_TYPE)
      assert.equal(400, answer.status)
      assert.matches(case[2], answer.body)
    end
    assert.equal(0, #one.calls)
  end)

  it("cannot bring a hand-off to a split fleet", function()
    local args = { "--disaggregation", "nixl", "--static-roles", "both" }
    local engine = e2e.mock({ handler = answering })
    local split = e2e.router({ backends = { engine }, args = args })
    local extras = { "name=vllm_xargs", '{"kv_transfer_params":"x"}' }
    local refusal = split:post("/v1/audio/translations", form(FILE, extras), FORM_TYPE)
    assert.matches("no vllm_xargs in a form", refusal.json.error.message)
    assert.equal(200, split:post("/v1/audio/translations", form(FILE), FORM_TYPE).status)
    assert.equal(1, #engine.calls)
  end)

  it("is not needed for the voices, whose model is in the query", function()
    assert.equal(200, router:get("/v1/audio/voices?model=two").status)
    local call = two.calls[#two.calls]
    assert.same({ "GET", "/v1/audio/voices?model=two" }, { call.method, call.target })
    assert.equal(400, router:get("/v1/audio/voices").status)
  end)
end)

describe("a body that is not JSON", function()
  local SCRIPT = [[
    return {
      on_request = function(req)
        local seen = ("%s %s %s"):format(req:get("model"), req:get("language"), req:text())
        req:set_header("x-seen", seen)
        if req.model == "old" then
          req.model = "m"
        elseif req:get("language") == "edit" then
          req:set("language", "en")
        end
      end,
    }
  ]]
  local engines, router
  before_each(function()
    engines = e2e.mocks(2, { handler = answering })
    engines[1].handler = function(call)
      call:reply(503, "{}")
    end
    local files = e2e.directory({
      ["scripts/seer.lua"] = SCRIPT,
      ["scripts/first.lua"] = "return { route = function(_, backends) return backends[1] end }",
      ["fleet.yaml"] = ("backends: [{url: '%s', upstream_model: org/a}, '%s']"):format(
        engines[1].url,
        engines[2].url
      ),
    })
    router = e2e.router({
      policy = "first",
      args = { "--config", files:file("fleet.yaml"), "--script-dir", files:file("scripts") },
    })
  end)

  it("is read by scripts, and has its model changed for each backend", function()
    local fields = { { 'name="language"', "de" }, { 'name="prompt"', "Grüße" } }
    local answer =
      router:post("/v1/audio/transcriptions", form(model("old"), FILE, unpack(fields)), FORM_TYPE)
    assert.equal(200, answer.status)
    assert.equal(form(model("org/a"), FILE, unpack(fields)), engines[1].calls[1].body)
    assert.equal(form(model("m"), FILE, unpack(fields)), engines[2].calls[1].body)
    assert.equal("old de Grüße", engines[2].calls[1].headers["x-seen"])
  end)

  it("gets the only model if it names none", function()
    router:post("/v1/images/edits", "preamble --b 1\r\n" .. form(FILE), FORM_TYPE)
    assert.equal(form({ 'name="model"', "m" }, FILE), engines[2].calls[1].body)
  end)

  it("cannot be edited otherwise", function()
    local body = form(model("m"), { "name=language", "edit" })
    assert.equal(500, router:post("/v1/audio/transcriptions", body, FORM_TYPE).status)
    router:wait_for_log("only its model can be changed")
  end)

  it("may be Triton's tensors, whose model is changed in the path", function()
    local head = '{"inputs":[{"name":"a","datatype":"BYTES","parameters":{"binary_data_size":3}}]}'
    local function infer(length)
      return router:post(
        "/v2/models/old/infer",
        head .. "\0\255x",
        { ["inference-header-content-length"] = length }
      )
    end
    assert.equal(200, infer(#head).status)
    assert.equal("/v2/models/org%2Fa/infer", engines[1].calls[1].target)
    assert.same(
      { "/v2/models/m/infer", head .. "\0\255x" },
      { engines[2].calls[1].target, engines[2].calls[1].body }
    )
    for _, length in ipairs({ #head - 1, 9999, "-1", "x" }) do
      assert.matches("Inference%-Header%-Content%-Length", infer(length).json.error)
    end
  end)
end)
