-- The default: the backend where this request costs the least waiting, its own and that of others.
-- Costs are in seconds, at speeds that the backends have shown. docs/adaptive.md has the reasons.
local perigee = require("perigee")

local abs, max, min = math.abs, math.max, math.min

local ASSUMED_RATE = 10000 -- tokens a second, until some backend has shown its own
local RATE_NOISE = 0.15 -- backends whose speeds differ by less than this share count as equal
local SPEED_DISCOUNT = 0.8 -- of that difference, if all are busy: the slow must work too
local TRIAL_SHARE = 1 / 128 -- of requests ignore speeds: too few for a slow backend to set the p99
local MEMORY = 256 -- requests
local DECODE_SHARE = 0.004 -- of each second by which a prefill stalls a stream
local SMOOTHING = 6 -- requests in flight, so that a few more or less are no imbalance
local KV_COMFORT = 0.85
local ADAPTER_LOAD_SECONDS, ADAPTER_WAIT_SECONDS = 0.5, 10
local SESSION_LIFETIME = 3600
local MAX_NOTED_BACKENDS = 16

local RANK_PER_SECOND = 4 -- a request's place in the queue falls back by this, for its prefill
local MAX_RANKED = 2.5 -- times the usual prefill: longer ones rank alike, so that none starves
-- How early a request leaves, in first tokens at their quickest. A long one is sent late, or the
-- short one before it would share a full step with it.
local SHORT_LEAD, LONG_LEAD = 3, 0.6
local LONG = 1.5 -- times the usual prefill
local IMPATIENCE = 0.25 -- of the time that it has queued, which a busy backend may take again
local GATHER_SHARE = 0.01 -- of its own prefill, which a request gives shorter ones of its burst
local MIN_HOLD_SECONDS = 0.002
local STUCK_SECONDS = 1 -- overdue, by when an engine's figures would show a queue
local CONTENDED = 0.1 -- the share of requests that find their backend busy

-- What this worker has seen of one model.
---@class Traffic
---@field requests integer
---@field uncached number the usual request's tokens, where it went
---@field contention number
---@field is_adapter? boolean some engine has had it as a LoRA adapter

---@type table<string, Traffic>
local traffic_of = {}
local decodes = 0

-- By position in `backends`. Reused, since `route` never waits.
local cached, costs = {}, {} ---@type integer[], number[]

---@class Survey
---@field tokens integer the prompt's
---@field most_cached integer
---@field least_cached integer
---@field rate number the backends' mean
---@field inflight number likewise
---@field weight number likewise
---@field is_adapter boolean some engine has the model as a LoRA adapter
local surveyed = {} -- reused too

---@param engine perigee.Engine
---@param model string
---@return boolean?
local function has_adapter(engine, model)
  local running, waiting = engine.lora_running, engine.lora_waiting
  return running and running[model] or waiting and waiting[model]
end

---@param req perigee.Request
---@param backends perigee.Backend[]
---@return Survey
local function survey(req, backends)
  local most, rates, known, inflight, weight, is_adapter = 0, 0, 0, 0, 0, false
  local model, least = req.model, math.huge
  for i = 1, #backends do
    local backend = backends[i]
    local tokens, rate = req:cached_tokens(backend), backend.prefill_rate
    cached[i], most, least = tokens, max(most, tokens), min(least, tokens)
    inflight, weight = inflight + backend.inflight, weight + backend.weight
    if rate then
      rates, known = rates + rate, known + 1
    end
    is_adapter = is_adapter or has_adapter(backend.engine, model) or false
  end
  local found = surveyed
  found.tokens, found.most_cached, found.least_cached = req:prompt_tokens(), most, least
  found.rate, found.is_adapter = known > 0 and rates / known or ASSUMED_RATE, is_adapter
  found.inflight, found.weight = inflight / #backends, weight / #backends
  return found
end

---@param engine perigee.Engine
---@param model string
---@return number seconds
local function adapter_cost(engine, model)
  local count = 0
  for _ in pairs(engine.lora_running or {}) do
    count = count + 1
  end
  if engine.lora_running and engine.lora_running[model] then
    return 0
  elseif count >= (engine.lora_max or math.huge) then
    return ADAPTER_WAIT_SECONDS -- until all of another adapter's requests have ended
  end
  return has_adapter(engine, model) and 0 or ADAPTER_LOAD_SECONDS
end

-- What the engine's own figures add: a cache that is nearly full, and a queue that is not ours.
---@param backend perigee.Backend
---@param uncached integer
---@return number # in usual prefills
local function pressure_on(backend, uncached)
  local engine, pressure = backend.engine, 0
  local usage, waiting = engine.kv_usage, engine.waiting
  if usage then
    local growth = uncached / max(engine.kv_capacity_tokens or math.huge, 1)
    local excess = max(min(usage + growth, 1) - KV_COMFORT, 0) / (1 - KV_COMFORT)
    pressure = 4 * excess * excess
  end
  if waiting then
    -- The figures are a second old, so only a large surplus is believed.
    local surplus = (engine.running or 0) + waiting - 1.5 * backend.inflight - SMOOTHING
    pressure = pressure + max(min(surplus, waiting), 0)
  end
  return pressure
end

-- Fills `costs`.
---@param backends perigee.Backend[]
---@param fleet Survey
---@param traffic Traffic
---@param reuse number
---@param discount number the share of a difference in speed that does not count
local function price(backends, fleet, traffic, reuse, discount)
  local tokens, most, rate = fleet.tokens, fleet.most_cached, fleet.rate
  local usual, noise = max(traffic.uncached, 1) / rate, RATE_NOISE * rate
  for i = 1, #backends do
    local backend = backends[i]
    local uncached, gap = tokens - cached[i], (backend.prefill_rate or rate) - rate
    local own = uncached / (rate + gap * min(max(abs(gap) / noise - 1, 0), 1))
    own = own * (1 - discount) + uncached / rate * discount
    local load = backend.inflight * fleet.weight / backend.weight
    local crowd = load / (fleet.inflight + SMOOTHING)
    -- Tokens that another backend has cached would keep this one from all who come later. That
    -- costs nothing where it is empty, which is how a popular prefix spreads.
    local waste = reuse * min(crowd, 1) * (most - cached[i]) / rate
    local crowding = crowd * (most - fleet.least_cached) / rate
    local stall = DECODE_SHARE * load * max(own, usual)
    local pressure = usual * pressure_on(backend, uncached)
    costs[i] = backend.prefill_wait + own + waste + crowding + stall + pressure
  end
end

-- Equals take turns, so that an idle fleet fills all of its caches.
---@param count integer
---@param turn integer
---@return integer position
local function cheapest(count, turn)
  local lowest = math.huge
  for i = 1, count do
    lowest = min(lowest, costs[i])
  end
  for step = turn, turn + count do
    if costs[step % count + 1] <= lowest then
      return step % count + 1
    end
  end
  return 1
end

-- Each stage of a model has its own backends, and so its own traffic and sessions.
---@param req perigee.Request
---@return string
local function pool_of(req)
  local role = req.role
  return role == "both" and req.model or role .. " " .. req.model
end

---@param req perigee.Request
---@param name? string
---@return string? key in perigee.shared
local function session_of(req, name)
  local session = name and (req:header(name) or req:get_raw(name))
  if session and session ~= "" and session ~= "null" and session ~= '""' then
    return ("adaptive:%x"):format(perigee.hash(session, perigee.hash(pool_of(req))))
  end
end

-- A backend that has more of the prompt than any other needs no session to draw it.
---@param backends perigee.Backend[]
---@param url string the session's last
---@param most integer
---@param patience number
local function favour_home(backends, url, most, patience)
  local home, rivals = nil, 0
  for i = 1, #backends do
    home = backends[i].url == url and i or home
    rivals = rivals + (backends[i].url ~= url and cached[i] == most and 1 or 0)
  end
  for i = 1, home and rivals > 0 and #backends or 0 do
    costs[i] = costs[i] + (i ~= home and patience or 0)
  end
end

-- Whether a stream is late for a reason of its own, such as an image that has to be fetched.
---@param backend perigee.Backend
---@return boolean
local function has_stuck_stream(backend)
  local reading = backend.pending_tokens / (backend.prefill_rate or ASSUMED_RATE)
  return backend.prefill_wait > reading + STUCK_SECONDS and backend.engine.waiting == 0
end

-- Until the backend could begin this request at once. It gets it that much earlier that it never
-- runs dry, and at once unless it is a timed engine with a stream whose first token is to come.
---@param backend perigee.Backend
---@param lead number
---@return number seconds
local function time_to_ready(backend, lead)
  local floor = backend.prefill_wait > 0 and backend.engine.running and backend.ttft_floor
  local is_known = floor and backend.watched_tokens > 0 and not has_stuck_stream(backend)
  return is_known and backend.prefill_wait - lead * floor or 0
end

-- A request that would only wait in the engine waits here, where shorter ones can pass it.
---@param req perigee.Request
---@param backends perigee.Backend[]
---@param best perigee.Backend
---@param own number its prefill, in seconds
---@param usual number
---@param gathers boolean
---@return perigee.Hold?
local function hold(req, backends, best, own, usual, gathers)
  local queued = req.queued
  -- Not for ever, since short ones that leave early can keep a backend from getting that close.
  local is_late = own > LONG * usual and queued < RANK_PER_SECOND * MAX_RANKED * usual
  local lead = is_late and LONG_LEAD or SHORT_LEAD
  local delay = max(time_to_ready(best, lead), gathers and GATHER_SHARE * own - queued or 0)
  if delay < MIN_HOLD_SECONDS or req.attempt > 1 then
    return nil
  end
  local soonest = math.huge
  for i = 1, #backends do
    soonest = min(soonest, time_to_ready(backends[i], SHORT_LEAD))
  end
  local blocks = soonest >= MIN_HOLD_SECONDS
  return req:hold({
    rank = perigee.now() - queued + RANK_PER_SECOND * min(own, MAX_RANKED * usual),
    recheck = blocks and soonest or delay,
    blocks = blocks,
    otherwise = best,
  })
end

---@param req perigee.Request
---@param backends perigee.Backend[]
---@param chosen integer
local function note(req, backends, chosen)
  local is_all = #backends <= MAX_NOTED_BACKENDS
  for i = is_all and 1 or chosen, is_all and #backends or chosen do
    req:note("cost", costs[i], backends[i])
    req:note("wait", backends[i].prefill_wait, backends[i])
    req:note("cached", cached[i], backends[i])
  end
end

-- A decode reads no prompt, so its cost is the load that it joins. Its session's backend has the
-- earlier turns, which need not be transferred again.
---@param req perigee.Request
---@param backends perigee.Backend[]
---@param session string?
---@return perigee.Backend
local function route_decode(req, backends, session)
  local home, tokens, inflight = session and perigee.shared.get(session), 0, 0
  for _, backend in ipairs(backends) do
    tokens, inflight = tokens + backend.active_tokens, inflight + backend.inflight
  end
  local usual = max(tokens, 1) / max(inflight, 1)
  for i, backend in ipairs(backends) do
    local load = (backend.inflight + backend.active_tokens / usual) / 2 + 1
    costs[i] = load / backend.weight + SMOOTHING * pressure_on(backend, req:prompt_tokens())
    costs[i] = costs[i] - (backend.url == home and SMOOTHING / backend.weight or 0)
  end
  decodes = decodes + 1
  local chosen = cheapest(#backends, decodes)
  if session then
    perigee.shared.set(session, backends[chosen].url, SESSION_LIFETIME)
  end
  for i = 1, #backends do
    if i == chosen or #backends <= MAX_NOTED_BACKENDS then
      req:note("load", costs[i], backends[i])
    end
  end
  return backends[chosen]
end

---@type perigee.Script
return {
  options = {
    reuse = { default = 10, min = 0, help = "others' waiting for each second of needless prefill" },
    hold = { default = true, help = "queue requests while backends are busy, the short first" },
    session_key = { type = "string", help = "the header, or else body member, naming a session" },
    session_patience = { default = 1, min = 0, help = "seconds that a session's backend may cost" },
  },

  -- A session's backend, or one with an adapter loaded, need not have any prefix.
  shortlist = function(req, opts)
    local traffic = traffic_of[pool_of(req)]
    local is_plain = req.role == "decode" or traffic and not traffic.is_adapter
    return is_plain and not session_of(req, opts.session_key)
  end,

  route = function(req, backends, opts)
    local session = session_of(req, opts.session_key)
    if req.role == "decode" then
      return route_decode(req, backends, session)
    end
    local fleet, pool = survey(req, backends), pool_of(req)
    local traffic = traffic_of[pool] or { requests = 0, uncached = fleet.tokens, contention = 0 }
    traffic_of[pool], traffic.is_adapter = traffic, traffic.is_adapter or fleet.is_adapter
    -- Without trials, a backend that seems slow could never show that it no longer is.
    local queued = req.queued
    local is_trial = queued == 0 and math.random() < TRIAL_SHARE
    local discount = is_trial and 1 or SPEED_DISCOUNT * traffic.contention
    price(backends, fleet, traffic, 1 + opts.reuse * traffic.contention, discount)

    local home = session and perigee.shared.get(session)
    if home then
      favour_home(backends, tostring(home), fleet.most_cached, opts.session_patience)
    end
    for i = 1, fleet.is_adapter and #backends or 0 do
      costs[i] = costs[i] + adapter_cost(backends[i].engine, req.model)
    end
    -- A backend's wait leaves out the requests that are held for it.
    for i = 1, queued > 0 and #backends or 0 do
      local is_busy = time_to_ready(backends[i], LONG_LEAD) >= MIN_HOLD_SECONDS
      costs[i] = costs[i] + (is_busy and IMPATIENCE * queued or 0)
    end
    local chosen = cheapest(#backends, traffic.requests)
    local best, uncached = backends[chosen], fleet.tokens - cached[chosen]

    if queued == 0 then
      traffic.requests = traffic.requests + 1
      local share = 1 / min(traffic.requests, MEMORY)
      local is_busy = time_to_ready(best, 1) >= MIN_HOLD_SECONDS
      traffic.uncached = traffic.uncached + (uncached - traffic.uncached) * share
      traffic.contention = traffic.contention + ((is_busy and 1 or 0) - traffic.contention) * share
    end
    local own, usual = uncached / fleet.rate, traffic.uncached / fleet.rate
    local gathers = traffic.contention > CONTENDED and not is_trial
    local held = opts.hold and hold(req, backends, best, own, usual, gathers)
    if held then
      return held
    end
    if session then
      perigee.shared.set(session, best.url, SESSION_LIFETIME)
    end
    note(req, backends, chosen)
    return best
  end,
}
