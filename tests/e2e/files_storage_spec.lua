-- The storage directory: who may use it, and what outlasts a crash or a full disk.
local batches = require("support.batches")
local e2e = require("support")
local files = require("support.files")
local traffic = require("support.traffic")
local uv = require("luv")

local MIB = 2 ^ 20

local function content(router, id)
  return router:get("/v1/files/" .. id .. "/content")
end

local function assert_refused(path, cause)
  local backends = "--static-backends=" .. e2e.mock().url
  local run = e2e.run({
    "--host=127.0.0.1",
    "--port=0",
    backends,
    "--enable-batch-api",
    "--file-storage-path",
    path,
  })
  assert.equal(1, run.status)
  traffic.assert_contains(run.stderr, "--file-storage-path: ")
  traffic.assert_contains(run.stderr, cause)
end

local function mode(path)
  return ("%o"):format(assert(uv.fs_stat(path)).mode % 512)
end

describe("the storage directory", function()
  it("keeps what got a 200 through kill -9, and nothing of an open upload", function()
    local directory = e2e.directory()
    local router = files.router(directory)
    local headers = files.headers({ ["Content-Length"] = 2 * MIB })
    router:begin("POST", "/v1/files", files.file_part(("x"):rep(MIB)), headers)
    e2e.wait("the upload to reach the disk", function()
      return #files.on_disk(directory) == 1
    end)
    local file = files.upload(router, "kept")
    router:kill()

    router = files.router(directory)
    assert.same({ file }, router:get("/v1/files").json.data)
    assert.equal("kept", content(router, file.id).body)
    assert.equal(1, #files.on_disk(directory))
  end)

  it("has no trace, after a crash, of an upload whose commit could not be synced", function()
    local directory = e2e.directory()
    local router = files.router(directory)
    local file = files.upload(router, "kept")
    local log = directory:file("perigee/batches.sqlite-wal")
    local fault = "--inject=fsync,fdatasync:error=EIO"
    local tracer = e2e.process({ "strace", "-f", "-P", log, fault, "-p", router.pid })
    tracer:wait_for_log("attach")
    if tracer:log_lines("not permitted")[1] then
      return pending("this user may not trace a process")
    end
    assert.equal(500, router:raw(batches.upload_request("refused")).status)
    router:kill()

    router = files.router(directory)
    assert.same({ file }, router:get("/v1/files").json.data)
  end)

  it("is clean after a stop during an upload", function()
    local directory = e2e.directory()
    local router = files.router(directory)
    local headers = files.headers({ ["Content-Length"] = 64 * MIB })
    router:begin("POST", "/v1/files", files.file_part(("x"):rep(16 * MIB)), headers)
    e2e.wait("the upload to reach the disk", function()
      return #files.on_disk(directory) == 1
    end)
    router:close()
    assert.same({}, files.on_disk(directory))
  end)

  it("is private, and leaves production-stack's files alone", function()
    local directory = e2e.directory({ ["uid_default/file-abc123"] = "old", ["perigee/note"] = "" })
    assert(uv.fs_chmod(directory:file("perigee"), tonumber("755", 8)))
    local router = files.router(directory)
    router:wait_for_log("production-stack's files")
    files.upload(router, "x")
    assert.equal("700", mode(directory:file("perigee")))
    assert.equal("600", mode(directory:file("perigee/batches.sqlite")))
    assert.equal("600", mode(directory:file("perigee/files/" .. files.on_disk(directory)[1])))
    assert.equal(404, content(router, "file-abc123").status)
    assert.equal("old", directory:read("uid_default/file-abc123"))
  end)

  it("is refused if it is a link, a file or another user's", function()
    local directory, target = e2e.directory({ plain = "", ["theirs/x"] = "" }), e2e.directory()
    directory:link("link", target.path)
    directory:link("perigee", target.path)
    assert_refused(directory:file("link") .. "/", "symbolic link")
    assert_refused(directory.path, "symbolic link")
    assert.is_nil(uv.fs_scandir_next(uv.fs_scandir(target.path)))
    assert_refused(directory:file("plain"), "not a directory")
    -- Only root can give a directory away.
    if uv.fs_chown(directory:file("theirs"), 12345, 12345) then
      assert_refused(directory:file("theirs"), "belongs to another user")
    end
  end)

  it("is refused to a second process, which harms no open upload", function()
    local directory, form = e2e.directory(), files.form(("x"):rep(MIB))
    local router = files.router(directory)
    local headers = files.headers({ ["Content-Length"] = #form })
    local client = router:begin("POST", "/v1/files", form:sub(1, -5), headers)
    assert_refused(directory.path, "another process")
    client:send(form:sub(-4))
    assert.equal(MIB, #content(router, client:response():finish().json.id).body)
  end)

  it("is refused untouched if its database is newer, or lost", function()
    local directory, name = e2e.directory(), "perigee/batches.sqlite"
    local router = files.router(directory)
    files.upload(router, "x")
    router:close()
    uv.fs_unlink(directory:file(name .. "-wal")) -- it has a later copy of the header
    local bytes = directory:read(name)
    local newer = bytes:sub(1, 63) .. "\99" .. bytes:sub(65) -- SQLite's user_version
    directory:write(name, newer)
    assert_refused(directory.path, "format 99, from a newer Perigee")
    traffic.assert_same_bytes(newer, directory:read(name))
    directory:write(name, "")
    assert_refused(directory.path, "missing or empty")
    directory:remove(name)
    assert_refused(directory.path, "missing or empty")
    assert.equal(1, #files.on_disk(directory))
  end)

  it("answers 507 when the disk is full, and harms nothing", function()
    local directory = e2e.directory()
    local router = files.router(directory, { through = { "prlimit", "--fsize=" .. MIB } })
    local file = files.upload(router, "kept")
    for _, size in ipairs({ MIB + 1, 4 * MIB }) do
      local response = router:post("/v1/files", files.form(("x"):rep(size)), files.FORM)
      traffic.assert_error(response, 507, "disk_full", "the disk is full")
    end
    -- Then the database's log reaches the limit.
    local stored, response = 0
    repeat
      stored, response = stored + 1, router:post("/v1/files", files.form("x"), files.FORM)
    until response.status ~= 200 or stored == 200
    traffic.assert_error(response, 507, "disk_full", "the disk is full")
    -- Unlike a real disk, this limit is not eased by giving up the reserve.
    traffic.assert_error(
      router:request("DELETE", "/v1/files/" .. file.id),
      507,
      "disk_full",
      "full"
    )
    assert.equal("kept", content(router, file.id).body)
    assert.same(
      { stored, stored },
      { #router:get("/v1/files").json.data, #files.on_disk(directory) }
    )
  end)

  -- Where the system allows a mount namespace.
  if os.execute("unshare -rm mount -t tmpfs none /tmp 2>/dev/null") == 0 then
    it("can be freed when another program has filled the disk", function()
      local directory = e2e.directory()
      local mount = 'mount -t tmpfs -o size=2m none "$0" && exec "$@"'
      local through = { "unshare", "-rm", "sh", "-c", mount, directory.path }
      local router = files.router(directory, { through = through })
      local file = files.upload(router, "x")
      local filler =
        assert(io.open(("/proc/%d/root%s/filler"):format(router.pid, directory.path), "w"))
      assert.is_nil((filler:write(("x"):rep(2 * MIB))))
      filler:close()
      local response = router:post("/v1/files", files.form("x"), files.FORM)
      traffic.assert_error(response, 507, "disk_full", "the disk is full")
      assert.is_true(router:request("DELETE", "/v1/files/" .. file.id).json.deleted)
      assert.same({}, router:get("/v1/files").json.data)
    end)
  end

  it("says so when a content is cut short", function()
    local directory = e2e.directory()
    local router = files.router(directory)
    local file = files.upload(router, "whole")
    directory:write("perigee/files/" .. files.on_disk(directory)[1], "who")
    traffic.assert_error(content(router, file.id), 500, "storage_error", "shorter")
  end)
end)
