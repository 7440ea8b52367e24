-- One request's way through the cache: an identical request in flight, the exact tier, the
-- semantic tier, and after a miss the storing of its answer.
local accept = require("semantic_cache.accept")
local answers = require("semantic_cache.answers")
local embedder = require("semantic_cache.embedder")
local entries = require("semantic_cache.entries")
local keys = require("semantic_cache.keys")
local partition_of = require("semantic_cache.partition")
local perigee = require("perigee")
local text_of = require("semantic_cache.text")

---@class semantic_cache.Hit
---@field tier "exact"|"shared"|"semantic"
---@field similarity number
---@field entry semantic_cache.Entry

---@class semantic_cache.Lookup
---@field req perigee.Request
---@field opts table
---@field threshold number
---@field keys semantic_cache.Keys
---@field body_hash integer
---@field destination string
---@field lead? perigee.Lead
---@field text? string
---@field vector? perigee.Vector
---@field partition? string where the vector belongs
local Lookup = {}
Lookup.__index = Lookup

---@param req perigee.Request
---@return string
local function destination_of(req)
  return table.concat({ req.path, req.query or "", req.pinned or "" }, "\n")
end

---@param req perigee.Request
---@param threshold number
---@param opts table
---@return semantic_cache.Lookup? lookup nil if the request cannot be cached
function Lookup.new(req, threshold, opts)
  local partition, body = partition_of(req, opts), req:body()
  if type(partition) ~= "string" then
    error("the partition hook must return a string, not " .. type(partition), 0)
  end
  local found = #body <= opts.max_request_size and keys.of(req, partition)
  if not found then
    return nil
  end
  local lookup = { req = req, opts = opts, threshold = threshold, keys = found }
  lookup.body_hash, lookup.destination = perigee.hash(body), destination_of(req)
  return setmetatable(lookup, Lookup)
end

-- Lets the identical requests go on: with this value, or without one each on its own.
---@param value? string
function Lookup:release(value)
  if self.lead then
    self.lead:finish(value)
    self.lead = nil
  end
end

-- The flight comes first, and its leader stores before it finishes, so no request falls between
-- the two. Its key has the priority, or an urgent request could wait for one that is queued.
---@return semantic_cache.Hit?
function Lookup:find_same()
  local flight = ("semantic_cache:%s:%s"):format(self.keys.exact, self.req.priority)
  local lead, value = perigee.flight(flight, self.opts.share_wait)
  local tier = value and "shared" or "exact"
  self.lead, value = lead, value or entries.get(self.keys.exact)
  local entry = entries.decode(value)
  if entry then
    self:release(value)
    return { tier = tier, similarity = 1, entry = entry }
  end
end

---@return string? why_not
function Lookup:embed()
  local question = self.keys.question
  local text = question and text_of(self.req, question, self.opts)
  if text and type(text) ~= "string" then
    error("the text hook must return a string or nil, not " .. type(text), 0)
  elseif not text or not text:find("%S") then
    return "no_text"
  end
  local embedding, why_not = embedder.embed(self.req, text, self.opts)
  if embedding then
    self.text, self.vector = text, embedding.vector
    self.partition = keys.digest({ self.keys.context, unpack(embedding.identity) })
  end
  return why_not
end

-- Such a hit is not stored under this request's key, so that no chain of near questions forms.
---@return semantic_cache.Hit?
function Lookup:find_similar()
  local req, why_not = self.req, self:embed()
  if why_not then
    return req:note("cache_exact_only", why_not)
  end
  for _, match in ipairs(entries.near(self.partition, self.vector, self.threshold)) do
    local entry, similarity = entries.decode(match.value), math.min(match.similarity, 1)
    if entry then
      local accepted, reason = accept(req, {
        asked = self.text,
        stored = entry.text,
        similarity = similarity,
        age = perigee.now() - entry.stored_at,
        answer = entry.answer,
      }, self.opts)
      if accepted then
        self:release() -- the others may have another threshold
        return { tier = "semantic", similarity = similarity, entry = entry }
      end
      req:note("cache_refused", tostring(reason or "accept"))
    end
  end
end

-- Waits.
---@return semantic_cache.Hit?
function Lookup:find()
  return self:find_same() or self:find_similar()
end

-- A script may have turned elsewhere since the lookup, as one does to spill over. Such an answer,
-- like that of a spare with another model, must not outlast the trouble that caused it.
---@param backend? perigee.Backend the one that answered
---@return boolean
function Lookup:is_as_keyed(backend)
  local req = self.req
  return backend ~= nil
    and backend.model == req.model
    and not (backend.fallback_only and backend.upstream_model)
    and destination_of(req) == self.destination
    and perigee.hash(req:body()) == self.body_hash
end

-- After a miss. Waits.
---@param result perigee.Result
function Lookup:conclude(result)
  local req, ttl = self.req, self.opts.ttl
  local answer = self:is_as_keyed(result.backend)
    and answers.read(result, req.stream, self.keys.choices)
  if answer then
    local value = entries.encode(answer, self.text)
    entries.put(self.keys.exact, value, {
      ttl = ttl > 0 and ttl or nil,
      tags = { model = req.model, caller = req.caller },
      partition = self.partition,
      vector = self.vector,
    })
    self:release(value)
  elseif result.outcome ~= "client_left" then
    self:release() -- otherwise the longest waiter takes over
  end
end

return Lookup
