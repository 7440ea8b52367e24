-- How a batch shares the fleet, waits for it, and ends early.
local batches = require("support.batches")
local e2e = require("support")
local samples = require("support.samples")
local uv = require("luv")

local function waiting_for(code)
  return function(batch)
    return batch.waiting ~= e2e.null and batch.waiting.code == code
  end
end

local function has_completed(count)
  return function(batch)
    return batch.request_counts.completed == count
  end
end

local function take_calls(engine, count)
  local calls = {}
  for i = 1, count do
    calls[i] = engine:next_call()
  end
  return calls
end

local function lines_running(router)
  return samples.scrape(router):sum("perigee_batch_lines_running")
end

local function only_content(storage)
  local contents = assert(uv.fs_scandir(storage:file("perigee/files")))
  return storage:file("perigee/files/" .. uv.fs_scandir_next(contents))
end

local function stalling(args, more)
  local engine, options = e2e.mock({ handler = e2e.stall }), more or {}
  options.backends, options.args = { engine }, args
  return engine, batches.router(options)
end

describe("a running batch", function()
  it("gives way to live requests, though no capacity is set", function()
    local engine, router = stalling({ "--batch-concurrency", 4 })
    local id = batches.submit(router, batches.input(20))
    local lines = take_calls(engine, 4)
    assert.equal(4, lines_running(router))

    router:begin_chat({ user = "live" })
    router:begin_chat({ user = "live" })
    local live = take_calls(engine, 2)
    assert.same({ "live", "live" }, { live[1].json.user, live[2].json.user })
    for _, call in ipairs(lines) do
      call:answer()
    end
    batches.await(router, id, has_completed(4))
    assert.same({ 0, 6 }, { lines_running(router), #engine.calls })

    live[1]:answer()
    take_calls(engine, 2)
    assert.equal(2, lines_running(router))
    live[2]:answer()
    take_calls(engine, 2)
    assert.equal(4, lines_running(router))
  end)

  it("leaves some of a backend's capacity free", function()
    local engine = e2e.mock({ handler = e2e.stall })
    local config = ('{"backends":[{"url":"%s","capacity":4}]}'):format(engine.url)
    local router =
      batches.router({ args = { "--config", e2e.directory():write("c.json", config) } })
    batches.submit(router, batches.input(20))
    take_calls(engine, 3)
    router:begin_chat({ user = "live" })
    assert.equal("live", engine:next_call().json.user)
  end)

  it("shares its places with a later batch", function()
    local engine, router = stalling({ "--batch-concurrency", 4 })
    batches.submit(router, batches.input(50, "a"))
    local open = take_calls(engine, 4)
    batches.await(router, batches.submit(router, batches.input(50, "b")), function(batch)
      return batch.status == "in_progress"
    end)
    for _ = 1, 16 do
      table.remove(open, 1):answer()
      table.insert(open, engine:next_call())
    end
    local counts = { a = 0, b = 0 }
    for _, call in ipairs(open) do
      counts[call.json.user:sub(1, 1)] = counts[call.json.user:sub(1, 1)] + 1
    end
    assert.same({ a = 2, b = 2 }, counts)
  end)

  it("waits for a fleet that is down, and then for one that is busy", function()
    local engine, refusals = e2e.mock(), 0
    local args = { "--slow-start", 0, "--health-check-interval", 0.1 }
    local router = batches.router({ backends = { engine }, args = args })
    engine:stop()
    local id = batches.submit(router, batches.input(3))
    assert.same(
      { "in_progress", 3, 0, 0 },
      batches.counts(batches.await(router, id, waiting_for("unavailable")))
    )
    function engine.handler(call)
      refusals = refusals + 1
      return refusals > 4 and call:answer() or call:reply(refusals % 2 == 0 and 429 or 503, "{}")
    end
    engine:start()
    assert.same({ "completed", 3, 3, 0 }, batches.counts(batches.await(router, id)))
  end)

  for _, form in ipairs({ "seconds", "a date" }) do
    it("waits as long as a Retry-After says in " .. form, function()
      local engine, router = stalling({})
      local id = batches.submit(router, batches.input(1))
      local first, due = engine:next_call(), os.time() + 2
      local date = os.date("!%a, %d %b %Y %H:%M:%S GMT", due)
      first:reply(429, "{}", { ["Retry-After"] = form == "seconds" and 2 or date })
      local second = engine:next_call()
      assert.is_true(uv.gettimeofday() >= due)
      second:answer()
      assert.same({ "completed", 1, 1, 0 }, batches.counts(batches.await(router, id)))
    end)
  end

  it("waits for an engine that is dead behind a proxy, which only hangs up", function()
    local engine = e2e.mock()
    local router =
      batches.router({ backends = { engine }, args = { "--health-check-interval", 60 } })
    function engine.handler(call)
      return #engine.calls > 16 and call:answer() or call:reset()
    end
    local batch = batches.await(router, batches.submit(router, batches.input(4)))
    assert.same({ "completed", 4, 4, 0 }, batches.counts(batch))
  end)

  it("waits for a script's rate limit", function()
    local script = [[
      local limit = require("perigee").limit
      return { on_request = function(req)
        if not limit.take(req.caller, 1, 20, 2) then req:respond(429, "slow down") end
      end }
    ]]
    local scripts = e2e.directory({ ["limit.lua"] = script })
    local router = batches.router({ backends = { e2e.mock() }, scripts = scripts })
    local batch = batches.await(router, batches.submit(router, batches.input(6)))
    assert.same({ "completed", 6, 6, 0 }, batches.counts(batch))
    local page = samples.scrape(router)
    assert.is_true(page:sum("perigee_batch_line_waits_total", { reason = "rate_limited" }) > 0)
  end)

  it("outlasts a stop, the loss of its model, and the deletion of its input", function()
    local engine, router, storage = stalling({ "--batch-concurrency", 2 })
    local file = batches.upload(router, batches.input(5))
    local id = batches.create(router, file)
    take_calls(engine, 2)[1]:answer()
    batches.await(router, id, has_completed(1))
    assert.equal(200, router:request("DELETE", "/v1/files/" .. file).status)
    router:close()

    router =
      batches.router({ backends = { e2e.mock({ models = { "other" } }) }, storage = storage })
    local batch = batches.await(router, id, waiting_for("unknown_model"))
    assert.same({ "in_progress", 5, 1, 0 }, batches.counts(batch))
    router:close()

    engine = e2e.mock()
    router = batches.router({ backends = { engine }, storage = storage })
    assert.same({ "completed", 5, 5, 0 }, batches.counts(batches.await(router, id)))
    assert.equal(4, #engine.calls)
  end)

  it("saves the lines that end while the router drains", function()
    local engine, router, storage = stalling({ "--batch-concurrency", 2, "--drain-timeout", 10 })
    local id = batches.submit(router, batches.input(5))
    local calls = take_calls(engine, 2)
    router:signal("sigterm")
    e2e.eventually(function()
      assert.is_nil((router:try_connect()))
    end)
    calls[1]:answer()
    calls[2]:answer()
    assert.equal(0, router:wait_exit())
    assert.equal(2, #engine.calls)
    router = batches.router({ backends = { engine }, storage = storage })
    assert.same({ "in_progress", 5, 2, 0 }, batches.counts(batches.get(router, id)))
  end)

  for name, case in pairs({
    ["POST"] = { "cancelled", {}, "POST", "/cancel" },
    ["DELETE"] = { "cancelled", {}, "DELETE", "" },
    ["its expiry"] = { "expired", { "--batch-expiry", 3 } },
  }) do
    it("keeps its results, and frees the engine, when ended by " .. name, function()
      local status, args, method, suffix = unpack(case)
      local engine, router = stalling({ "--batch-concurrency", 2, unpack(args) })
      local id = batches.submit(router, batches.input(300))
      local calls = take_calls(engine, 2)
      calls[1]:answer()
      batches.await(router, id, has_completed(1))
      if method then
        local answer = router:request(method, "/v1/batches/" .. id .. suffix, "")
        assert.equal("cancelling", answer.json.status)
      end
      local batch = batches.await(router, id)
      calls[2]:wait_closed()
      assert.same({ status, 300, 1, 299 }, batches.counts(batch))
      assert.is_number(batch[status .. "_at"])
      local output, errors = batches.results(router, batch)
      assert.equal(calls[1].json.user, (next(output)))
      assert.same(
        { "batch_" .. status, e2e.null },
        { errors.r300.error.code, errors.r300.response }
      )
    end)
  end

  it("fails, and keeps its results, if its input is lost from the disk", function()
    local engine, router, storage = stalling({ "--batch-concurrency", 1 })
    local id = batches.submit(router, batches.input(3))
    engine:next_call():answer()
    batches.await(router, id, has_completed(1))
    router:close()
    local contents = assert(uv.fs_scandir(storage:file("perigee/files")))
    storage:write("perigee/files/" .. uv.fs_scandir_next(contents), "")
    router = batches.router({ backends = { engine }, storage = storage })
    local batch = batches.await(router, id)
    assert.same({ "failed", 3, 1, 0 }, batches.counts(batch))
    assert.equal("input_file_unreadable", batch.errors.data[1].code)
    assert.is_table(batches.results(router, batch).r1)
  end)

  it("reads on in an input that is deleted, whose room is freed at the end", function()
    local engine, router, storage = stalling({ "--batch-concurrency", 1 })
    -- More than is read ahead.
    local file = batches.upload(router, batches.input(8, "r", (',"x":"%s"'):format(("x"):rep(2e5))))
    local content = only_content(storage)
    local id = batches.create(router, file)
    local first = engine:next_call()
    assert.equal(200, router:request("DELETE", "/v1/files/" .. file).status)
    assert.equal(404, router:get("/v1/files/" .. file .. "/content").status)
    local again = { input_file_id = file, endpoint = batches.ENDPOINT }
    assert.equal(404, router:post("/v1/batches", again).status)
    assert.is_table(uv.fs_stat(content))

    engine.handler = first.answer
    first:answer()
    assert.same({ "completed", 8, 8, 0 }, batches.counts(batches.await(router, id)))
    e2e.wait("the input to be removed", function()
      return not uv.fs_stat(content)
    end)
  end)

  it("holds up no other, and can be cancelled, while its input gives errors", function()
    local router, storage = batches.router({ backends = { e2e.mock() } })
    local file = batches.upload(router, batches.input(3))
    local content = only_content(storage)
    assert(uv.fs_unlink(content) and uv.fs_mkdir(content, tonumber("700", 8)))
    local stuck = batches.create(router, file)
    batches.await(router, stuck, waiting_for("storage_error"))

    local other = batches.await(router, batches.submit(router, batches.input(2)))
    assert.same({ "completed", 2, 2, 0 }, batches.counts(other))
    router:request("DELETE", "/v1/batches/" .. stuck)
    assert.equal("cancelled", batches.await(router, stuck).status)
  end)

  it("expires into a failure, with its results, if its input goes on giving errors", function()
    local engine, router, storage = stalling({ "--batch-concurrency", 1, "--batch-expiry", 3 })
    local id = batches.submit(router, batches.input(3))
    engine:next_call():answer()
    batches.await(router, id, has_completed(1))
    router:close()
    local content = only_content(storage)
    assert(uv.fs_unlink(content) and uv.fs_mkdir(content, tonumber("700", 8)))
    router = batches.router({ backends = { engine }, storage = storage })
    local batch = batches.await(router, id)
    assert.same({ "failed", 3, 1, 0 }, batches.counts(batch))
    assert.matches("Is a directory", batch.errors.data[1].message)
    assert.is_table(batches.results(router, batch).r1)
  end)

  it("pauses on a full disk, and loses nothing", function()
    local engine, router = stalling({ "--batch-concurrency", 2 })
    local function limit_files_to(size)
      local command = { "prlimit", "--pid", router.pid, ("--fsize=%s:"):format(size) }
      assert.equal(0, e2e.process(command):wait_exit())
    end
    local id = batches.submit(router, batches.input(10))
    local calls = take_calls(engine, 2)
    limit_files_to(4096)
    engine.handler = calls[1].answer
    calls[1]:answer()
    calls[2]:answer()
    local paused = batches.await(router, id, waiting_for("disk_full"))
    assert.same({ "in_progress", 10, 0, 0 }, batches.counts(paused))
    assert.matches("disk is full", paused.errors.data[1].message)
    assert.equal(1, samples.scrape(router):sum("perigee_batches_paused"))
    assert.equal(507, router:request("DELETE", "/v1/batches/" .. id).status)

    limit_files_to("unlimited")
    local batch = batches.await(router, id)
    assert.same({ "completed", 10, 10, 0 }, batches.counts(batch))
    batches.results(router, batch)
    assert.same({ e2e.null, 10 }, { batch.errors, #engine.calls })
    assert.equal(0, samples.scrape(router):sum("perigee_batches_paused"))
  end)

  it("does not hold up health checks with a script that blocks", function()
    local script = [[
      local perigee = require("perigee")
      return { on_request = function()
        perigee.log.info("spinning")
        while not perigee.shared.get("ticked") do end
      end, on_backend = function(event)
        if event.kind == "down" then perigee.shared.set("ticked", true) end
      end }
    ]]
    local engine = e2e.mock()
    local router = batches.router({
      backends = { engine },
      scripts = e2e.directory({ ["spin.lua"] = script }),
      args = { "--script-timeout-ms", 20000, "--health-check-interval", 0.02 },
    })
    batches.submit(router, batches.input(1))
    router:wait_for_log("spinning")
    engine:stop()
    router:wait_for_log("is down")
  end)
end)
