-- `perigee.store` and `perigee.vectors`.
local arguments = require("perigee.util.arguments")
local labels = require("perigee.store.labels")
local vectors = require("perigee.api.vectors")
local waiting = require("perigee.api.waiting")

local M = {}

local RECORD = {}
local MAX_LIMIT = 100
local SET_FIELDS = { ttl = "number", tags = "table", partition = "string", vector = "table" }
local SEARCH_FIELDS = { threshold = "number", limit = "number" }

local Store = {}
local metatable = { __index = Store, __metatable = "store" }

---@param store any
---@return { name: string, services: perigee.Services }
local function record_of(store)
  return type(store) == "table" and rawget(store, RECORD)
    or error("this needs a store from perigee.store, as in store:get(key)", 0)
end

---@param store perigee.Store
---@param title string for messages
---@param call perigee.core.StoreCall
---@return any result
---@return string? reason
local function await(store, title, call)
  local record = record_of(store)
  local services = record.services
  local context, left = waiting.begin(services, title)
  call.name, call.now, call.timeout = record.name, services.now(), left
  return waiting.finish(context, call.now, services.store.run(call))
end

---@param tags? table
---@return string
local function encode_tags(tags)
  arguments.check("the tags", tags, "table|nil")
  local text, problem = labels.encode_tags(tags or {})
  return text or error(problem, 0)
end

function Store:get(key)
  record_of(self)
  arguments.check("the key", key, "string")
  return await(self, "store:get", { verb = "get", key = key })
end

function Store:set(key, value, options)
  record_of(self)
  options = options or {}
  arguments.check("the key", key, "string")
  arguments.check("the value", value, "string")
  arguments.check_fields("store:set", options, SET_FIELDS)
  if options.ttl and options.ttl <= 0 then
    error("ttl must be a number of seconds above 0", 0)
  end
  return await(self, "store:set", {
    verb = "set",
    key = key,
    value = value,
    ttl = options.ttl,
    tags = encode_tags(options.tags),
    partition = options.partition or "",
    vector = options.vector and vectors.bytes_of(options.vector),
  })
end

function Store:delete(key)
  record_of(self)
  arguments.check("the key", key, "string")
  local count, reason = await(self, "store:delete", { verb = "delete", key = key })
  return count and count > 0, reason
end

function Store:purge(tags)
  return await(self, "store:purge", { verb = "purge", tags = encode_tags(tags) })
end

function Store:size()
  local record = record_of(self)
  return record.services.store.size(record.name)
end

---@param store perigee.Store
---@param partition string
---@param vector perigee.Vector
---@param options? perigee.SearchOptions
---@return perigee.Match[]? matches
---@return string? reason
local function search(store, partition, vector, options)
  options = options or {}
  arguments.check("the partition", partition, "string")
  arguments.check_fields("perigee.vectors.search", options, SEARCH_FIELDS)
  local limit = options.limit or 1
  if limit < 1 or limit > MAX_LIMIT or limit % 1 ~= 0 then
    error(("limit must be a whole number from 1 to %d"):format(MAX_LIMIT), 0)
  end
  return await(store, "perigee.vectors.search", {
    verb = "search",
    partition = partition,
    vector = vectors.bytes_of(vector),
    threshold = options.threshold or -1,
    limit = limit,
  })
end

---@return perigee.Vectors
function M.vectors()
  return { new = vectors.new, similarity = vectors.similarity, search = search }
end

---@param services perigee.Services
---@return fun(name: string): perigee.Store
function M.new(services)
  return function(name)
    if not labels.is_name(name) then
      error("a store's name must be " .. labels.NAME_RULE, 0)
    end
    services.store.want()
    return setmetatable({ [RECORD] = { name = name, services = services } }, metatable)
  end
end

return M
