-- Clients that leave at seeded points of each route, and a stop in the midst of them.
local batches = require("support.batches")
local e2e = require("support")
local files = require("support.files")
local uv = require("luv")

local SEED = tonumber(os.getenv("PERIGEE_SEED")) or 8
local INPUT = batches.input(2) .. (" "):rep(700000)

local function open_contents(router)
  local count, directory = 0, ("/proc/%d/fd/"):format(router.pid)
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(directory)) do
    count = count + ((uv.fs_readlink(directory .. name) or ""):find("/perigee/files/") and 1 or 0)
  end
  return count
end

local function churn(router)
  local upload = batches.upload_request(INPUT)
  for _ = 1, 8 do
    local file = batches.upload(router, INPUT)
    local path = "/v1/files/" .. file
    for _, request in ipairs({
      upload:sub(1, math.random(#upload)),
      upload,
      e2e.request_bytes("GET", path .. "/content"),
      e2e.request_bytes(
        "POST",
        "/v1/batches",
        { input_file_id = file, endpoint = batches.ENDPOINT }
      ),
      e2e.request_bytes("DELETE", "/v1/batches/" .. batches.create(router, file)),
      e2e.request_bytes("DELETE", path),
    }) do
      local client = router:connect()
      client:send(request)
      client:flush()
      uv.sleep(math.random(0, 2))
      client[math.random(2) == 1 and "close" or "reset"](client)
    end
  end
end

local function assert_settles(router, storage)
  e2e.eventually(function()
    for _, batch in ipairs(router:get("/v1/batches?limit=100").json.data) do
      assert.is_true(batch.status == "completed" or batch.status == "cancelled", batch.status)
    end
    assert.equal(#router:get("/v1/files").json.data, #files.on_disk(storage))
    assert.equal(0, open_contents(router))
  end)
  for _, file in ipairs(router:get("/v1/files?purpose=batch").json.data) do
    assert.is_true(INPUT == router:get(("/v1/files/%s/content"):format(file.id)).body)
  end
end

describe("clients that leave", function()
  it("leave only whole files behind, and none open", function()
    math.randomseed(SEED)
    local engine = e2e.mock()
    local router, storage = batches.router({ backends = { engine } })
    churn(router)
    assert_settles(router, storage)
    churn(router)
    router:close()
    assert_settles(batches.router({ backends = { engine }, storage = storage }))
  end)
end)
