-- Embeddings, rerank and score: requests that cost a prefill and generate nothing.
local answer = require("perigee.exchange.answer")
local fields = require("perigee.engine.fields")
local jobs = require("perigee.engine.jobs")
local json = require("perigee.core.json")
local prompts = require("perigee.engine.prompts")
local tokenizer = require("perigee.engine.tokenizer")
local vectors = require("perigee.engine.vectors")

local M = {}

local DIMENSIONS, MAX_DIMENSIONS = 384, 4096

-- Returns once the engine has read every input.
---@param s perigee.engine.State
---@param body table
---@param inputs integer[][]
---@return table usage
local function prefill(s, body, inputs)
  local tokens = 0
  for _, ids in ipairs(inputs) do
    jobs.submit(s, jobs.chain(s, body, ids), #ids, 0)
    tokens = tokens + #ids
  end
  jobs.wait(s)
  return { prompt_tokens = tokens, total_tokens = tokens }
end

---@param s perigee.engine.State
---@param id_prefix string
---@param data table[]
---@param usage table
local function send_list(s, id_prefix, data, usage)
  usage.completion_tokens, usage.prompt_tokens_details = 0, json.null
  local document = {
    id = id_prefix .. jobs.request_id(s),
    object = "list",
    created = os.time(),
    model = s.driver.settings.model,
    data = data,
    usage = usage,
  }
  answer.send(s, 200, json.encode(document))
end

---@param s perigee.engine.State
---@param body table
function M.embeddings(s, body)
  local inputs = prompts.many(body, "input", s.driver.settings.max_model_len, 0)
  local dimensions = fields.integer(body, "dimensions", 1, MAX_DIMENSIONS) or DIMENSIONS
  local format = fields.optional(body, "encoding_format", "string") or "float"
  if format ~= "float" and format ~= "base64" then
    fields.refuse("encoding_format", 'encoding_format must be "float" or "base64".')
  end
  local usage, data = prefill(s, body, inputs), {}
  for i, ids in ipairs(inputs) do
    local vector = vectors.embed(tokenizer.decode(ids), dimensions)
    local embedding = format == "base64" and vectors.base64(vector) or vector
    data[i] = { index = i - 1, object = "embedding", embedding = embedding }
  end
  send_list(s, "embd-", data, usage)
end

-- Scores one query against every document, or each query against its own.
---@param s perigee.engine.State
---@param body table
---@param query_name string
---@param document_name string
---@return number[] scores
---@return table usage
---@return string[] documents
local function score_pairs(s, body, query_name, document_name)
  local queries = fields.strings(body, query_name, prompts.MAX_SEQUENCES)
  local documents = fields.strings(body, document_name, prompts.MAX_SEQUENCES)
  if #queries == 0 or #documents == 0 then
    local name = #queries == 0 and query_name or document_name
    fields.refuse(name, name .. " needs at least one text.")
  elseif #queries > 1 and #queries ~= #documents then
    fields.refuse(query_name, "Input lengths must be either 1:1, 1:N or N:N.")
  end
  local inputs, scores = {}, {}
  for i, document in ipairs(documents) do
    local query = queries[i] or queries[1]
    local pair = query .. tokenizer.END .. document
    inputs[i] = prompts.one(pair, document_name, s.driver.settings.max_model_len, 0)
    scores[i] =
      vectors.similarity(vectors.embed(query, DIMENSIONS), vectors.embed(document, DIMENSIONS))
  end
  return scores, prefill(s, body, inputs), documents
end

---@param s perigee.engine.State
---@param body table
function M.score(s, body)
  local scores, usage = score_pairs(s, body, "text_1", "text_2")
  local data = {}
  for i, score in ipairs(scores) do
    data[i] = { index = i - 1, object = "score", score = score }
  end
  send_list(s, "score-", data, usage)
end

---@param s perigee.engine.State
---@param body table
function M.rerank(s, body)
  fields.required(body, "query", "string")
  local top_n = fields.integer(body, "top_n", 0) or 0
  local scores, usage, documents = score_pairs(s, body, "query", "documents")
  local results = {}
  for i, score in ipairs(scores) do
    results[i] = { index = i - 1, document = { text = documents[i] }, relevance_score = score }
  end
  table.sort(results, function(a, b)
    if a.relevance_score ~= b.relevance_score then
      return a.relevance_score > b.relevance_score
    end
    return a.index < b.index
  end)
  while top_n > 0 and #results > top_n do
    results[#results] = nil
  end
  local id, model = "rerank-" .. jobs.request_id(s), s.driver.settings.model
  answer.send(s, 200, json.encode({ id = id, model = model, usage = usage, results = results }))
end

return M
