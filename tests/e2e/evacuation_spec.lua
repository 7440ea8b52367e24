-- The admin API's drain, evacuation and return of one backend.
local e2e = require("support")
local engines = require("support.engines")
local health = require("support.health")
local samples = require("support.samples")
local scripted = require("support.scripted")
local traffic = require("support.traffic")

local FIRST = { ["policy.lua"] = scripted.pick(1) }

local function next_text(response)
  return response:next_event().json.choices[1].delta.content
end

-- A stream on the stalling mock, whose first token the client has had.
local function open_stream(router, mock, fields)
  local client = router:begin_chat(fields or { stream = true })
  local call = mock:next_call()
  call:begin_stream()
  call:token("One")
  local response = client:response()
  assert.equal("One", next_text(response))
  return response, call
end

local function moves(router)
  return samples.scrape(router):sum("perigee_resumes_total", { reason = "evacuate" }) or 0
end

describe("a drained backend", function()
  local router, a, b

  before_each(function()
    router, a, b = scripted.start(FIRST, { admin = true, workers = 2, args = { "--slow-start=0" } })
  end)

  it("finishes what it has, and gets nothing more until it is put back", function()
    a.handler = e2e.stall
    local response, call = open_stream(router, a)
    local reply = health.ask(router, "drain", a)
    assert.same({ url = a.url, health = "draining", inflight = 1 }, reply.json)
    assert.equal("bbbbbb", scripted.sequence(router, 6))
    local page = samples.scrape(router)
    assert.equal(1, page:sum("perigee_backend_draining", { server = a.url }))
    assert.equal(0, page:sum("vllm:healthy_pods_total", { server = a.url }))

    call:token(" two")
    call:finish()
    assert.equal("One two", response:text())
    a.handler = b.handler
    assert.equal("up", health.ask(router, "restore", a).json.health)
    assert.equal("aaaa", scripted.sequence(router, 4))
  end)

  it("is waited for with ?wait, which gives 504 when the time is up", function()
    a.handler = e2e.stall
    local _, call = open_stream(router, a)
    traffic.assert_error(health.ask(router, "drain", a, 0.05), 504, "wait_timeout", "1 in flight")
    local waiting = router.admin:begin("POST", "/admin/backends/drain?wait=10&url=" .. a.url, "")
    call:finish()
    assert.equal(0, waiting:response():finish().json.inflight)
  end)

  it("stays out through a reload and its own restart", function()
    health.ask(router, "drain", a)
    assert.is_true((router:reload()))
    assert.equal("bb", scripted.sequence(router, 2))

    router = e2e.router({
      backends = { a, b },
      admin = true,
      args = { "--health-check-interval=0.05" },
    })
    health.ask(router, "drain", a)
    a:stop()
    router:wait_for_log(a.url .. " is down")
    a:start()
    router:wait_for_log(a.url .. " is up")
    assert.equal("bbbb", scripted.sequence(router, 4))
  end)

  it("is put back only as far as its health allows", function()
    a:stop()
    assert.equal("b", scripted.served_by(router))
    health.ask(router, "drain", a)
    traffic.assert_error(health.ask(router, "restore", a, 0.05), 504, "wait_timeout", "still down")
    a:start()
    assert.equal("up", health.ask(router, "restore", a, 10).json.health)
  end)

  it("is not even a last resort", function()
    health.ask(router, "drain", a)
    b:stop()
    traffic.assert_error(router:chat(), 502, "attempts_spent")
    assert.is_nil(samples.scrape(router):sum("perigee_retries_total"))
    health.ask(router, "drain", b)
    assert.equal(503, router:chat().status)
    assert.equal(0, #a.calls)
  end)

  it("must be named, by a URL that the fleet has", function()
    traffic.assert_error(router.admin:post("/admin/backends/drain", ""), 400, "missing_url")
    traffic.assert_error(health.ask(router, "drain", a.url .. "/x"), 404, "backend_not_found")
    traffic.assert_error(health.ask(router, "evacuate", "%0a%ff<b>"), 404, "backend_not_found")
    for _, wait in ipairs({ "-1", "soon", "1e9", "1.2.3", "" }) do
      traffic.assert_error(health.ask(router, "drain", a, wait), 400, "invalid_wait")
    end
    assert.equal(405, router.admin:get("/admin/backends/drain?url=" .. a.url).status)
    assert.equal(404, router:post("/admin/backends/drain?url=" .. a.url, "").status)
    assert.equal("a", scripted.served_by(router))

    local escaped = (a.url .. "/"):gsub("%p", function(mark)
      return ("%%%02X"):format(mark:byte())
    end)
    assert.equal(a.url, health.ask(router, "drain", escaped).json.url)
  end)
end)

describe("an evacuation", function()
  local function start(backends, args, files)
    for _, backend in ipairs(backends) do
      backend.engine_kind = backend.engine_kind or "llamacpp"
    end
    return scripted.start(files or FIRST, {
      backends = backends,
      handler = e2e.stall,
      admin = true,
      workers = 2,
      args = args,
    })
  end

  local function finish(call, text)
    call:begin_stream()
    call:token(text)
    call:finish()
  end

  -- Asks again and again, with a token in between to show that the stream flows.
  local function insist(router, mock, response, call, times)
    for _ = 1, times do
      health.ask(router, "evacuate", mock)
      call:token(".")
      assert.equal(".", next_text(response))
    end
  end

  it("moves real streams, again and again, and their answers do not change", function()
    -- Only the third is quick enough for a stream to end there.
    local flags = { "--model", "m", "--decode-time", "100ms" }
    local fleet =
      { e2e.engine(flags), e2e.engine(flags), e2e.engine({ "--model=m", "--no-delay" }) }
    local router = e2e.router({ backends = fleet, admin = true, args = { "--slow-start=0" } })
    local reference = e2e.engine({ "--model", "m", "--no-delay" })
    local function request(i)
      return {
        messages = { { role = "user", content = "Orbit " .. i } },
        max_tokens = 300,
        ignore_eos = true,
        stream_options = { include_usage = true },
      }
    end

    health.ask(router, "drain", fleet[2])
    health.ask(router, "drain", fleet[3])
    local streams = e2e.parallel(8, function(i)
      return router:stream(request(i))
    end)
    for round = 1, 4 do
      local from, to = fleet[2 - round % 2], fleet[1 + round % 2]
      health.ask(router, "restore", to)
      assert.equal(200, health.ask(router, "evacuate", from, 10).status)
      traffic.wait_counts(router, { in_decode = 8 })
    end
    fleet[2]:kill()
    health.ask(router, "restore", fleet[3])
    assert.equal(200, health.ask(router, "evacuate", fleet[1], 10).status)

    for i, stream in ipairs(streams) do
      local expected = reference:stream(request(i))
      assert.equal(expected:text(), stream:text())
      local usage, expected_usage =
        stream.events[#stream.events - 1].json.usage,
        expected.events[#expected.events - 1].json.usage
      assert.equal(expected_usage.prompt_tokens, usage.prompt_tokens)
      assert.equal(300, usage.completion_tokens)
    end
    assert.equal(5 * 8, moves(router))
    assert.equal(0, samples.scrape(router):sum("vllm:request_errors_total") or 0)
    traffic.wait_idle(router)
  end)

  for name, files in pairs({
    ["that C relays"] = FIRST,
    ["that a script watches"] = {
      ["policy.lua"] = FIRST["policy.lua"],
      ["watch.lua"] = "return { on_chunk = function() end }",
    },
  }) do
    it("closes the old leg of a stream " .. name .. " once the new one answers", function()
      local router, a, b = start({ {}, {} }, nil, files)
      local response, old = open_stream(router, a)
      health.ask(router, "evacuate", a)
      local new = b:next_call()
      assert.equal("One", new.json.messages[#new.json.messages].content)
      old:token(" late")
      assert.equal(1, engines.row(router, a).inflight)
      finish(new, " two")
      old:wait_closed()
      assert.equal("One two", response:text())
      assert.equal(1, moves(router))
    end)
  end

  it("moves a stream that had not begun as soon as it does", function()
    local router, a, b = start({ {}, {} })
    local client = router:begin_chat({ stream = true })
    local old = a:next_call()
    health.ask(router, "evacuate", a)
    old:begin_stream()
    finish(b:next_call(), "Whole")
    assert.equal("Whole", client:response():text())
    old:wait_closed()
  end)

  it("lets what cannot be resumed finish where it is, however long that takes", function()
    local router, a, b = start({ {}, {} })
    local response, call = open_stream(router, a, { stream = true, grammar = "root ::= .*" })
    local whole = router:begin_chat()
    local whole_call = a:next_call()
    insist(router, a, response, call, 80)
    call:finish()
    whole_call:answer()
    assert.equal("One" .. ("."):rep(80), response:text())
    assert.equal("Hello from a", whole:response():text())
    assert.same({ 0, 0 }, { #b.calls, moves(router) })
  end)

  it("leaves a stream where it is after three refusals", function()
    local router, a, b = start({ {}, {} })
    local response, call = open_stream(router, a)
    b.handler = function(refused)
      refused:reply(503)
    end
    insist(router, a, response, call, 20)
    call:finish()
    assert.equal("One" .. ("."):rep(20), response:text())
    assert.equal(3, #b.calls)
    traffic.wait_idle(router)
  end)

  it("loses nothing that came while a backend failed to answer", function()
    local router, a, b = start({ {}, {} }, { "--connect-timeout=2" })
    local response, call = open_stream(router, a)
    health.ask(router, "evacuate", a)
    local silent = b:next_call()
    call:token(" two")
    call:finish()
    assert.equal("One two", response:text())
    assert.equal("[DONE]", response.events[#response.events].data)
    silent:wait_closed()
  end)

  it("keeps a stream flowing while there is no room, and moves it when there is", function()
    local router, a, b = start({ { capacity = 1 }, { capacity = 1 } })
    local response, call = open_stream(router, a)
    router:begin_chat()
    local occupant = b:next_call()
    insist(router, a, response, call, 3)
    occupant:answer()
    finish(b:next_call(), " two")
    assert.equal("One... two", response:text())
  end)

  it("moves nothing to a backend that is down", function()
    local router, a, b = start({ {}, {} }, { "--health-check-interval=0.05" })
    health.set_status(b, 500)
    health.wait_for(router, b, "down")
    local response, call = open_stream(router, a)
    insist(router, a, response, call, 3)
    assert.equal(0, #b.calls)
  end)

  it("still resumes a stream that stayed, if its engine dies", function()
    local router, a, b = start({ {}, {} })
    local response, call = open_stream(router, a)
    health.ask(router, "drain", b)
    insist(router, a, response, call, 2)
    health.ask(router, "drain", a)
    health.ask(router, "restore", b)
    call:reset()
    finish(b:next_call(), " two")
    assert.equal("One.. two", response:text())
  end)

  describe("that another model has refused", function()
    local router, a, b, c

    local function say(call, text, id)
      local choice = { index = 0, text = text, token_ids = { id }, prompt_token_ids = { 1, 2 } }
      call:event({ id = "x", choices = { choice } })
    end

    -- The stream's second leg is on `b`, when `c` refuses to take it.
    local function refuse_move(has_output)
      local backends = {}
      for i, name in ipairs({ "small", "small", "large" }) do
        backends[i] = { engine_kind = "vllm", models = { "m" }, upstream_model = name }
      end
      router, a, b, c = start(backends, { "--slow-start=0" })
      local client =
        router:begin("POST", "/v1/completions", { model = "m", prompt = "Go", stream = true })
      local first = a:next_call()
      first:begin_stream()
      if has_output then
        say(first, "One", 3)
      else
        first:event({ id = "x", choices = { { index = 0, text = "" } } })
      end
      client:response():next_event()
      health.ask(router, "drain", a)
      first:close()
      local second = b:next_call()
      second:begin_stream()
      health.ask(router, "evacuate", b)
      local refused = c:next_call()
      health.ask(router, "drain", b)
      refused:reply(503)
      say(second, " two", 4)
      traffic.wait_counts(router, { inflight = 1, in_decode = 1 })
      return second
    end

    it("does not make the stream's ids that model's", function()
      refuse_move(false):close()
      assert.equal("Go two", c:next_call().json.prompt)
    end)

    it("does not cost the stream its ids", function()
      local second = refuse_move(true)
      health.ask(router, "restore", a)
      health.ask(router, "drain", c)
      second:close()
      assert.same({ 1, 2, 3, 4 }, a:next_call().json.prompt)
    end)
  end)

  it("that finds no backend does not bring back the ids that a resume gave up", function()
    local router, a, b = start({ { engine_kind = "vllm" }, { engine_kind = "vllm" } })
    local function say(call, text, ids)
      local choice = { index = 0, text = text, token_ids = ids, prompt_token_ids = { 1, 2 } }
      call:event({ id = "x", choices = { choice } })
    end
    router:begin("POST", "/v1/completions", { model = "m", prompt = "Go", stream = true })
    local first = a:next_call()
    first:begin_stream()
    say(first, "One", { 3, 9 }) -- the last is half a character
    first:close()
    b:next_call():reply(200, { prompt = "GoOne?" })
    b:next_call():reply(200, { prompt = "GoOne" })
    local second = b:next_call()
    assert.same({ 1, 2, 3 }, second.json.prompt)
    second:begin_stream()
    health.ask(router, "drain", a)
    traffic.assert_error(health.ask(router, "evacuate", b, 0.2), 504, "wait_timeout")
    health.ask(router, "drain", b)
    say(second, " two", { 4 })
    traffic.wait_counts(router, { in_decode = 1 })
    health.ask(router, "restore", a)
    second:close()
    assert.same({ 1, 2, 3, 4 }, a:next_call().json.prompt)
  end)

  it("frees both legs when the client leaves in the middle of a move", function()
    local router, a, b = start({ {}, {} })
    local response, old = open_stream(router, a)
    health.ask(router, "evacuate", a)
    local new = b:next_call()
    response.socket:close()
    old:wait_closed()
    new:wait_closed()
    traffic.wait_idle(router)
  end)
end)
