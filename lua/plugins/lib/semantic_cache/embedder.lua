-- Turns text into a vector. Once the embedder has failed, no request waits for it again until a
-- probe from on_tick has had its answer in time.
local length = require("semantic_cache.length")
local perigee = require("perigee")

local log, shared = perigee.log, perigee.shared

local M = {}

local FAILED_AT = "semantic_cache:failed_at"
local ANNOUNCED = "semantic_cache:announced"
local COMPLAINED = "semantic_cache:complained"
local COMPLAINT_INTERVAL = 60
local MAX_REPLY_SIZE = 2 ^ 20
local PROBE = "Does the embedder answer a question of an ordinary length in time again?"

-- Takes a server's address, an OpenAI base URL, or the whole route.
---@param url string
---@return string
local function route_of(url)
  local base, query = url:match("^([^?]-)/*(%?.*)$")
  base = base or url:gsub("/+$", "")
  if not base:find("^%a+://[^/]+/") then
    base = base .. "/v1"
  end
  return base .. (base:find("/embeddings$") and "" or "/embeddings") .. (query or "")
end

-- Raises for options that could never work.
---@param opts table
function M.check(opts)
  if opts.embedding_url and not opts.embedding_url:find("^https?://[^/%s]%S*$") then
    error("--semantic-cache-embedding-url must be an http:// or https:// URL", 0)
  elseif opts.embedding_key and opts.embedding_key:find("%c") then
    error("--semantic-cache-embedding-key has a line break or another control character", 0)
  end
end

---@param opts table
---@return boolean
local function is_there(opts)
  if opts.embedding_url then
    return true
  end
  for _, backend in ipairs(perigee.backends(opts.model)) do
    if backend.healthy then
      return true
    end
  end
  return false
end

---@param text string
---@param opts table
---@param credential? string the client's, which the fleet's engines may need
---@return perigee.Reply? reply nil if the embedder is slow, dead or overloaded
---@return string? reason
local function call(text, opts, credential)
  local body, timeout = { model = opts.model, input = text }, opts.embed_timeout
  local reply, reason
  if opts.embedding_url then
    reply, reason = perigee.http({
      url = route_of(opts.embedding_url),
      headers = { authorization = opts.embedding_key and "Bearer " .. opts.embedding_key },
      body = body,
      timeout = timeout,
      max_size = MAX_REPLY_SIZE,
    })
  else
    reply, reason = perigee.subrequest({
      path = "/v1/embeddings",
      headers = credential and { authorization = credential },
      body = body,
      timeout = timeout,
    })
  end
  -- Any other refusal may be about one client or one text, and must not end the tier for all.
  if reply and reply.status > 500 then
    return nil, "status " .. reply.status
  end
  return reply, reason
end

---@class semantic_cache.Embedding
---@field vector perigee.Vector
---@field identity string[] vectors can be compared only if this is equal
---@field tokens? number that the embedder read

---@param reply perigee.Reply
---@param opts table
---@return semantic_cache.Embedding?
---@return string? problem
local function read(reply, opts)
  if reply.status ~= 200 then
    return nil, "status " .. reply.status
  end
  local body = reply:json()
  local item = type(body) == "table" and type(body.data) == "table" and body.data[1]
  local numbers = type(item) == "table" and item.embedding ---@type any
  if type(numbers) ~= "table" and type(numbers) ~= "string" then
    return nil, "its answer has no data[0].embedding"
  end
  local vector, problem = perigee.vectors.new(numbers)
  if not vector then
    return nil, problem
  end
  local reported = type(body.model) == "string" and body.model or ""
  return {
    vector = vector,
    identity = { opts.model, opts.embedding_url or "", reported, tostring(#numbers) },
    tokens = type(body.usage) == "table" and tonumber(body.usage.prompt_tokens) or nil,
  }
end

-- Waits, for at most `embed_timeout`.
---@param req perigee.Request
---@param text string
---@param opts table
---@return semantic_cache.Embedding?
---@return "too_long"|"no_embedder"|"embedder_down"|"embedder_error"|nil why_not
function M.embed(req, text, opts)
  if not is_there(opts) then
    return nil, "no_embedder"
  elseif not length.fits(text, opts.embed_tokens) then
    return nil, "too_long"
  elseif shared.get(FAILED_AT) then
    return nil, "embedder_down"
  end
  local reply, reason = call(text, opts, req:header("authorization"))
  if not reply then
    if shared.add(FAILED_AT, perigee.now()) then
      log.warn(
        ("the embedder failed (%s); only the exact tier is on until it is back"):format(reason)
      )
    end
    return nil, "embedder_down"
  end
  local embedding, problem = read(reply, opts)
  if not embedding then
    if shared.add(COMPLAINED, true, COMPLAINT_INTERVAL) then
      log.warn(("the embedder gave no vector for %s: %s"):format(opts.model, problem))
    end
    return nil, "embedder_error"
  elseif (embedding.tokens or 0) >= opts.embed_tokens then
    return nil, "too_long"
  end
  return embedding
end

-- Says which tiers are on whenever that changes, and probes an embedder that has failed. Waits.
---@param opts table
function M.watch(opts)
  local is_served = is_there(opts)
  local news = is_served and "the exact and the semantic tier are on, with %s"
    or "only the exact tier is on, since no healthy backend serves %s. For matches by meaning, add"
      .. " one, name another model with --semantic-cache-model, or give"
      .. " --semantic-cache-embedding-url"
  news = news:format(opts.model)
  if shared.get(ANNOUNCED) ~= news then
    shared.set(ANNOUNCED, news)
    log[is_served and "info" or "warn"](news)
  end

  local failed_at = shared.get(FAILED_AT)
  if is_served and failed_at and math.abs(perigee.now() - failed_at) >= opts.embed_rest then
    local is_back = call(PROBE, opts) ~= nil
    shared.set(FAILED_AT, not is_back and perigee.now() or nil)
    if is_back then
      log.info("the embedder is back")
    end
  end
end

return M
