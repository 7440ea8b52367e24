-- production-stack's types of model, and the smallest real request that each can answer.
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local M = {}

local MESSAGES = { { role = "user", content = "Hello" } }
local CHAT = { path = "/v1/chat/completions", body = { messages = MESSAGES, max_tokens = 3 } }

-- A type without a body is asked with a form.
local TYPES = {
  chat = CHAT,
  vision = CHAT,
  completion = { path = "/v1/completions", body = { prompt = "Hello", max_tokens = 3 } },
  embeddings = { path = "/v1/embeddings", body = { input = "Hello" } },
  rerank = { path = "/v1/rerank", body = { query = "Hello", documents = { "Hello" } } },
  score = { path = "/v1/score", body = { text_1 = "Hello", text_2 = "Hello" } },
  messages = { path = "/v1/messages", body = { messages = MESSAGES, max_tokens = 3 } },
  transcription = { path = "/v1/audio/transcriptions" },
}

M.NAMES = tables.sorted_keys(TYPES)

local BOUNDARY = "perigee-health-check"
local SAMPLE_RATE, SAMPLE_BYTES, SILENT_SAMPLES = 16000, 2, 1600

---@param value integer
---@param bytes integer
---@return string
local function little_endian(value, bytes)
  return bytes == 0 and ""
    or string.char(value % 256) .. little_endian(math.floor(value / 256), bytes - 1)
end

---@param name string
---@param content string
---@return string
local function riff_chunk(name, content)
  return name .. little_endian(#content, 4) .. content
end

---@return string
local function silent_wav()
  local format = table.concat({
    little_endian(1, 2), -- PCM
    little_endian(1, 2), -- channels
    little_endian(SAMPLE_RATE, 4),
    little_endian(SAMPLE_RATE * SAMPLE_BYTES, 4),
    little_endian(SAMPLE_BYTES, 2),
    little_endian(8 * SAMPLE_BYTES, 2),
  })
  local samples = ("\0"):rep(SILENT_SAMPLES * SAMPLE_BYTES)
  return riff_chunk("RIFF", "WAVE" .. riff_chunk("fmt ", format) .. riff_chunk("data", samples))
end

---@param model string
---@return string
local function form(model)
  return table.concat({
    "--" .. BOUNDARY,
    'Content-Disposition: form-data; name="model"',
    "",
    model,
    "--" .. BOUNDARY,
    'Content-Disposition: form-data; name="file"; filename="silence.wav"',
    "Content-Type: audio/wav",
    "",
    silent_wav(),
    "--" .. BOUNDARY .. "--",
    "",
  }, "\r\n")
end

---@param entry perigee.BackendEntry
---@param model string
---@return string?
function M.of(entry, model)
  return (entry.by_model and entry.by_model[model] or entry).model_type
end

---@param name string
---@param model string
---@return perigee.EngineCall # without its timeout
function M.call(name, model)
  local kind = TYPES[name]
  if not kind.body then
    local content_type = "multipart/form-data; boundary=" .. BOUNDARY
    return { path = kind.path, body = form(model), content_type = content_type }
  end
  local body = tables.copy(kind.body)
  body.model = model
  return { path = kind.path, body = json.encode(body) }
end

return M
