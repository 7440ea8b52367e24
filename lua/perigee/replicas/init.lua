-- --redis-url: on the control thread, tells the other replicas what has changed here, and applies
-- their news. Redis only carries messages. Each replica numbers its own, and a gap in the numbers,
-- whatever its cause, is mended by snapshots in both directions.
local channels = require("perigee.replicas.channel")
local discovery = require("perigee.discovery")
local json = require("perigee.core.json")
local load = require("perigee.replicas.load")
local member = require("perigee.fleet.member")
local options = require("perigee.options.redis")
local replica = require("perigee.core.replica")
local server = require("perigee.core.server")
local snapshots = require("perigee.replicas.snapshot")
local statuses = require("perigee.replicas.status")
local system = require("perigee.core.system")
local task = require("perigee.core.task")

local M = {}

-- Raise it when a message, a change or the hashing of prompts is no longer what older ones expect.
local FORMAT = 1
local HEARTBEAT_SECONDS = 0.25
local SILENCE_SECONDS = 2 -- after which a peer counts as dead
-- Older takes would be charged for tokens that a bucket has long regained.
local STALE_SECONDS = 1
local SNAPSHOT_PAUSE_SECONDS = 1
local RETRY_SECONDS = 0.5
local LAST_WORDS_SECONDS = 0.5

-- What a snapshot is wanted of. The larger includes the smaller.
local NOTHING, PREFIXES, EVERYTHING = 0, 1, 2

---@class perigee.MessageHead
---@field id string the sender's, new at each start
---@field number integer
---@field secret string seeds its prefix hashes
---@field secret_since number Unix time. All take on the oldest, so a newcomer spoils no index
---@field wants integer
---@field load perigee.LoadReport

---@class perigee.Peer
---@field number integer of its last message
---@field heard_at number
---@field load perigee.LoadReport

local status ---@type perigee.ReplicaStatus?
local peers = {} ---@type table<string, perigee.Peer>
local backends = {} ---@type table<string, perigee.core.Backend>
local own_id, number, secret_since = "", 0, 0
local wanted, owed = NOTHING, NOTHING
local next_piece ---@type (fun(): string, boolean)?
local next_snapshot_at, taken_at, posted_at, posted_load = 0, 0, 0, ""
local is_stopping, wake, stopped = false, task.signal(), task.signal()

---@param entries perigee.BackendEntry[]
local function follow_fleet(entries)
  local known = backends
  backends = {}
  for _, entry in ipairs(entries) do
    backends[entry.url] = known[entry.url] or member.open(entry)
    if not known[entry.url] then
      wanted = math.max(wanted, PREFIXES) -- the others may have found it first
    end
  end
end

---@param now number
---@return string changes
local function continue_snapshot(now)
  if not next_piece and owed > NOTHING and now >= next_snapshot_at then
    next_piece, owed = snapshots.begin(backends, owed == EVERYTHING), NOTHING
  end
  if not next_piece then
    return ""
  end
  local piece, has_more = next_piece()
  if not has_more then
    next_piece, next_snapshot_at = nil, now + SNAPSHOT_PAUSE_SECONDS
    assert(status).series.snapshots:add(1)
  end
  return piece
end

---@return string? head nil if there is nothing to tell
---@return string changes
local function compose()
  local now, changes, is_whole = system.monotonic(), replica.take()
  if now - taken_at > STALE_SECONDS then
    changes, is_whole = "", false
  end
  taken_at, changes = now, changes .. continue_snapshot(now)
  local report = json.encode(load.report(backends))
  local is_news = changes ~= "" or not is_whole or report ~= posted_load or wanted > NOTHING
  if not is_news and now - posted_at < HEARTBEAT_SECONDS then
    return nil, ""
  end
  number = number + (is_whole and 1 or 2)
  local head = json.encode({
    id = own_id,
    number = number,
    secret = replica.secret(),
    secret_since = secret_since,
    wants = wanted,
    load = json.raw(report),
  })
  posted_at, posted_load, wanted = now, report, NOTHING
  assert(status).series.sent:add(#head + #changes)
  return head, changes
end

local HEAD_TYPES =
  { id = "string", number = "number", secret = "string", secret_since = "number", wants = "number" }

---@param text string
---@return perigee.MessageHead? head nil if no replica wrote it
local function read_head(text)
  local head = json.decode(text)
  for name, kind in pairs(HEAD_TYPES) do
    if type(head) ~= "table" or type(head[name]) ~= kind then
      return nil
    end
  end
  return load.is_report(head.load) and head or nil
end

---@param head perigee.MessageHead
---@param changes string
local function hear(head, changes)
  local peer, since = peers[head.id], head.secret_since
  if not peer or head.number ~= peer.number + 1 then
    -- What was lost may have been a request for a snapshot.
    wanted, owed = EVERYTHING, EVERYTHING
  end
  owed = math.max(owed, math.min(head.wants, EVERYTHING))
  if since < secret_since or since == secret_since and head.secret < replica.secret() then
    secret_since = since
    replica.set_secret(head.secret)
  end
  load.carry_over(peer and peer.load or {}, head.load)
  peers[head.id] = { number = head.number, heard_at = system.monotonic(), load = head.load }
  replica.apply(changes, backends)
end

---@param silence number seconds
local function count_peers(silence)
  local count, now = 0, system.monotonic()
  for id, peer in pairs(peers) do
    peers[id] = now - peer.heard_at < silence and peer or nil
    count = count + (peers[id] and 1 or 0)
  end
  load.apply(peers, backends)
  assert(status).series.peers:set(count)
end

---@param channel perigee.Channel
---@param interval number
---@return string? problem nil when the router stops
local function converse(channel, interval)
  taken_at = -math.huge -- so the first message shows a gap
  replica.collect(true)
  repeat
    local is_last = is_stopping
    local messages, problem = channel:exchange(compose())
    if not messages then
      return problem
    end
    assert(status):succeed()
    for _, message in ipairs(messages) do
      local head = message.age < STALE_SECONDS and read_head(message.head)
      if head and head.id ~= own_id then
        hear(head, message.changes)
      end
    end
    count_peers(SILENCE_SECONDS)
    if not is_last then
      wake:wait(interval)
    end
  until is_last
end

---@param address perigee.RedisAddress
---@param settings perigee.Settings
local function run(address, settings)
  local key = ("%s:replicas:%d"):format(settings.redis_namespace, FORMAT)
  while not is_stopping do
    local channel, problem = channels.open(address, key, settings.connect_timeout)
    if channel then
      -- A server that only looks like Redis can answer in any shape.
      problem = select(2, pcall(converse, channel, settings.redis_interval))
      channel:close()
    end
    replica.collect(false)
    next_piece = nil
    count_peers(0)
    if problem then
      assert(status):fail(problem)
      wake:wait(RETRY_SECONDS)
    end
  end
  stopped:notify()
end

-- Before discovery starts, and after it is configured.
---@param settings perigee.Settings
---@return string? problem
function M.start(settings)
  if not settings.redis_url then
    return nil
  end
  local address = assert(options.parse(settings.redis_url))
  if address.tls then
    local _, problem = server.init_tls(settings.backend_ca_file)
    if problem then
      return "--redis-url: cannot set up TLS: " .. problem
    end
  end
  own_id = ("%08x%08x"):format(system.random_seed() % 2 ^ 32, system.random_seed() % 2 ^ 32)
  status, secret_since = statuses.new(address), math.floor(system.wall_time() * 1000) / 1000
  replica.collect(false)
  discovery.watch(follow_fleet)
  task.spawn(run, address, settings)
end

-- Sends what the last requests have left. Call once the workers have stopped.
function M.stop()
  is_stopping = true
  if status and status.is_in_touch then
    wake:notify()
    stopped:wait(LAST_WORDS_SECONDS)
  end
end

-- For GET /admin/replicas.
---@return table
function M.describe()
  local listed, now = json.array({}), system.monotonic()
  for id, peer in pairs(peers) do
    local inflight = 0
    for _, figures in pairs(peer.load) do
      inflight = inflight + figures[1] + figures[2]
    end
    listed[#listed + 1] = { id = id, silent_for = now - peer.heard_at, inflight = inflight }
  end
  table.sort(listed, function(a, b)
    return a.id < b.id
  end)
  return {
    id = status and own_id or json.null,
    redis = status and status.server or json.null,
    in_touch = status ~= nil and status.is_in_touch,
    problem = status and status.problem or json.null,
    peers = listed,
  }
end

return M
