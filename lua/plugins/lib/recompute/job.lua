-- One attempt to resume: the request, how far it got, and what is remembered from earlier breaks.
local tokenizer = require("recompute.tokenizer")

local MEMORY = {}

---@class recompute.Memory
---@field first perigee.Backend whose tokens the ids are
---@field by_ids table<string, boolean> by URL: the last leg to there was made from ids
---@field last_by_ids? boolean the same, for the last leg to anywhere
---@field no_ids? boolean they are refused, or from two models
---@field coarse? boolean an event may have had several tokens
---@field cuts_tokens? boolean an engine that it has been on does, when it holds text back
---@field reasoning_over? boolean although no content has come yet
---@field surplus? integer ids past its end that the ledger has, until the next leg begins
---@field marker_tokens? recompute.Tokens of its end, which the ledger gets with the next text

---@class recompute.Job
---@field req perigee.Request
---@field progress perigee.Progress
---@field memory recompute.Memory
---@field is_chat boolean
---@field marker? string what ends a reasoning block
---@field max_resumes integer
---@field backend? perigee.Backend the chosen one
---@field way? "resend"|"ids"|"text"
---@field made? integer tokens so far, once they have been counted
---@field is_estimate? boolean that count is
---@field has_media? boolean
---@field no_ids? boolean they have proved unusable for this leg
---@field is_aligned? boolean the ids end where the text and the gap do; nil until that is tried
---@field repeated integer tokens that the leg has made a second time
---@field gap string generated, and still to be sent
---@field hands_over? boolean the leg is to end with the reasoning
---@field top_logprobs? number
---@field echoed? string
local Job = {}
Job.__index = Job

-- In a backend's `state`: 1 if it repeats a message that it continues, and 0 if it does not.
Job.ECHOES = "recompute_echoes"

---@param a perigee.Backend
---@param b perigee.Backend
---@return boolean
function Job.same_model(a, b)
  return a.engine_kind == b.engine_kind
    and (a.upstream_model or a.model) == (b.upstream_model or b.model)
end

---@param memory recompute.Memory
---@param progress perigee.Progress
local function remember(memory, progress)
  local reason = progress.reason
  if reason == "bad_answer" then
    local by_ids = memory.by_ids[progress.backend.url]
    if by_ids == nil then -- a leg in stages is prepared for one backend, and may end at another
      by_ids = memory.last_by_ids
    end
    memory.no_ids = memory.no_ids or by_ids and progress.status < 500
  elseif reason == "reasoning_over" then
    memory.reasoning_over = true
  end
  if (memory.surplus or 0) > 0 and progress.has_ids then
    progress:give_up(memory.surplus)
  end
end

---@param req perigee.Request
---@param progress perigee.Progress
---@param opts table
---@return recompute.Job
function Job.of(req, progress, opts)
  local first = progress.backend
  local memory = progress.is_resumed and req.ctx[MEMORY]
    or { first = first, by_ids = {}, cuts_tokens = first.abilities.cuts_tokens }
  req.ctx[MEMORY] = memory
  remember(memory, progress)
  local marker = opts.model_reasoning_end[req.model] or opts.reasoning_end
  return setmetatable({
    req = req,
    progress = progress,
    memory = memory,
    is_chat = req.path:find("/chat/completions$") ~= nil,
    marker = type(marker) == "string" and marker ~= "" and marker or nil,
    max_resumes = opts.max_resumes,
    gap = "",
    repeated = 0,
  }, Job)
end

-- The leg has become part of the answer. Until then it may be refused, or lose to the leg that it
-- was to replace, and must leave no mark.
function Job:begin()
  local memory, backend = self.memory, assert(self.backend)
  if self.way == "resend" then
    memory.first = backend
  else
    memory.no_ids = memory.no_ids or not Job.same_model(backend, memory.first)
    memory.coarse = memory.coarse or not backend.abilities.event_per_token
  end
  memory.cuts_tokens = memory.cuts_tokens or backend.abilities.cuts_tokens
  memory.surplus = nil
end

-- Whether the member says anything.
---@param place perigee.Place
---@return boolean
function Job:has(place)
  local raw = self.req:get_raw(place)
  return raw ~= nil and raw ~= "null" and raw ~= "false" and self.req:len(place) ~= 0
end

---@param place perigee.Place
---@return number?
function Job:number(place)
  local value = self.req:get(place)
  return type(value) == "number" and value or nil
end

---@return boolean
function Job:is_reasoning()
  return self.progress.output == "reasoning" and not self.memory.reasoning_over
end

---@return boolean
function Job:offers_tools()
  return (self:has("tools") or self:has("functions")) and self.req:get("tool_choice") ~= "none"
end

-- Whether the client gets something for each token, which must not come twice.
---@return boolean
function Job:sees_tokens()
  return self:has("return_token_ids") or self:has("logprobs")
end

-- Whether the ledger's ids mean the same to this backend.
---@param backend perigee.Backend
---@return boolean
function Job:shares_tokens(backend)
  return self.progress.has_ids == true
    and not self.memory.no_ids
    and Job.same_model(backend, self.memory.first)
end

-- The most tokens that the whole answer may have.
---@return number?
function Job:cap()
  local abilities = self.memory.first.abilities
  local cap = abilities.cap_member and self:number(abilities.cap_member)
    or self.is_chat and self:number("max_completion_tokens")
    or self:number("max_tokens")
    or not self.is_chat and abilities.default_max_tokens
  return cap and cap >= 0 and cap or nil
end

-- Tokens that have been generated, and that the ledger lacks.
---@return recompute.Tokens?
function Job:owed_tokens()
  local makes_marker = self.backend and self.backend.abilities.continues_reasoning
  return self.progress.text == "" and not makes_marker and self.memory.marker_tokens or nil
end

-- The client's own message, if the first engine went on from it and began by repeating it.
---@return string
function Job:echo()
  local first, req = self.memory.first, self.req
  if not self.echoed then
    local may_echo = first.abilities.may_echo
      and first.state[Job.ECHOES] ~= 0
      and req:get({ "messages", -1, "role" }) == "assistant"
    local given = may_echo and req:get({ "messages", -1, "content" })
    local is_echo = type(given) == "string" and self.progress.text:sub(1, #given) == given
    self.echoed = is_echo and given or ""
  end
  return self.echoed
end

-- The content that the model has made.
---@return string
function Job:content()
  return self.progress.text:sub(#self:echo() + 1)
end

-- The tokens so far, if that takes no engine to tell.
---@return integer?
function Job:known_count()
  local progress, memory = self.progress, self.memory
  if progress.output_tokens and (self.is_aligned or not progress.ids_lead) then
    local owed = self:owed_tokens()
    return progress.output_tokens + (owed and #owed.ids or 0)
  end
  -- A part of a character or of a stop string has no event of its own, nor has a marker.
  local is_plain = progress.reasoning == "" and not progress.text:find("[\128-\255]")
  local is_fine = memory.first.abilities.event_per_token and not memory.coarse
  return is_fine and is_plain and not self:has("stop") and progress.events or nil
end

-- The tokens so far. It may wait for the chosen backend's tokenizer.
---@return integer
function Job:count()
  self.made = self.made or self:known_count()
  if not self.made then
    local progress = self.progress
    local counted = tokenizer.count(self.req, self.backend, progress.reasoning .. self:content())
    self.made = math.max(counted or 0, progress.events)
    self.is_estimate = not counted or progress.reasoning ~= "" -- its markers are not in the text
  end
  return self.made
end

-- Whether the answer has had all the tokens that it may.
---@return boolean
function Job:is_spent()
  local cap = self.progress.output ~= "none" and self:cap()
  local count = cap and self:known_count()
  self.made = count and count >= cap and count or nil
  return self.made ~= nil
end

return Job
