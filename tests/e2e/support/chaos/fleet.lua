-- One round's engines. Each model also has a witness: an engine that the router does not know and
-- nothing upsets, whose answer is the right one.
--   members     { model, kind, url, server, is_listed }; `is_listed` if the dynamic file has it
--   simulated   those that are `perigee engine` processes; `spare` is for the admin API
--   strict      those that are strict mocks
local e2e = require("support")
local garbage = require("support.chaos.garbage")
local http = require("support.http")
local strict = require("support.strict")

local Fleet = {}
Fleet.__index = Fleet

Fleet.STRICT_KINDS = { "vllm", "sglang", "llamacpp" }
Fleet.MODELS = { "simulated", "flood", unpack(Fleet.STRICT_KINDS) }

local SIMULATED = { "--decode-time=12ms", "--prefill-rate=1000000", "--num-gpu-blocks=8192" }
local SIMULATED_COUNT, STRICT_COUNT = 3, 3
-- Low enough that requests queue when an engine is out.
local CAPACITY = 6

-- More than the kernel holds for a client that does not read.
local FLOOD_EVENTS, PADDING = 192, ("x"):rep(32 * 1024)
local flood_body

local function flood(call)
  if not flood_body then
    local event = 'data: {"pad":"%s","choices":[{"index":0,"text":"%d ","finish_reason":%s}]}\n\n'
    local chunks = {}
    for i = 1, FLOOD_EVENTS do
      chunks[i] = http.chunk(event:format(PADDING, i, i == FLOOD_EVENTS and '"stop"' or "null"))
    end
    flood_body = table.concat(chunks) .. http.chunk("data: [DONE]\n\n") .. http.chunk("")
  end
  call:begin_stream()
  call:send(flood_body)
end

-- `spoilers` has, by request id, a function that may spoil the answer and then returns true.
local function strict_engine(kind, host, spoilers)
  local engine = strict.engine({ kind = kind, host = host, models = { kind } })
  local answer = engine.handler
  function engine.handler(call)
    local spoil = call.path:find("completions$") and spoilers[call.headers["x-request-id"] or ""]
    return spoil and spoil(call, answer) or answer(call)
  end
  return engine
end

local function start_process(host, port)
  return e2e.engine({ "--host", host, "--port", port, unpack(SIMULATED) })
end

-- The witnesses last for the whole run.
function Fleet.witnesses()
  local witnesses = { simulated = e2e.engine({ "--no-delay", "--num-gpu-blocks=8192" }) }
  witnesses.flood = e2e.mock({ handler = flood })
  for _, kind in ipairs(Fleet.STRICT_KINDS) do
    witnesses[kind] = strict.engine({ kind = kind })
  end
  return witnesses
end

-- Each engine has an address of its own, so no other socket takes its port while it is dead.
function Fleet.start(round)
  local self = setmetatable({ members = {}, simulated = {}, strict = {}, spoilers = {} }, Fleet)
  local function host(number)
    return ("127.1.%d.%d"):format(round % 256, number or #self.members + 1)
  end
  local function add(model, kind, server)
    local member = { model = model, kind = kind, url = server.url, server = server }
    member.is_listed = true
    table.insert(self.members, member)
    return member
  end
  local processes = e2e.parallel(SIMULATED_COUNT + 1, function(i)
    return start_process(host(i), 0)
  end)
  for i, process in ipairs(processes) do
    self.simulated[i] = add("simulated", "vllm", process)
  end
  self.spare = table.remove(self.simulated)
  self.spare.is_listed = false
  for _, kind in ipairs(Fleet.STRICT_KINDS) do
    for _ = 1, STRICT_COUNT do
      self.strict[#self.strict + 1] = add(kind, kind, strict_engine(kind, host(), self.spoilers))
    end
  end
  add("flood", "openai", e2e.mock({ handler = flood, host = host(), models = { "flood" } }))
  return self
end

function Fleet.restart(member)
  member.server = start_process(member.server.host, member.server.port)
end

function Fleet.garble_probes(member, dice)
  member.server.on_probe = dice and function(call)
    garbage.answer_probe(call, dice)
  end
end

-- As the dynamic file and the admin API take it.
function Fleet.entry(member)
  local entry = { url = member.url, models = { member.model }, engine_kind = member.kind }
  entry.capacity = CAPACITY
  return entry
end

function Fleet:entries()
  local entries = {}
  for _, member in ipairs(self.members) do
    entries[#entries + 1] = member.is_listed and Fleet.entry(member) or nil
  end
  return entries
end

return Fleet
