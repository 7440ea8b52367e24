-- Precise mode on the control thread: keeps a feed of KV events for each rank of each backend.
local discovery = require("perigee.discovery")
local exact = require("perigee.core.exact")
local feeds = require("perigee.precise.feed")
local json = require("perigee.core.json")
local log = require("perigee.util.log")
local members = require("perigee.fleet.member")
local metrics = require("perigee.metrics.precise")
local options = require("perigee.options.precise")
local system = require("perigee.core.system")
local task = require("perigee.core.task")
local zmq = require("perigee.core.zmq")

local M = {}

local REVIEW_SECONDS = 0.2

-- The feeds log the states that they cause.
local NEWS = {
  exact = "its cache is known exactly",
  mismatch = "its KV events do not show the prompts that it answers, so its cache is estimated",
  bound = "its blocks do not fit --precise-index-size, so its cache is partly estimated",
}

---@class perigee.Subscription
---@field handle perigee.core.Backend
---@field ranks perigee.KvEndpoints[]
---@field feeds perigee.Feed[]
---@field logged? perigee.ExactState

---@type table<string, perigee.Subscription> by URL
local subscriptions = {}
---@type table<string, true>
local shared_endpoints = {}
local is_on = false

---@param entry perigee.BackendEntry
---@param ranks perigee.KvEndpoints[]
---@return perigee.Subscription
local function subscribe(entry, ranks)
  local subscription = { handle = members.open(entry), ranks = ranks, feeds = {} }
  exact.follow(subscription.handle, #ranks)
  for i, endpoints in ipairs(ranks) do
    subscription.feeds[i] = feeds.start(subscription.handle, entry.url, i - 1, endpoints)
  end
  return subscription
end

---@param url string
local function unsubscribe(url)
  for _, feed in ipairs(subscriptions[url].feeds) do
    feed:leave()
  end
  exact.follow(subscriptions[url].handle, 0)
  metrics.forget(url)
  subscriptions[url] = nil
end

-- Two engines on one host cannot both have the usual port, and nothing says which of them has.
---@param entries perigee.BackendEntry[]
---@param settings perigee.Settings
---@return table<string, perigee.KvEndpoints[]> by URL
local function find_endpoints(entries, settings)
  local wanted, owners, was_shared = {}, {}, shared_endpoints
  shared_endpoints = {}
  for _, entry in ipairs(entries) do
    wanted[entry.url] = options.endpoints_of(entry, settings)
    for _, rank in ipairs(wanted[entry.url] or {}) do
      local owner = owners[rank.events]
      if owner and not (was_shared[rank.events] or shared_endpoints[rank.events]) then
        local message = "%s and %s cannot both publish KV events at %s, so their caches are "
          .. "estimated; give each its kv_events in --config"
        system.log("warning", message:format(owner, entry.url, rank.events))
      end
      if owner then
        wanted[owner], wanted[entry.url], shared_endpoints[rank.events] = nil, nil, true
      end
      owners[rank.events] = entry.url
    end
  end
  return wanted
end

-- Makes these the backends whose events are followed.
---@param entries perigee.BackendEntry[]
---@param settings perigee.Settings
function M.follow(entries, settings)
  local wanted = find_endpoints(entries, settings)
  for url, known in pairs(subscriptions) do
    local ranks, old = wanted[url] or {}, known.ranks[1]
    if #ranks ~= #known.ranks or ranks[1].events ~= old.events or ranks[1].replay ~= old.replay then
      unsubscribe(url)
    end
  end
  for _, entry in ipairs(entries) do
    local url = entry.url
    subscriptions[url] = subscriptions[url] or wanted[url] and subscribe(entry, wanted[url])
    for _, adapter in ipairs(entry.adapters or {}) do
      exact.note_adapter(adapter)
    end
  end
end

local function review()
  for url, subscription in pairs(subscriptions) do
    exact.review(subscription.handle)
    local state = exact.state(subscription.handle)
    local blocks, block_size = exact.contents(subscription.handle)
    metrics.show_backend(url, state == "exact", blocks * block_size)
    if state ~= subscription.logged and state ~= "syncing" then
      subscription.logged = state
      if NEWS[state] then
        log.seldom(
          url .. state,
          state == "exact" and "info" or "warning",
          url .. ": " .. NEWS[state]
        )
      end
    end
  end
  metrics.show_memory(exact.bytes())
end

-- For /admin/backends.
---@param url string
---@return any
function M.describe(url)
  local subscription = subscriptions[url]
  if not subscription then
    return is_on and { state = "off" } or json.null
  end
  local blocks, block_size = exact.contents(subscription.handle)
  return {
    state = exact.state(subscription.handle),
    events = subscription.ranks[1].events,
    replay = subscription.ranks[1].replay or json.null,
    ranks = #subscription.ranks,
    blocks = blocks,
    block_size = block_size > 0 and block_size or json.null,
  }
end

-- Before discovery and the workers start.
---@param settings perigee.Settings
function M.start(settings)
  is_on = settings.precise
  if not is_on then
    return
  end
  exact.configure(settings.precise_index_size)
  -- ZeroMQ starts its threads with the first socket, and aborts if it then runs out of descriptors.
  local first = zmq.socket("dealer", 1, 1)
  if first then
    first:close()
  end
  discovery.watch(function(entries)
    M.follow(entries, settings)
  end)
  task.spawn(function()
    while true do
      review()
      task.sleep(REVIEW_SECONDS)
    end
  end)
end

return M
