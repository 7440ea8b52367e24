-- kill -9 at seeded points, ten or more in each phase. What a point's phase was is not assumed: the
-- next process says what it found. PERIGEE_SEED chooses other points; PERIGEE_FIGURES prints them.
local batches = require("support.batches")
local e2e = require("support")
local uv = require("luv")

local SEED = tonumber(os.getenv("PERIGEE_SEED")) or 8
local PHASES = { "upload", "validating", "in_progress", "finalizing", "cancelling" }
local KILLS_IN_EACH, MAX_ROUNDS = 10, 60
local LINES = 24
-- Blank lines make validating and cancelling last, and long answers do that for finalizing.
local INPUT = batches.input(LINES) .. ("\n"):rep(600000)
local PADDING = ("x"):rep(150000)

local function is_refused(id)
  return tonumber(id:match("%d+")) % 5 == 0
end

describe("kill -9", function()
  local engine, router, storage, kills, allowance
  local uploaded, ended = {}, {}

  local function restart()
    router:kill()
    router = batches.router({
      backends = { engine },
      storage = storage,
      args = { "--batch-concurrency", 3 },
    })
  end

  local function contents()
    local count = 0
    for _ in uv.fs_scandir_next, assert(uv.fs_scandir(storage:file("perigee/files"))) do
      count = count + 1
    end
    return count
  end

  local function kill_upload()
    local before, request = contents(), batches.upload_request(INPUT)
    local client = router:connect()
    client:send(request:sub(1, math.random(#request / 2, #request - 20)))
    e2e.wait("a part of the upload to be on disk", function()
      uv.sleep(1)
      return contents() > before
    end)
    restart()
    kills.upload = kills.upload + 1
    assert.equal(before, contents())
  end

  -- What was reported before must hold after.
  local function kill_batch(id, known)
    uv.sleep(math.random(0, 3))
    restart()
    local after = batches.get(router, id)
    assert.is_true(
      after.request_counts.completed >= (known and known.request_counts.completed or 0)
    )
    router:wait_for_log("batches: ")
    local found = router:log_lines(("batch %s: goes on"):format(id))[1]
    local phase = found and found:match("goes on from ([%l_]+)")
    if phase then
      kills[phase] = kills[phase] + 1
    end
    return after
  end

  local function poll(id, condition)
    local connection, deadline = router:connect(), e2e.now() + 15
    while e2e.now() < deadline do
      local batch = connection:get("/v1/batches/" .. id).json
      if condition(batch) then
        return batch
      end
    end
    error("the batch does not get on")
  end

  local function has_results(count)
    return function(batch)
      return batch.request_counts.completed + batch.request_counts.failed >= count
    end
  end

  -- The engine answers only so many further lines, which keeps the batch running.
  local function answer(call)
    if allowance > 0 then
      allowance = allowance - 1
      local user = call.json.user
      call:reply(is_refused(user) and 400 or 200, ('{"to":"%s","x":"%s"}'):format(user, PADDING))
    end
  end

  local function is_short(phase)
    return kills[phase] < KILLS_IN_EACH
  end

  local function check(id, status, least_completed)
    local batch = batches.await(router, id)
    assert.same({ status, LINES }, { batch.status, batch.request_counts.total })
    assert.is_true(batch.request_counts.completed >= least_completed)
    local output, errors = batches.results(router, batch)
    assert.equal(LINES, batch.request_counts.completed + batch.request_counts.failed)
    for i = 1, LINES do
      local custom_id = "r" .. i
      local line = output[custom_id] or errors[custom_id]
      if status == "cancelled" and line.response == e2e.null then
        assert.equal("batch_cancelled", line.error.code)
      else
        assert.equal(is_refused(custom_id), errors[custom_id] ~= nil)
        assert.is_true(line.response.body.to == custom_id and line.response.body.x == PADDING)
      end
    end
    ended[#ended + 1] = batch
  end

  local function play_round(is_cancelled)
    for _ = 1, is_short("upload") and 2 or 0 do
      kill_upload()
    end
    local file = batches.upload(router, INPUT)
    uploaded[#uploaded + 1], allowance = file, 6
    local id = batches.create(router, file)
    for _ = 1, is_short("validating") and 2 or 0 do
      kill_batch(id)
    end
    local known = poll(id, has_results(1))
    for _ = 1, is_short("in_progress") and 2 or 0 do
      allowance = math.random(3, 5)
      known = kill_batch(id, known)
    end
    if is_cancelled then
      known = router:request("DELETE", "/v1/batches/" .. id).json
    else
      allowance = math.huge
      restart() -- the engine has left the running lines unanswered
      known = poll(id, has_results(LINES))
    end
    for _ = 1, 3 do
      if not batches.ENDED[known.status] then
        known = kill_batch(id, known)
      end
    end
    check(id, is_cancelled and "cancelled" or "completed", known.request_counts.completed)
  end

  it("at any point loses nothing, and repeats no custom_id", function()
    math.randomseed(SEED)
    kills = {}
    for _, phase in ipairs(PHASES) do
      kills[phase] = 0
    end
    engine = e2e.mock({ handler = answer })
    router, storage = batches.router({ backends = { engine } })
    for round = 1, MAX_ROUNDS do
      local short = {}
      for _, phase in ipairs(PHASES) do
        short[#short + 1] = is_short(phase) and phase or nil
      end
      if #short == 0 then
        break
      end
      assert.is_true(round < MAX_ROUNDS, "too few kills in " .. table.concat(short, ", "))
      play_round(kills.cancelling < kills.finalizing or not is_short("finalizing"))
    end

    -- Later crashes have harmed nothing earlier, and have left nothing behind.
    local file_count = #uploaded
    for _, batch in ipairs(ended) do
      assert.same(batch, batches.get(router, batch.id))
      for _, file in ipairs({ batch.output_file_id, batch.error_file_id }) do
        file_count = file_count + (file ~= e2e.null and 1 or 0)
      end
    end
    for _, file in ipairs(uploaded) do
      assert.is_true(INPUT == router:get(("/v1/files/%s/content"):format(file)).body)
    end
    assert.same({ file_count, file_count }, { #router:get("/v1/files").json.data, contents() })
    for _, phase in ipairs(os.getenv("PERIGEE_FIGURES") and PHASES or {}) do
      print(phase, kills[phase])
    end
  end)
end)
