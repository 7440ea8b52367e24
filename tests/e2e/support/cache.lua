-- A router with the semantic cache on, an engine that numbers its answers, and a mock embedder.
local e2e = require("support")

local M = { EMBEDDER = "all-MiniLM-L6-v2" }

-- Texts about France point one way, "roughly" turns them by a cosine of 0.96, and all others
-- point elsewhere.
function M.embed(call)
  local text = call.json.input
  local vector = not text:find("France") and { 0, 0, 1 }
    or text:find("roughly") and { 0.96, 0.28, 0 }
    or { 1, 0, 0 }
  call:reply(200, { data = { { embedding = vector } }, model = call.json.model })
end

function M.number_answers(call)
  call:answer({ "Answer ", tostring(#call.mock.calls) })
end

-- The fields of a chat whose one message is `text`.
function M.asking(text, fields)
  local body = { messages = { { role = "user", content = text } } }
  for name, value in pairs(fields or {}) do
    body[name] = value
  end
  return body
end

-- The options are the router's, and `engine`, `embedder` (for the URL) and `dir`.
function M.start(options)
  options = options or {}
  local engine = options.engine or e2e.mock({ handler = M.number_answers, owned_by = "vllm" })
  local args = {
    "--feature-gates=SemanticCache=true",
    "--semantic-cache-dir=" .. (options.dir or e2e.directory()).path,
    "--set=semantic_cache.embed_timeout=10",
    unpack(options.args or {}),
  }
  if options.embedder then
    args[#args + 1] = "--semantic-cache-embedding-url=" .. options.embedder.url
  end
  local router = e2e.router({
    backends = { engine },
    scripts = options.scripts,
    policy = options.policy,
    workers = options.workers or 2,
    admin = true,
    args = args,
  })
  return router, engine
end

-- The tier that answered, or "miss"; and the response. Whether an answer comes from the store or
-- from the request that is just storing it is a matter of timing, so "shared" counts as "exact".
function M.tier(response)
  assert(response.status == 200, response.body)
  local tier = response.headers["x-semantic-cache"] or "miss"
  return tier == "shared" and "exact" or tier, response
end

function M.ask(router, text, fields, headers)
  return (M.tier(router:chat(M.asking(text, fields), headers)))
end

-- Returns once the answer is in the store, which a repeat waits for.
function M.fill(router, text, fields, headers)
  assert(M.ask(router, text, fields, headers) == "miss", "it was cached already")
  assert(M.ask(router, text, fields, headers) == "exact", "it was not stored")
end

return M
