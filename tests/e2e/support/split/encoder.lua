-- vLLM's encoder instance, and what an engine that reads the prompt needs of it. An embedding is
-- found by its part and by the options that it was processed with.
local cjson = require("cjson")
local rules = require("support.split.rules")

local M = {}

local IS_MEDIA = { image_url = true, video_url = true, audio_url = true, input_audio = true }

local function key_of(part, body)
  local media = part[part.type]
  local options = cjson.encode({ body.mm_processor_kwargs or 0, body.media_io_kwargs or 0 })
  return table.concat({ part.uuid or media.url or media.data, part.type, options }, " ")
end

function M.encode(call)
  local body, handles = call.json, {}
  rules.demand(not body.stream, "an encode is streamed")
  rules.demand(#body.messages == 1 and body.messages[1].role == "user", "not one user message")
  for i, part in ipairs(body.messages[1].content) do
    rules.demand(IS_MEDIA[part.type], "an encoder is sent %s", part.type)
    local id = rules.long_id()
    local handle = ('{"metadata":{"grid":[]},"peer_host":"side-channel.test","at":%s}'):format(id)
    local key, published = key_of(part, body), call.trip.embeddings
    published[key] = published[key] or {}
    published[key]["hash-" .. id] = handle
    handles[i] = ('"hash-%s":%s'):format(id, handle)
  end
  return { root = ('"ec_transfer_params":{%s}'):format(table.concat(handles, ",")) }
end

local function has_handle(given, handles)
  for hash, handle in pairs(handles) do
    if given[hash] then
      rules.demand_same(rules.exact(handle), given[hash], "an embedding's handle")
      return true
    end
  end
  return false
end

function M.demand_embeddings(call)
  local given = rules.exact(call.body).ec_transfer_params or {}
  for _, message in ipairs(call.json.messages or {}) do
    for _, part in ipairs(type(message.content) == "table" and message.content or {}) do
      if IS_MEDIA[part.type] then
        local key = key_of(part, call.json)
        local handles = rules.demand(call.trip.embeddings[key], "%s is not encoded", key)
        rules.demand(has_handle(given, handles), "ec_transfer_params lacks %s", key)
      end
    end
  end
end

return M
