-- For the specs about precise mode: `local precise = require("support.precise")`.
local assert = require("luassert")
local e2e = require("support")
local engines = require("support.engines")
local http = require("support.http")
local samples = require("support.samples")
local scripted = require("support.scripted")

local M = {}

-- Takes the backend with most of the prompt, and the first on a tie. With `x-peek` it sends
-- nothing, and answers with what it sees.
local POLICY = [[return { route = function(req, backends)
  local cached, best = {}, 1
  for i, backend in ipairs(backends) do
    cached[i] = req:cached_tokens(backend)
    best = cached[i] > cached[best] and i or best
  end
  if req:header("x-peek") then
    local pending = backends[1].pending_tokens
    return req:respond(200, { tokens = req:prompt_tokens(), cached = cached, pending = pending })
  end
  return backends[tonumber(req:header("x-to")) or best]
end }]]

-- `backends` are as in a configuration file. Options: files, args, policy.
function M.router(backends, options)
  options = options or {}
  local scripts = e2e.directory({ ["warmest.lua"] = POLICY })
  for name, code in pairs(options.files or {}) do
    scripts:write(name, scripted.source(code))
  end
  local config = e2e.directory():write("config.json", http.encode({ backends = backends }))
  return e2e.router({
    scripts = scripts,
    policy = options.policy or "warmest",
    workers = options.workers or 1,
    admin = true,
    args = { "--precise", "--tokenize-timeout=10", "--config", config, unpack(options.args or {}) },
  })
end

function M.backend(server, publisher)
  return { url = server.url, kv_events = publisher.port, kv_replay = publisher.replay_port }
end

-- A simulated engine that publishes. `engine.publisher` has the ports.
function M.engine(args)
  local engine = e2e.engine({
    "--model=m",
    "--kv-events-port=0",
    "--kv-replay-port=0",
    unpack(args or { "--no-delay" }),
  })
  engine.publisher = {
    port = tonumber(engine:wait_for_log("publishing KV events"):match(":(%d+)%s*$")),
    replay_port = tonumber(engine:wait_for_log("replaying KV events"):match(":(%d+)%s*$")),
  }
  return engine
end

-- The ids from `first` to `last`, after those of `before`.
function M.ids(first, last, before)
  local ids = { unpack(before or {}) }
  for id = first, last do
    ids[#ids + 1] = id
  end
  return ids
end

-- Blocks as the latest vLLM tells of them.
function M.stored(hashes, parent, ids, more)
  local event = {
    type = "BlockStored",
    block_hashes = hashes,
    parent_block_hash = parent or false,
    token_ids = ids,
    block_size = math.floor(#ids / #hashes),
    lora_id = false,
    medium = "GPU",
    lora_name = false,
  }
  for name, value in pairs(more or {}) do
    event[name] = value
  end
  return event
end

function M.removed(hashes, medium, group)
  return {
    type = "BlockRemoved",
    block_hashes = hashes,
    medium = medium or "GPU",
    group_idx = group,
  }
end

-- What the policy sees of a body: `tokens`, `cached` by backend, and the first one's `pending`.
function M.peek(router, body)
  body.model = body.model or "m"
  local path = body.messages and "/v1/chat/completions" or "/v1/completions"
  local response = router:post(path, body, { ["x-peek"] = "1" })
  assert(response.status == 200, response.body)
  return response.json
end

function M.wait_cached(router, expected, body)
  e2e.eventually(function()
    assert.same(expected, M.peek(router, body).cached)
  end)
end

-- Waits until /admin/backends has these values for the backend's `precise`.
function M.wait_for(router, server, expected)
  e2e.eventually(function()
    local shown, seen = engines.row(router, server).precise, {}
    for name in pairs(expected) do
      seen[name] = shown[name]
    end
    assert.same(expected, seen)
  end)
end

function M.wait_count(router, expected, name, labels)
  e2e.eventually(function()
    assert.equal(expected, samples.scrape(router):sum(name, labels) or 0)
  end)
end

-- Dispatches so far, by basis.
function M.bases(router)
  local page, name, counts = samples.scrape(router), "perigee_precise_dispatches_total", {}
  for _, basis in ipairs(page:values(name, "basis")) do
    counts[basis] = page:sum(name, { basis = basis })
  end
  return counts
end

return M
