-- Answers repeated chats from a cache. A semantic_cache.lua in your script directory replaces this
-- file, and lib/semantic_cache/NAME.lua there replaces that part of it, such as the hooks
-- `eligible`, `partition`, `text` and `accept`. See docs/semantic-cache.md.
local Lookup = require("semantic_cache.lookup")
local controls = require("semantic_cache.controls")
local eligible = require("semantic_cache.eligible")
local embedder = require("semantic_cache.embedder")
local entries = require("semantic_cache.entries")
local metrics = require("semantic_cache.metrics")
local perigee = require("perigee")
local replay = require("semantic_cache.replay")

local CHAT = "/v1/chat/completions"
local MIB = 2 ^ 20

---@type perigee.Script
return {
  priority = -math.huge, -- after the user's own before_route
  on_error = "skip", -- the engine can always answer

  options = {
    model = { default = "all-MiniLM-L6-v2", help = "the model that embeds" },
    embedding_url = { type = "string", secret = true, help = "where, if not in the fleet" },
    embedding_key = { type = "string", secret = true, help = "the key for that URL" },
    threshold = { default = 0.95, min = 0, max = 1, help = "the lowest similarity of a hit" },
    ttl = { default = 86400, min = 0, help = "seconds that an answer is kept; 0 for no limit" },
    embed_timeout = { default = 0.5, min = 0.001, help = "seconds to wait for an embedding" },
    embed_rest = { default = 5, min = 0, help = "seconds until a failed embedder is probed" },
    embed_tokens = { default = 256, min = 8, type = "integer", help = "what the embedder reads" },
    share_wait = { default = 30, min = 0, help = "seconds to wait for an identical request" },
    max_request_size = { default = 8 * MIB, min = 1, type = "integer", help = "in bytes" },
    max_answer_size = { default = 4 * MIB, min = 1, type = "integer", help = "in bytes, as sent" },
  },

  init = function(opts)
    embedder.check(opts)
    metrics.start()
  end,

  before_route = function(req, opts)
    -- A hit skips on_response and on_chunk, so it is in no form for another route's client.
    if req.path ~= CHAT or req.entry_path ~= CHAT or req.method ~= "POST" then
      return
    end
    local wishes, mistake = controls.take(req)
    if not wishes then
      return req:respond(400, mistake)
    end
    local began = perigee.now()
    local threshold = wishes.threshold or opts.threshold
    local lookup = not wishes.skips and eligible(req, opts) and Lookup.new(req, threshold, opts)
    if not lookup then
      return metrics.count_skip(req)
    end

    req.ctx.semantic_cache = lookup
    local hit = lookup:find()
    metrics.count_lookup(req, hit, perigee.now() - began)
    if hit then
      req.ctx.semantic_cache = nil
      return replay(req, hit)
    end
    req:set_header("accept-encoding", nil) -- a compressed answer could not be read
    req:capture(opts.max_answer_size)
  end,

  on_finish = function(req, result)
    local lookup = req.ctx.semantic_cache
    if lookup then
      lookup:conclude(result)
      metrics.show_size(entries.count())
    end
  end,

  on_tick = function(opts)
    metrics.show_size(entries.count())
    embedder.watch(opts)
  end,
}
