-- What no static fleet can show from outside: backends that join and leave.
local backends = require("perigee.options.backends")
local breakers = require("perigee.prompt.breaker")
local chains = require("perigee.engine.chain")
local exact = require("perigee.core.exact")
local json = require("perigee.core.json")
local msgpack = require("perigee.core.msgpack")
local options = require("perigee.options")
local precise = require("perigee.precise")
local precise_options = require("perigee.options.precise")
local sequence = require("perigee.precise.sequence")
local zmq = require("perigee.core.zmq")

local wait_until = dofile("tests/lua/support/wait_until.lua")

describe("following KV events", function()
  local settings, url = options.defaults(), "http://127.0.0.1:1"

  local function bind(kind)
    local socket = assert(zmq.socket(kind, 1024, 100))
    return socket, assert(socket:bind("tcp://127.0.0.1:*"))
  end

  it("frees all of a backend that leaves, even within a replay, and takes it back", function()
    exact.configure(2 ^ 20)
    local publisher, events = bind("pub")
    local replays, replay = bind("router")
    local entry = assert(backends.build({ url = url, kv_events = events, kv_replay = replay }))
    local hashes = chains.new({ 1, 2, 3, 4 }, 2).hashes
    local batch = msgpack.pack({ 1.5, { { "BlockStored", hashes, false, { 1, 2, 3, 4 }, 2 } } })

    for _, is_finished in ipairs({ false, true, false, true }) do
      local client
      precise.follow({ entry }, settings)
      wait_until(function()
        client = select(2, replays:receive())[1]
        return client
      end)
      precise.follow({ entry }, settings)
      replays:send(client, "", sequence.encode(0), batch)
      if is_finished then
        replays:send(client, "", sequence.END, "")
      end
      wait_until(function()
        local shown = precise.describe(url)
        return shown.blocks == 2 and shown.state == (is_finished and "exact" or "syncing")
      end)
      assert.is_true(exact.bytes() > 0)
      precise.follow({}, settings)
      assert.equal(0, (exact.bytes()))
      assert.equal(json.null, precise.describe(url))
    end
    publisher:close()
    replays:close()
  end)
end)

describe("a backend's endpoints", function()
  local function endpoints(fields)
    local settings = options.defaults()
    settings.kv_replay_port, fields.url = 6000, fields.url or "http://gpu1:8000/x"
    local entry = assert(backends.build(fields, { engine_kind = "vllm" }))
    return precise_options.endpoints_of(entry, settings)
  end

  it("are the flags' ports on its host, for each rank", function()
    assert.same({
      { events = "tcp://[::1]:5557", replay = "tcp://[::1]:6000" },
      { events = "tcp://[::1]:5558", replay = "tcp://[::1]:6001" },
    }, endpoints({ url = "http://[::1]:8000", kv_ranks = 2 }))
    assert.same({ { events = "tcp://gpu1:5557" } }, endpoints({ kv_replay = "off" }))
  end)

  it("are its own, if it has any", function()
    assert.same({ { events = "tcp://relay:7" } }, endpoints({ kv_events = "tcp://relay:7" }))
    assert.same(
      { { events = "ipc:///run/kv", replay = "tcp://gpu1:9" } },
      endpoints({ kv_events = "ipc:///run/kv", kv_replay = 9, engine_kind = "openai" })
    )
  end)

  it("are none for another kind of engine, or when they are off", function()
    assert.is_nil(endpoints({ engine_kind = "openai" }))
    assert.is_nil(endpoints({ kv_events = "off" }))
  end)
end)

describe("a breaker", function()
  -- How many of the requests wait for a tokenizer that never answers.
  local function count_trials(requests, gap)
    local breaker, trials = breakers.new(0), 0
    for i = 1, requests do
      if breaker:allows(i * gap) then
        breaker:begin(i * gap)
        breaker:fail(i * gap, i * gap)
        trials = trials + 1
      end
    end
    return trials
  end

  it("doubles its pause up to a minute", function()
    assert.equal(9, count_trials(200 * 64, 1 / 64)) -- at 0, 1, 3, 7, 15, 31, 63, 123 and 183 s
  end)

  it("spares most requests however rare they are", function()
    assert.equal(10, count_trials(90, 3600))
  end)
end)
