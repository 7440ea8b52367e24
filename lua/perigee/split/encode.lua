-- The encode stage, as vLLM's encoder proxy has it: each image, video or sound goes to an encoder
-- by itself. The embeddings travel through the engines' own connector.
local choice = require("perigee.split.choice")
local core_trace = require("perigee.core.trace")
local edits = require("perigee.exchange.edits")
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local M = {}

local MAX_REQUESTS = 16
local MEDIA = tables.set_of({ "image_url", "video_url", "audio_url", "input_audio" })
-- These change how media are processed, and so the key of their embeddings.
local SHARED_MEMBERS = { "mm_processor_kwargs", "media_io_kwargs" }
local NONE = {}

---@param value any
---@return table
local function list_of(value)
  return type(value) == "table" and value or NONE
end

---@param raw string? JSON
---@return fun(): string? none unless it is an array
local function entries_of(raw)
  return raw and raw:sub(1, 1) == "[" and json.each_raw(raw) or function() end
end

---@param s perigee.State
---@return string[][] parts for each request, as the client wrote them
local function find_media(s)
  local raw, groups, count = s.host.request.get_raw(s, "messages"), {}, 0
  if not (raw and (raw:find('_url"', 1, true) or raw:find('"input_audio"', 1, true))) then
    return NONE
  end
  for message in entries_of(raw) do
    for part in entries_of(json.get_raw(message, "content")) do
      if MEDIA[json.get(part, "type")] then
        local at = count % MAX_REQUESTS + 1
        groups[at], count = groups[at] or {}, count + 1
        table.insert(groups[at], part)
      end
    end
  end
  return groups
end

---@param attempt perigee.Attempt
---@param parts string[]
---@param index integer from 0
---@return perigee.Stage?
local function send(attempt, parts, index)
  local s = attempt.s
  local request = s.host.request
  local content = json.raw("[" .. table.concat(parts, ",") .. "]")
  local body =
    { model = s.model, messages = { { role = "user", content = content } }, max_tokens = 1 }
  for _, name in ipairs(SHARED_MEMBERS) do
    local raw = request.get_raw(s, name)
    body[name] = raw and json.raw(raw)
  end
  local id = ("%s:%d:%s"):format(
    request.header(s, "x-request-id"),
    index,
    core_trace.random_id():sub(-6)
  )
  local outer = edits.open(s)
  edits.set_body(s, body)
  local stage = attempt:ask("encode", { request_id = id })
  edits.close(s, outer)
  return stage
end

-- Without media there is nothing to do, and without an encoder the engines encode by themselves.
---@param attempt perigee.Attempt
---@return boolean ok
function M.run(attempt)
  local s, stages, merged = attempt.s, {}, "{}"
  local is_wanted = s.dialect.takes_messages[s.path] and choice.has(s, attempt.pool, "encode")
  for i, parts in ipairs(is_wanted and find_media(s) or NONE) do
    stages[i] = send(attempt, parts, i - 1)
    if not stages[i] then
      return false
    end
  end
  for _, stage in ipairs(stages) do
    local is_there, handoff = attempt:read(stage, "ec_transfer_params")
    if not is_there then
      return false
    elseif handoff and handoff ~= "null" and handoff:sub(1, 1) ~= "{" then
      attempt:reject(stage, "the encode engine's ec_transfer_params is not an object")
      return false
    end
    for hash in pairs(list_of(handoff and json.decode(handoff))) do
      merged = json.set_raw(merged, hash, json.get_raw(handoff --[[@as string]], hash))
    end
  end
  attempt.embeddings = merged ~= "{}" and merged or nil
  return true
end

return M
