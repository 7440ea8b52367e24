-- What format 1 stored must open in every later version. Never make the fixture anew. Its open
-- batch expires in the year 3000.
local batches = require("support.batches")
local e2e = require("support")

local FIXTURE = "tests/fixtures/batches-format-1"

describe("a storage directory of format 1", function()
  it("opens whole, and its open batch goes on", function()
    local storage, engine = e2e.directory(), e2e.mock()
    assert.equal(0, e2e.process({ "cp", "-r", FIXTURE, storage:file("perigee") }):wait_exit())
    local router = batches.router({ backends = { engine }, storage = storage })

    local half, invalid, done = unpack(router:get("/v1/batches").json.data)
    assert.same(
      { { "completed", 2, 1, 1 }, { note = "é" } },
      { batches.counts(done), done.metadata }
    )
    local output, errors = batches.results(router, done)
    assert.equal("héllo good", output.good.response.body.said)
    assert.equal(400, errors.bad.response.status_code)
    assert.same({ "failed", 1 }, { invalid.status, invalid.errors.data[1].line })

    half = batches.await(router, half.id)
    assert.same({ "completed", 2, 2, 0 }, batches.counts(half))
    assert.equal("héllo early", batches.results(router, half).early.response.body.said)
    assert.same({ 1, "late" }, { #engine.calls, engine.calls[1].json.user })

    local names = {}
    for i, file in ipairs(router:get("/v1/files?order=asc&purpose=batch").json.data) do
      names[i] = file.filename
      assert.equal(file.bytes, #router:get(("/v1/files/%s/content"):format(file.id)).body)
    end
    assert.same({ "done.jsonl", "array.json", "half.jsonl" }, names)
  end)
end)
