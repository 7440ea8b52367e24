local e2e = require("support")
local engines = require("support.engines")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local function words(line)
  local args = {}
  for word in line:gmatch("%S+") do
    args[#args + 1] = word
  end
  return args
end

describe("production-stack's flags", function()
  it("start the router with all that the Helm chart passes, and its extraArgs", function()
    local engine = e2e.mock()
    local router = e2e.router({
      env = { VLLM_API_KEY = "fleet-key", HF_TOKEN = "hf", LMCACHE_LOG_LEVEL = "DEBUG" },
      args = words(([[
        --service-discovery static --static-backends %s --static-models m
        --k8s-namespace default --k8s-label-selector environment=test,release=test
        --k8s-service-discovery-type pod-ip --k8s-port 8000 --k8s-watcher-timeout-seconds 0
        --routing-logic session --session-key x-user-id --prefix-min-match-length 0
        --engine-stats-interval 15 --request-stats-window 60 --root-path /llm
        --lmcache-controller-port 9000 --lmcache-controller-reply-port 9001
        --lmcache-controller-heartbeat-port 9002
        --otel-endpoint 127.0.0.1:%d --otel-service-name vllm-router --otel-secure

        --static-aliases gpt-4:m --static-model-types chat --static-model-labels default
        --static-backend-health-checks --static-backend-health-check-interval 60
        --static-backend-health-check-timeout-seconds 10 --backend-health-check-timeout-seconds 10
        --kv-aware-threshold 2000 --lmcache-health-check-interval 5 --lmcache-worker-timeout 30
        --max-instance-failover-reroute-attempts 2 --request-rewriter noop --log-format text
        --sentry-dsn https://hunter2@sentry.invalid/1 --sentry-traces-sample-rate 0.1
        --sentry-profile-session-sample-rate 1.0 --log-stats --log-stats-interval 10
      ]]):format(engine.url, e2e.mock({ listening = false }).port)),
    })
    assert.same({ status = "healthy" }, router:get("/health").json)
    assert.equal("Hello from mock", router:chat({ model = "gpt-4" }):text())
    router:wait_for_log("--sentry-dsn has no effect: nothing is sent to Sentry; use")
    router:wait_for_log("--lmcache-controller-port has no effect")
    assert.same({}, router:log_lines("hunter2"))
  end)

  it("give a model aliases, which are rewritten in the body and nowhere listed", function()
    local engine = e2e.mock({ models = { "m", "qwen:7b" } })
    local args = { "--static-aliases", "gpt-4:m, small:1=qwen:7b, loop:gpt-4" }
    local router = e2e.router({ backends = { engine }, args = args })
    router:post("/v1/completions", '{"prompt": "gpt-4", "model": "gpt-4", "n": 1.0}')
    assert.equal('{"prompt": "gpt-4", "model": "m", "n": 1.0}', engine:next_call().body)
    assert.equal("Hello from mock", router:chat({ model = "small:1", stream = true }):text())
    assert.equal("qwen:7b", engine:next_call().json.model)
    assert.equal(400, router:chat({ model = "loop" }).status)
    assert.equal(2, #router:get("/v1/models").json.data)
    local page = samples.scrape(router)
    assert.equal(1, page:sum("vllm:num_incoming_requests_total", { model = "m" }))
  end)

  it("rewrite an alias in a form too", function()
    local engine = e2e.mock()
    local router =
      e2e.router({ backends = { engine }, args = { "--static-aliases", "whisper-1:m" } })
    local form = '--x\r\nContent-Disposition: form-data; name="model"\r\n\r\n%s\r\n--x--\r\n'
    local headers = { ["Content-Type"] = "multipart/form-data; boundary=x" }
    router:post("/v1/audio/transcriptions", form:format("whisper-1"), headers)
    assert.equal(form:format("m"), engine:next_call().body)
  end)

  it("give each model of a repeated URL its own label", function()
    local url = e2e.mock().url
    local router = e2e.router({
      scripts = e2e.directory({
        ["label.lua"] = [[return { route = function(_, backends)
          return nil, backends[1].labels.model, 418
        end }]],
      }),
      policy = "label",
      backends = { url, url },
      args = words("--static-models one,two --static-model-labels first,second"),
    })
    assert.equal("first", router:chat({ model = "one" }).json.error.message)
    assert.equal("second", router:chat({ model = "two" }).json.error.message)
  end)

  it("serve the routes with and without --root-path", function()
    local engine = e2e.mock()
    local router = e2e.router({ backends = { engine }, args = { "--root-path", "/a%.b/v1/" } })
    assert.equal(200, router:get("/health").status)
    assert.equal(200, router:get("/a%.b/v1/health").status)
    assert.equal(200, router:get("/a%.b/v1/v1/models/m").status)
    assert.equal(404, router:get("/a%.b/v1health").status)
    router:post("/a%.b/v1/v1/completions?x=1", { model = "m" })
    assert.equal("/v1/completions?x=1", engine:next_call().target)
  end)

  it("ask for the same keys under --root-path", function()
    local args = words("--root-path llm --api-key a-long-enough-key")
    local router = e2e.router({ backends = { e2e.mock() }, args = args })
    assert.equal(200, router:get("/llm/health").status)
    assert.equal(401, router:get("/llm/engines").status)
    assert.equal(401, router:post("/llm/sleep?id=x", "").status)
    assert.equal(200, router:get("/llm/engines", { ["x-api-key"] = "a-long-enough-key" }).status)
  end)

  it("limit failover to --max-instance-failover-reroute-attempts", function()
    local mocks = e2e.mocks(4, {
      handler = function(call)
        call:reply(503)
      end,
    })
    local args = words("--max-instance-failover-reroute-attempts 1")
    assert.equal(503, e2e.router({ backends = mocks, args = args }):chat().status)
    assert.equal(2, #mocks[1].calls + #mocks[2].calls + #mocks[3].calls + #mocks[4].calls)
  end)

  it("make backends of external providers, with their keys and aliases", function()
    local provider = e2e.mock()
    local directory = e2e.directory({
      ["providers.yaml"] = ([[
external_providers:
  - name: hosted
    type: openai
    api_base: %s/
    api_key_env_var: HOSTED_KEY
    timeout: 30
    models:
      - {id: gpt-4o, type: chat, aliases: [best]}
]]):format(provider.url),
    })
    local router = e2e.router({
      env = { HOSTED_KEY = "hosted-key", VLLM_API_KEY = "fleet-key" },
      args = words(
        "--service-discovery external-only --external-providers-config "
          .. directory:file("providers.yaml")
      ),
    })
    assert.equal(200, router:chat({ model = "best" }, { authorization = "Bearer mine" }).status)
    local call = provider:next_call()
    assert.same({ "gpt-4o", "Bearer hosted-key" }, { call.json.model, call.headers.authorization })
    router:wait_for_log("providers.yaml:6: timeout has no effect: use --request-timeout")
  end)
end)

describe("--static-backend-health-checks", function()
  it("asks each type of model on its own route", function()
    local engine = e2e.mock()
    local types = "chat,vision,completion,embeddings,rerank,score,messages,transcription"
    e2e.router({
      backends = { (engine.url .. ","):rep(8) },
      args = {
        "--static-models",
        types,
        "--static-model-types",
        types,
        "--static-backend-health-checks",
      },
    })
    local paths, form = {}, nil
    for _ = 1, 8 do
      local call = engine:next_call()
      form = not call.json and call.body or form
      paths[call.json and call.json.model or form:match('"model"\r\n\r\n(%w+)')] = call.path
    end
    assert.same({
      chat = "/v1/chat/completions",
      vision = "/v1/chat/completions",
      completion = "/v1/completions",
      embeddings = "/v1/embeddings",
      rerank = "/v1/rerank",
      score = "/v1/score",
      messages = "/v1/messages",
      transcription = "/v1/audio/transcriptions",
    }, paths)
    traffic.assert_contains(form, "RIFF\164\12\0\0WAVEfmt ")
  end)

  for failure, answer in pairs({
    ["answered 500"] = function(call)
      call:reply(500, {})
    end,
    ["did not answer with JSON"] = function(call)
      call:reply(200, "<html>")
    end,
  }) do
    it("hides only the model that " .. failure .. ", until it passes", function()
      local a, b = unpack(e2e.mocks(2))
      local is_broken = true
      function a.handler(call)
        return (is_broken and call.json.model == "m" and answer or call.answer)(call)
      end
      local router = e2e.router({
        backends = { a, a, b },
        admin = true,
        policy = "roundrobin",
        args = words([[--static-models m,other,m --static-model-types chat,completion,chat
          --static-backend-health-checks --static-backend-health-check-interval 30ms]]),
      })
      router:wait_for_log(
        "model m failed its check, and gets no requests: /v1/chat/completions " .. failure
      )
      e2e.eventually(function()
        assert.equal("bbbbbb", scripted.sequence(router, 6))
      end)
      assert.equal("a", scripted.served_by(router, { model = "other" }))
      traffic.assert_contains(engines.row(router, a).failing_models.m, failure)
      is_broken = false
      e2e.eventually(function()
        assert.matches("a", scripted.sequence(router, 4))
      end)
    end)
  end
end)
