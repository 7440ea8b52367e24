-- A strict engine in one role of a split fleet. It shares no code with the product. What a real
-- engine would refuse, hang on or die of is answered with 400 and kept in `world.violations`.
--
-- A request passes these points, at each of which its trip may hold or fail it:
--   encode, prefill, decode, both   it has arrived at such an engine
--   prefill_end                     the cache is ready or sent, and the reply is not
--   decode_start                    the cache is in, and there is no output yet
--   decode_output                   a stream has had some tokens
local Mock = require("support.mock")
local answers = require("support.split.answers")
local encoder = require("support.split.encoder")
local model = require("support.strict.model")
local requests = require("support.strict.requests")
local rules = require("support.split.rules")

local M = {}

local EVENTS_BEFORE_BREAK = 4

-- stylua: ignore
local KINDS = {
  vllm = {
    owned_by = "vllm",
    traits = { has_ids = true, reasoning_name = "reasoning",
      keep_stop_member = "include_stop_str_in_output" },
    members = { "kv_transfer_params", "ec_transfer_params", "vllm_xargs", "return_token_ids",
      "include_stop_str_in_output", "skip_special_tokens", "add_special_tokens" },
  },
  sglang = {
    owned_by = "sglang",
    traits = { has_ids = true, reasoning_name = "reasoning_content",
      keep_stop_member = "no_stop_trim", stop_name = "matched_stop" },
    members = { "bootstrap_host", "bootstrap_port", "bootstrap_room", "return_token_ids",
      "no_stop_trim" },
  },
  trtllm = {
    owned_by = "tensorrt_llm",
    traits = { reasoning_name = "reasoning_content" },
    members = { "disaggregated_params", "prompt_token_ids" },
  },
}
local HANDOFFS = { "kv_transfer_params", "bootstrap_room", "disaggregated_params" }

-- One for each sequence: every prompt, `n` times.
local function read_asks(call)
  local body, asks = call.json, {}
  local is_batch = type(body.prompt) == "table" and type(body.prompt[1]) ~= "number"
  for _, prompt in ipairs(is_batch and body.prompt or { body.prompt or false }) do
    local single = setmetatable({ prompt = prompt or nil }, { __index = body })
    for _ = 1, body.n or 1 do
      asks[#asks + 1] = requests.read(call.mock, call.path, single)
    end
  end
  return asks
end

-- Engines send a stream's head before they have anything to say.
local function accept(call)
  if call.json.stream and not call.has_head then
    call.has_head = true
    call:begin_stream()
  end
end

local function take_part(call)
  local protocol, role = call.world.protocol, call.role
  if role == "encode" then
    return encoder.encode(call)
  elseif role ~= "decode" and call.world.has_encoder then
    encoder.demand_embeddings(call)
  end
  if role ~= "both" then
    return protocol[role](call)
  end
  for _, name in ipairs(HANDOFFS) do
    rules.demand(call.json[name] == nil, "an unsplit request has %s", name)
  end
  return {}
end

local function generate(call)
  local trip, role = call.trip, call.role
  rules.check_members(call.json, KINDS[call.mock.kind].members)
  call.asks, call.accept = read_asks(call), accept
  trip:pass(role, call)
  local extras = take_part(call)
  call.is_local = extras.is_local
  local is_handed = role == "decode" and not extras.is_local
  local cached = is_handed and #call.asks[1].prompt or answers.CACHED_TOKENS
  extras.details = ('{"cached_tokens":%d}'):format(cached)
  call.extras = extras
  accept(call)
  trip:pass(role .. (role == "prefill" and "_end" or "_start"), call)
  if not call.json.stream then
    return call:reply(200, answers.whole(call, extras))
  end
  for i, event in ipairs(answers.events(call, extras)) do
    call:event(event)
    if i == EVENTS_BEFORE_BREAK then
      trip:pass(role .. "_output", call)
    end
  end
  call:event("[DONE]")
  call:end_stream()
end

local function refuse(call, message)
  if call.has_head then
    return call:close()
  end
  call:reply(400, { error = { message = message, code = 400 } })
end

local function handle(call)
  local engine, world = call.mock, call.mock.world
  if call.path == "/tokenize" then
    return call:reply(
      200,
      { tokens = model.encode(call.json.prompt), max_model_len = engine.context }
    )
  elseif call.path == "/detokenize" then
    local text = model.decode(call.json.tokens)
    return call:reply(200, { prompt = text, text = text })
  elseif not call.path:find("^/v1/.*completions$") then
    return call:reply(call.method == "POST" and 200 or 404, { role = engine.role })
  end
  call.world, call.role, call.trip = world, engine.role, world.trips[call.headers["x-trip"]]
  table.insert(call.trip.calls, call)
  local ok, problem = pcall(generate, call)
  call.is_over = true
  if not ok and type(problem) ~= "table" then
    error(problem, 0)
  elseif not ok and not problem.gone then
    world.violations[#world.violations + 1] = problem.violation
    refuse(call, problem.violation or problem.refusal)
  end
end

-- The engines of a fleet share a `world`, which stands for the links between them.
function M.new(world, role)
  local kind = world.protocol.kind
  return Mock.new({
    name = role,
    handler = handle,
    owned_by = KINDS[kind].owned_by,
    world = world,
    role = role,
    kind = kind,
    traits = KINDS[kind].traits,
    batch = 1,
    context = 100000,
  })
end

return M
