-- The routes of batches, and what a batch's lines are to scripts and engines.
local batches = require("support.batches")
local e2e = require("support")
local samples = require("support.samples")

local SCRIPT = [[
return {
  on_request = function(req)
    local batch = req.batch or {}
    local seen = { req.caller, req.caller_labels.plan, req.priority, batch.id, batch.custom_id }
    req:set_header("x-seen", table.concat(seen, " "))
  end,
}
]]

describe("a batch", function()
  it("has OpenAI's object, and sorts its answers into two files", function()
    local engine = e2e.mock({
      handler = function(call)
        local replies = {
          r2 = { 400, { error = { message = "too long" } } },
          r3 = { 200, '{\r\n  "big": 12345678901234567890\n}\n' },
          r4 = { 404, "no\nsuch \255 page" },
          r5 = { 500, { error = "always" } },
        }
        local reply = replies[call.json.user]
        return reply and call:reply(unpack(reply)) or call:answer()
      end,
    })
    local router = batches.router({ backends = { engine }, args = { "--eject-after", 0 } })
    local other_model = batches.line("r6"):gsub('"m"', '"typo"')
    local file = batches.upload(router, batches.input(5) .. other_model)
    local created = router:post("/v1/batches", {
      input_file_id = file,
      endpoint = batches.ENDPOINT,
      completion_window = "48h",
      metadata = { note = "é'\"" },
    }).json
    assert.same({ "batch", "validating" }, { created.object, created.status })
    assert.equal(48 * 3600, created.expires_at - created.created_at)

    local batch = batches.await(router, created.id)
    assert.same({ "completed", 6, 2, 4 }, batches.counts(batch))
    assert.same(
      { 6, 2, 4 },
      { batch.total_requests, batch.completed_requests, batch.failed_requests }
    )
    assert.same({ { note = "é'\"" }, file }, { batch.metadata, batch.input_file_id })
    assert.same({ e2e.null, e2e.null, e2e.null }, { batch.errors, batch.failed_at, batch.waiting })
    assert.is_true(batch.in_progress_at <= batch.finalizing_at)
    assert.is_true(batch.finalizing_at <= batch.completed_at)

    local output, errors = batches.results(router, batch)
    assert.equal("Hello from mock", output.r1.response.body.choices[1].message.content)
    assert.same({ 200, e2e.null }, { output.r1.response.status_code, output.r1.error })
    local path = "/v1/files/" .. batch.output_file_id
    assert.matches("12345678901234567890", router:get(path .. "/content").body)
    assert.equal("batch_output", router:get(path).json.purpose)
    assert.equal("too long", errors.r2.response.body.error.message)
    assert.equal("no\nsuch \u{FFFD} page", errors.r4.response.body)
    assert.equal(500, errors.r5.response.status_code)
    assert.equal("Model typo not found.", errors.r6.response.body.error)
    assert.equal(4 + 4, #engine.calls)

    local page = samples.scrape(router)
    assert.equal(1, page:sum("perigee_batches_total", { status = "completed" }))
    assert.equal(4, page:sum("perigee_batch_lines_total", { result = "failed" }))
    assert.equal(3, page:sum("perigee_batch_line_waits_total", { reason = "failed" }))
    assert.equal(0, page:sum("perigee_batch_lines_running"))
    assert.equal(409, router:post(("/v1/batches/%s/cancel"):format(batch.id), "").status)
  end)

  it("runs as its creator, who alone can see it", function()
    local keys = e2e.directory():write(
      "keys.json",
      '{"keys":[{"name":"ann","key":"key-a","labels":{"plan":"pro"}},{"name":"bob","key":"key-b"}]}'
    )
    local engine = e2e.mock()
    local router = batches.router({
      backends = { engine },
      scripts = e2e.directory({ ["seen.lua"] = SCRIPT }),
      args = { "--key-file", keys },
    })
    local ann, bob = { Authorization = "Bearer key-a" }, { Authorization = "Bearer key-b" }
    local file = batches.upload(router, batches.input(1), ann)
    local id = batches.create(router, file, ann)
    local batch = batches.await(router, id, nil, ann)
    assert.equal(("ann pro -1000 %s r1"):format(id), engine.calls[1].headers["x-seen"])
    local line = batches.results(router, batch, ann).r1
    assert.equal(engine.calls[1].headers["x-request-id"], line.response.request_id)
    router:chat({}, ann)
    assert.equal("ann pro 0", engine.calls[2].headers["x-seen"])

    assert.same({}, router:get("/v1/batches", bob).json.data)
    assert.equal(401, router:get("/v1/batches").status)
    for _, request in ipairs({
      { "GET", "/v1/batches/" .. id },
      { "GET", "/v1/batches?after=" .. id },
      { "DELETE", "/v1/batches/" .. id },
      { "POST", "/v1/batches/" .. id .. "/cancel", "" },
      { "GET", "/v1/files/" .. batch.output_file_id .. "/content" },
      { "POST", "/v1/batches", { input_file_id = file, endpoint = batches.ENDPOINT } },
    }) do
      assert.equal(404, router:request(request[1], request[2], request[3], bob).status, request[2])
    end
  end)

  it("is listed by pages, the newest first", function()
    local router = batches.router({ backends = { e2e.mock() } })
    local file, ids = batches.upload(router, batches.input(1)), {}
    for i = 4, 1, -1 do
      ids[i] = batches.create(router, file)
    end
    local function page(query)
      local got = router:get("/v1/batches" .. query).json
      return { #got.data, got.first_id, got.last_id, got.has_more }
    end
    assert.same({ 4, ids[1], ids[4], false }, page(""))
    assert.same({ 2, ids[1], ids[2], true }, page("?limit=2"))
    assert.same({ 2, ids[3], ids[4], false }, page("?limit=2&after=" .. ids[2]))
    assert.same({ 0, e2e.null, e2e.null, false }, page("?after=" .. ids[4]))
    for _, limit in ipairs({ "0", "101", "1.5", "x" }) do
      assert.equal(400, router:get("/v1/batches?limit=" .. limit).status)
    end
  end)

  it("is refused, with the cause, for a bad request", function()
    local router = batches.router({ backends = { e2e.mock() } })
    local file = batches.upload(router, batches.input(1))
    for _, case in ipairs({
      { "input_file_id", e2e.null, 400, "Missing required parameter 'input_file_id'" },
      { "input_file_id", 7, 400, "must be a string" },
      { "input_file_id", "../batches.sqlite", 404, "File ../batches.sqlite not found" },
      { "endpoint", e2e.null, 400, "Missing required parameter 'endpoint'" },
      { "endpoint", "/sleep", 400, 'not "/sleep"' },
      { "completion_window", "soon", 400, "'completion_window'" },
      { "completion_window", false, 400, "'completion_window'" },
      { "metadata", { a = 1 }, 400, "'metadata'" },
      { "metadata", { a = ("x"):rep(513) }, 400, "'metadata'" },
    }) do
      local body = { input_file_id = file, endpoint = batches.ENDPOINT }
      body[case[1]] = case[2]
      local response = router:post("/v1/batches", body)
      assert.equal(case[3], response.status)
      assert.matches(case[4], response.json.error.message, 1, true)
    end
    assert.equal(400, router:post("/v1/batches", "[").status)
    assert.equal(405, router:post("/v1/batches/batch_1", "").status)
    assert.equal("Batch nope not found", router:get("/v1/batches/nope").json.error.message)
    assert.same({}, router:get("/v1/batches").json.data)
  end)
end)
