local Disk = require("support.disk")
local batches = require("support.batches")
local cache = require("support.cache")
local e2e = require("support")
local exhaustion = require("support.exhaustion")
local http = require("support.http")
local samples = require("support.samples")
local traffic = require("support.traffic")

local function start(disk, args, engine)
  engine = engine or e2e.mock()
  return exhaustion.router({ backends = { engine }, through = disk.through, args = args }), engine
end

local function send(router, count)
  local connection = router:connect()
  for _ = 1, count do
    assert.equal(200, connection:chat().status)
  end
end

local function sum(router, name)
  return samples.scrape(router):sum(name) or 0
end

-- The whole lines that are JSON, and how many others there are.
local function parse_lines(text)
  local lines, broken = {}, 0
  for line in text:gmatch("([^\n]*)\n") do
    local value = http.decode(line)
    lines[#lines + 1] = type(value) == "table" and value or nil
    broken = broken + (type(value) == "table" and 0 or 1)
  end
  return lines, broken
end

local function cache_flags(disk)
  return { "--feature-gates=SemanticCache=true", "--semantic-cache-dir", disk.path }
end

describe("on a full disk", function()
  it("the log counts what it loses, says so afterwards, and spoils no later line", function()
    local disk = Disk.new(1, true)
    local router, engine = start(disk, { "--access-log", "--log-format=json" })
    local stream = exhaustion.open_stream(router, engine)
    disk:fill(router)
    send(router, 60)
    e2e.wait("lines to be lost", function()
      return sum(router, "perigee_log_lines_dropped_total") >= 40
    end)
    stream:assert_flows()
    exhaustion.assert_calm(router)

    disk:free(router)
    stream:assert_ends_whole()
    router:wait_for_log("log lines: " .. (Disk.is_real and "No space left" or "File too large"))
    router:close()
    local entries, broken = parse_lines(router.stderr)
    local requests, dropped = 0, 0
    for _, entry in ipairs(entries) do
      requests = requests + (entry.path == traffic.CHAT and 1 or 0)
      dropped = dropped + (entry.dropped or 0)
    end
    assert.is_true(broken <= 1) -- the one within which the disk became full
    assert.equal(61, requests + dropped)
  end)

  it("the router stops in good order, though its log takes nothing", function()
    local disk = Disk.new(1, true)
    local router = start(disk, { "--access-log", "--record-trace", disk.path .. "/trace" })
    disk:fill(router)
    send(router, 60)
    router:signal("sigterm")
    assert.equal(0, router:wait_exit())
  end)

  it("a recording counts what it leaves out, and goes on afterwards", function()
    local disk = Disk.new(1)
    local router, engine = start(disk, { "--record-trace", disk.path .. "/trace" })
    local stream = exhaustion.open_stream(router, engine)
    disk:fill(router)
    send(router, 10)
    samples.await(router, "perigee_recording_dropped_total", nil, 10)
    router:wait_for_log("--record-trace: left out")
    stream:assert_flows()
    exhaustion.assert_calm(router)

    disk:free(router)
    send(router, 4)
    stream:assert_ends_whole()
    e2e.eventually(function()
      local file = assert(io.open(disk:file(router, "trace")))
      local lines, broken = parse_lines(file:read("*a"))
      file:close()
      assert.same({ 5, 0 }, { #lines, broken })
    end)
  end)

  it("a batch waits without spinning, beside live traffic, and loses nothing", function()
    local disk, engine = Disk.new(4), e2e.mock()
    local flags =
      { "--enable-batch-api", "--file-storage-path", disk.path, "--batch-concurrency=4" }
    local router = start(disk, flags, engine)
    local stream, answer = exhaustion.open_stream(router, engine), engine.handler
    engine.handler = e2e.stall
    local id = batches.submit(router, batches.input(40))
    local held = e2e.wait("a line to run", function()
      return engine.calls[2]
    end)
    disk:fill(router)
    engine.handler = answer
    for i = 2, #engine.calls do
      engine.calls[i]:answer({ held == engine.calls[i] and traffic.filler(traffic.MIB) or "x" })
    end
    samples.await(router, "perigee_batches_paused", nil, 1)
    exhaustion.assert_calm(router)
    assert.equal("disk_full", batches.get(router, id).errors.data[1].code)
    traffic.assert_error(router:raw(batches.upload_request(batches.input(1))), 507, "disk_full")
    assert.equal(200, router:chat().status)
    stream:assert_flows()

    disk:free(router)
    local batch = batches.await(router, id)
    assert.same({ "completed", 40, 40, 0 }, batches.counts(batch))
    batches.results(router, batch)
    assert.equal(42, #engine.calls)
    stream:assert_ends_whole()
  end)

  it("the cache answers what it has, lets the rest through, and stores again afterwards", function()
    local disk = Disk.new(4)
    local router, engine = start(disk, cache_flags(disk))
    cache.fill(router, "before")
    disk:fill(router)
    for i = 1, 20 do
      assert.equal("miss", cache.ask(router, "during " .. i))
    end
    router:wait_for_log("the disk is full")
    assert.equal("exact", cache.ask(router, "before"))
    exhaustion.assert_calm(router)
    assert.equal(1, #router:log_lines("the disk is full"))

    disk:free(router)
    cache.fill(router, "after")
    assert.equal(22, #engine.calls)
    assert.equal("exact", cache.ask(router, "before"))
  end)

  if Disk.is_real then
    it("a cache that has filled it can be purged", function()
      local disk, text = Disk.new(48), traffic.filler(400 * traffic.KIB)
      local engine = e2e.mock({
        handler = function(call)
          call:answer({ text })
        end,
      })
      local router = start(disk, cache_flags(disk), engine)
      for i = 1, 130 do
        assert.equal("miss", cache.ask(router, "question " .. i))
      end
      router:wait_for_log("the disk is full")
      local stored = router.admin:get("/admin/cache").json.entries
      local purge = router.admin:post("/admin/cache/purge", "")
      assert.equal(200, purge.status, purge.body)
      assert.is_true(purge.json.purged > 40)
      assert.is_true(purge.json.purged >= stored)
      e2e.eventually(function() -- since the last answers may be stored after that
        router.admin:post("/admin/cache/purge", "")
        assert.equal(0, router.admin:get("/admin/cache").json.entries)
      end)
      for i = 1, 20 do
        cache.fill(router, "again " .. i)
      end
    end)
  end
end)
