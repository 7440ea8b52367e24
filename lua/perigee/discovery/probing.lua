-- Asks each engine what it is and, unless its source said, what it serves.
local cjson = require("cjson")
local engine_call = require("perigee.fleet.call")
local health_probe = require("perigee.fleet.probe")
local profiles = require("perigee.profiles")
local system = require("perigee.core.system")
local tables = require("perigee.util.tables")
local task = require("perigee.core.task")

local M = {}

local PROBE_TIMEOUT = 5
local RETRY_SECONDS = 1
local MAX_KIND_RETRY_SECONDS = 30
-- Adapters are loaded and unloaded while an engine runs.
local REFRESH_SECONDS = 10
local MAX_MODELS = 4096
local MAX_CONTEXT_LENGTH = 2 ^ 31

---@class perigee.Probe
---@field given perigee.BackendEntry as its source has it
---@field entry perigee.BackendEntry with what the engine has said
---@field is_pending boolean the engine has neither answered nor failed yet
---@field has_stopped? boolean
---@field alarm perigee.core.Signal

local changed = task.signal()

-- Notified when an entry has changed.
M.changed = changed

-- The entries whose kind neither the operator nor the engine has given.
---@type table<perigee.BackendEntry, true>
local unrecognised = setmetatable({}, { __mode = "k" })

---@param entry perigee.BackendEntry
---@param kind string
local function recognise(entry, kind)
  entry.engine_kind, unrecognised[entry] = kind, nil
  changed:notify()
end

-- For evidence that is weaker than `owned_by`.
---@param entry perigee.BackendEntry
---@param kind string
function M.suggest_kind(entry, kind)
  if unrecognised[entry] then
    recognise(entry, kind)
  end
end

---@param body string
---@return string[]? models
---@return string? owner
---@return integer? context_length the shortest
---@return string[]? adapters
local function read_models(body)
  local ok, list = pcall(cjson.decode, body)
  local cards = ok and type(list) == "table" and list.data
  if type(cards) ~= "table" then
    return nil
  end
  local models, adapters, seen, owner, context_length = {}, {}, {}, nil, nil
  for _, card in ipairs(cards) do
    local id = type(card) == "table" and card.id
    if type(id) == "string" and not seen[id] and #models < MAX_MODELS then
      models[#models + 1], seen[id], owner = id, true, owner or card.owned_by
      adapters[#adapters + 1] = type(card.parent) == "string" and id or nil
      local length = tonumber(card.max_model_len)
      if length and length >= 1 and length < (context_length or MAX_CONTEXT_LENGTH) then
        context_length = math.floor(length)
      end
    end
  end
  return models, owner, context_length, adapters
end

---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return string[]? models
---@return string? owner_or_problem
---@return boolean? answered
local function ask(entry, settings)
  local reply, problem =
    engine_call.send(entry, settings, { path = "/v1/models", timeout = PROBE_TIMEOUT })
  if not reply then
    return nil, problem
  elseif reply.status == 401 or reply.status == 403 then
    return nil,
      ("status %d; set VLLM_API_KEY, give the backend a key_file, or give --static-models"):format(
        reply.status
      ),
      true
  elseif reply.status ~= 200 then
    return nil, "status " .. reply.status, reply.status < 500
  end
  local models, owner, context_length, adapters = read_models(reply.body)
  entry.adapters = adapters or entry.adapters
  if models and context_length ~= entry.context_length then
    entry.context_length = context_length
    changed:notify()
  end
  return models,
    models and owner or not models and "the answer is not a list of models" or nil,
    true
end

---@param entry perigee.BackendEntry
---@param models string[]
local function note_models(entry, models)
  if not entry.models or table.concat(entry.models, "\0") ~= table.concat(models, "\0") then
    entry.models = models
    system.log(
      "info",
      ("%s serves %s"):format(entry.url, #models > 0 and table.concat(models, ", ") or "no model")
    )
    changed:notify()
  end
end

-- An engine that stops answering keeps its last known models.
---@param probe perigee.Probe
---@param settings perigee.Settings
local function follow(probe, settings)
  local entry, failures = probe.entry, 0
  local asks_for_models, asks_for_kind = not probe.given.models, probe.given.engine_kind == "auto"
  if entry.can_sleep and not entry.models then
    -- Before its models, with which requests would come.
    entry.is_marked_asleep = entry.is_marked_asleep
      or health_probe.ask_if_sleeping(entry, settings) == true
  end
  while (asks_for_models or asks_for_kind) and not probe.has_stopped do
    local models, detail, answered = ask(entry, settings)
    if probe.has_stopped then
      return
    end
    if asks_for_kind and (models or answered and not asks_for_models) then
      asks_for_kind = false
      local kind = models and profiles.kind_of_owner(detail)
      if kind then
        recognise(entry, kind)
      elseif unrecognised[entry] then
        entry.engine_kind = profiles.PLAIN_KIND
        changed:notify()
      end
    end
    failures = models and 0 or failures + 1
    if models and asks_for_models then
      note_models(entry, models)
    elseif failures == 1 and (asks_for_models or not answered) then
      system.log(
        "warning",
        ("%s: cannot read /v1/models, and will try again: %s"):format(entry.url, detail)
      )
    end
    probe.is_pending = false
    local retry = asks_for_models and RETRY_SECONDS or math.min(failures, MAX_KIND_RETRY_SECONDS)
    probe.alarm:wait(models and REFRESH_SECONDS or retry)
  end
end

---@param given perigee.BackendEntry
---@param settings perigee.Settings
---@param previous? perigee.Probe of the same URL, whose findings hold until there are new ones
---@return perigee.Probe
function M.start(given, settings, previous)
  local entry, known = tables.copy(given), previous and previous.entry
  local is_auto = given.engine_kind == "auto"
  unrecognised[entry] = is_auto or nil
  if previous and known and known.instance == given.instance then
    entry.models = given.models or known.models
    entry.adapters, entry.context_length = known.adapters, known.context_length
    if is_auto and previous.given.engine_kind == "auto" then
      entry.engine_kind, unrecognised[entry] = known.engine_kind, unrecognised[known]
    end
  end
  local probe = {
    given = given,
    entry = entry,
    is_pending = is_auto or not given.models,
    alarm = task.signal(),
  }
  if probe.is_pending then
    task.spawn(follow, probe, settings)
  end
  return probe
end

---@param probe perigee.Probe
function M.stop(probe)
  probe.has_stopped, probe.is_pending = true, false
  probe.alarm:notify()
end

return M
