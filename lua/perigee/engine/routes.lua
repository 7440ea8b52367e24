-- The simulated engine's routes. The handler of a POST gets the decoded body.
local answer = require("perigee.exchange.answer")
local fields = require("perigee.engine.fields")
local generation = require("perigee.engine.generation")
local json = require("perigee.core.json")
local peers = require("perigee.engine.handoff.peers")
local pooling = require("perigee.engine.pooling")
local prompts = require("perigee.engine.prompts")
local system = require("perigee.core.system")
local tokenizer = require("perigee.engine.tokenizer")

local METRICS_HEADERS = { ["content-type"] = "text/plain; version=0.0.4; charset=utf-8" }

---@param handler fun(s: perigee.engine.State, body: table)
---@return table
local function post(handler)
  return {
    ---@param s perigee.engine.State
    POST = function(s)
      local body, problem = json.decode(s.host.request.body(s))
      if problem then
        fields.refuse(nil, ("The body is not valid JSON: %s."):format(problem))
      elseif fields.kind(body) ~= "object" then
        fields.refuse(nil, "The body must be a JSON object.")
      end
      local model = fields.optional(body, "model", "string") or ""
      if model ~= "" and model ~= s.driver.settings.model then
        fields.refuse("model", ("The model `%s` does not exist."):format(model), 404)
      end
      return handler(s, body)
    end,
  }
end

---@param s perigee.engine.State
---@param body table
local function tokenize(s, body)
  local text = body.messages and prompts.render_chat(body)
    or fields.required(body, "prompt", "string")
  local ids, context = json.array(tokenizer.encode(text)), s.driver.settings.max_model_len
  answer.send(s, 200, json.encode({ count = #ids, max_model_len = context, tokens = ids }))
end

---@param s perigee.engine.State
---@param body table
local function detokenize(s, body)
  local ids = prompts.check_ids(fields.required(body, "tokens", "array"), "tokens")
  answer.send(s, 200, json.encode({ prompt = tokenizer.decode(ids) }))
end

---@param s perigee.engine.State
local function models(s)
  local card = {
    id = s.driver.settings.model,
    object = "model",
    created = os.time(),
    owned_by = "vllm", -- routers tell an engine's kind from this
    root = "perigee/simulated",
    parent = json.null,
    max_model_len = s.driver.settings.max_model_len,
    permission = json.array(),
    simulated = true,
  }
  answer.send(s, 200, json.encode({ object = "list", data = { card } }))
end

---@param s perigee.engine.State
local function metrics(s)
  answer.send(s, 200, s.driver.metrics:render(s.driver.scheduler), METRICS_HEADERS)
end

---@param s perigee.engine.State
local function health(s)
  answer.send(s, 200, "", { ["content-type"] = "text/plain" })
end

---@param s perigee.engine.State
local function version(s)
  answer.send(s, 200, json.encode({ version = system.version .. "+perigee.simulated" }))
end

---@type perigee.Routes
return {
  ["/v1/chat/completions"] = post(generation.chat),
  ["/v1/completions"] = post(generation.completion),
  ["/v1/embeddings"] = post(pooling.embeddings),
  ["/v1/rerank"] = post(pooling.rerank),
  ["/rerank"] = post(pooling.rerank),
  ["/v1/score"] = post(pooling.score),
  ["/score"] = post(pooling.score),
  ["/tokenize"] = post(tokenize),
  ["/detokenize"] = post(detokenize),
  [peers.PATH] = post(peers.serve),
  ["/v1/models"] = { GET = models },
  ["/metrics"] = { GET = metrics },
  ["/health"] = { GET = health },
  ["/version"] = { GET = version },
}
