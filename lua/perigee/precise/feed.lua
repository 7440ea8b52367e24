-- One stream of KV events, from one rank of one backend: keeps its batches in order, fetches those
-- that were missed, and tells the exact index when it cannot.
local backoff = require("perigee.util.backoff")
local exact = require("perigee.core.exact")
local hash = require("perigee.core.hash").hash
local log = require("perigee.util.log")
local metrics = require("perigee.metrics.precise")
local sequence = require("perigee.precise.sequence")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local zmq = require("perigee.core.zmq")

local M = {}

local MAX_BATCH_SIZE = 8 * 2 ^ 20
-- Past these, the publisher's own queue fills.
local MAX_QUEUED = 64
local CONNECT_WARNING_SECONDS = 5
local RECONNECT_SECONDS = 0.1
local RETRY_SECONDS = 5
local REPLAY_TIMEOUT = 2
-- vLLM drops what a replay's reader has no room for, after a thousand batches at the least.
local MAX_REPLAY_ROUNDS = 128
-- The longest that a feed runs before the rest of the control thread gets a turn.
local MAX_BUSY_SECONDS = 0.005

---@class perigee.Feed
---@field private handle perigee.core.Backend
---@field private url string
---@field private rank integer
---@field private endpoints perigee.KvEndpoints
---@field private sockets table<string, perigee.core.ZmqSocket>
---@field private next integer the number of the batch that is due
---@field private last_hash? integer of the batch before that
---@field private is_unsure? boolean whether this connection is to the process that sent it
---@field private last_live integer the last number on this connection
---@field private replayed_to integer lower numbers may yet come live, on this connection
---@field private rested_at number
---@field private has_left? boolean
local Feed = {}
Feed.__index = Feed

---@private
---@param level perigee.LogLevel
---@param message string
function Feed:log(level, message)
  local line = ("%s: KV events at %s: %s"):format(self.url, self.endpoints.events, message)
  log.seldom(self.endpoints.events .. message:sub(1, 8), level, line)
end

---@private
---@param link "disconnected"|"syncing"|"exact"
function Feed:set_link(link)
  if not self.has_left then
    exact.set_link(self.handle, self.rank, link)
  end
end

-- Replaces the last socket of that kind.
---@private
---@param kind "sub"|"dealer"
---@param endpoint string
---@return perigee.core.ZmqSocket?
function Feed:connect(kind, endpoint)
  self:close(kind)
  local socket, problem = zmq.socket(kind, MAX_BATCH_SIZE, MAX_QUEUED)
  self.sockets[kind] = socket
  if socket then
    problem = select(2, socket:connect(endpoint))
  end
  if problem then
    self:log("warning", ("cannot connect to %s: %s"):format(endpoint, problem))
  end
  return not problem and socket or nil
end

---@private
---@param kind string
function Feed:close(kind)
  if self.sockets[kind] then
    self.sockets[kind]:close()
    self.sockets[kind] = nil
  end
end

---@private
---@param socket perigee.core.ZmqSocket
---@param deadline? number
---@return string? news nil at the deadline
---@return string[] frames
function Feed:receive(socket, deadline)
  if system.monotonic() - self.rested_at > MAX_BUSY_SECONDS then
    task.sleep(0)
    self.rested_at = system.monotonic()
  end
  while not deadline or system.monotonic() < deadline do
    local news, frames = socket:receive()
    if news then
      return news, frames
    end
    socket:wait(deadline and deadline - system.monotonic())
    self.rested_at = system.monotonic()
  end
  return nil, {}
end

---@private
function Feed:note_malformed()
  metrics.count_events(self.url, 0, 0, 0, 1)
  self:log("warning", "dropped a message that is no batch")
end

---@private
function Feed:start_over()
  exact.reset(self.handle, self.rank, "exact")
  self.next, self.last_hash, self.replayed_to, self.is_unsure = 0, nil, 0, false
  metrics.count_break(self.url, "restart")
  self:log("info", "the engine has restarted")
end

---@private
---@param number integer at least the one that is due
---@param batch string
function Feed:apply(number, batch)
  if number > self.next then
    exact.reset(self.handle, self.rank, "gap")
    metrics.count_break(self.url, "lost")
    local cause = self.endpoints.replay and "could not be replayed"
      or "were missed, and there is no replay (--kv-replay-port)"
    self:log("warning", ("batches %d to %d %s"):format(self.next, number - 1, cause))
  end
  self.next, self.last_hash, self.is_unsure = number + 1, hash(batch), false
  local applied, orphaned, ignored, malformed = exact.apply(self.handle, self.rank, batch)
  metrics.count_events(self.url, applied, orphaned, ignored, malformed)
  if malformed > 0 then
    self:log("warning", ("dropped %d malformed from batch %d"):format(malformed, number))
  end
end

-- After a new connection the last known batch is asked for again. Its time stamp makes it one that
-- no other process has sent.
---@private
---@return "done"|"again"|"failed"
function Feed:replay_once()
  local socket, first = self:connect("dealer", self.endpoints.replay), self.next
  if not (socket and socket:send("", sequence.encode(self.is_unsure and first - 1 or first))) then
    return "failed"
  end
  local deadline = system.monotonic() + REPLAY_TIMEOUT
  while true do
    local news, frames = self:receive(socket, deadline)
    local has_advanced = self.next > first
    if news ~= "message" then
      return has_advanced and not self.has_left and "again" or "failed"
    end
    -- Later versions put a topic before these two.
    local label, batch = frames[#frames - 1], frames[#frames]
    local number = sequence.decode(label)
    local is_check = self.is_unsure and number == first - 1
    if self.is_unsure and label == sequence.END or is_check and hash(batch) ~= self.last_hash then
      self:start_over()
      return "again"
    elseif label == sequence.END then
      return "done"
    elseif not number then
      self:note_malformed()
    elseif is_check then
      self.is_unsure = false
    elseif number > self.next and has_advanced then
      return "again"
    elseif number >= self.next then
      self:apply(number, batch)
      deadline = system.monotonic() + REPLAY_TIMEOUT
    end
  end
end

---@private
---@return boolean has_caught_up
function Feed:replay()
  if not self.endpoints.replay then
    return false
  end
  self:set_link("syncing")
  local outcome, rounds = "again", 0
  while outcome == "again" and rounds < MAX_REPLAY_ROUNDS do
    outcome, rounds = self:replay_once(), rounds + 1
  end
  self:close("dealer")
  self.replayed_to = self.is_unsure and 0 or self.next
  if outcome ~= "done" and not self.has_left then
    self:log("warning", "no whole answer from the replay at " .. self.endpoints.replay)
  end
  return outcome == "done"
end

---@private
---@param number integer
---@param batch string
function Feed:take_live(number, batch)
  local was_replayed = number > self.last_live and number < self.replayed_to
  local is_repeat = number == self.next - 1 and hash(batch) == self.last_hash
  self.last_live = number
  if number < self.next and not (was_replayed or is_repeat) then
    self:start_over()
  end
  if number > self.next then
    metrics.count_break(self.url, "gap")
    self:replay()
  end
  if number >= self.next and not self.has_left then
    self:apply(number, batch)
  end
  self:set_link("exact")
end

-- Returns when the connection ends. ZeroMQ would make a new one, but not after a frame that is too
-- large, and it would mix the messages of two processes.
---@private
---@param socket perigee.core.ZmqSocket
function Feed:listen(socket)
  local warn_at = system.monotonic() + CONNECT_WARNING_SECONDS ---@type number?
  self.is_unsure, self.last_live, self.replayed_to = self.next > 0, -1, 0
  repeat
    local news, frames = self:receive(socket, warn_at)
    local number = #frames == 3 and sequence.decode(frames[2])
    warn_at = nil
    if not news then
      self:log("warning", "no connection; is the engine's --kv-events-config set?")
    elseif news == "connected" then
      self:set_link("syncing")
      if self:replay() then
        self:set_link("exact")
      end
    elseif number then
      self:take_live(number, frames[3])
    elseif news == "message" then
      self:note_malformed()
    end
  until news == "disconnected" or news == "closed"
end

---@private
function Feed:run()
  local quick_ends = 0
  while not self.has_left do
    local socket, began = self:connect("sub", self.endpoints.events), system.monotonic()
    if socket then
      self:listen(socket)
    end
    self:close("sub")
    self:set_link("disconnected")
    -- Something that is no publisher hangs up at once, every time.
    quick_ends = system.monotonic() - began < 1 and quick_ends + 1 or 0
    local pause = backoff.doubled(RECONNECT_SECONDS, RETRY_SECONDS, quick_ends / 2)
    if pause == RETRY_SECONDS then
      self:log("warning", "every connection ends at once; is that a ZeroMQ publisher?")
    end
    task.sleep(pause)
  end
end

-- From here on the feed leaves the index alone.
function Feed:leave()
  self.has_left = true
  self:close("sub")
  self:close("dealer")
end

---@param handle perigee.core.Backend
---@param url string
---@param rank integer
---@param endpoints perigee.KvEndpoints
---@return perigee.Feed
function M.start(handle, url, rank, endpoints)
  local feed = { handle = handle, url = url, rank = rank, endpoints = endpoints, sockets = {} }
  feed.next, feed.last_live, feed.replayed_to, feed.rested_at = 0, -1, 0, 0
  task.spawn(Feed.run, setmetatable(feed, Feed))
  return feed
end

return M
