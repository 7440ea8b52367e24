-- The timing model of an engine: continuous batching, chunked prefill, a prefix cache and
-- preemption. It has no I/O, no clock and no text, so it runs in real or in virtual time.
--
--   engine:add({ prompt_tokens = 900, output_tokens = 50, hashes = { 17, 42 } })
--   while engine:has_work() do
--     now = now + engine:begin_step()
--     local advanced, count = engine:end_step()
--   end
--
-- `add` and `remove` may be called at any time, also during a step.
local blocks = require("perigee.engine.blocks")

local ceil, floor, min = math.ceil, math.floor, math.min

local M = {}

---@class perigee.engine.SchedulerConfig
---@field prefill_rate number uncached tokens a second
---@field decode_time number seconds for a step in which anything decodes
---@field decode_time_per_request number seconds more for each running sequence
---@field max_num_batched_tokens integer the budget of a step
---@field max_num_seqs integer
---@field block_size integer
---@field num_gpu_blocks integer

---@type perigee.engine.SchedulerConfig
M.DEFAULTS = {
  prefill_rate = 12500,
  decode_time = 0.015,
  decode_time_per_request = 0.0004,
  max_num_batched_tokens = 2048,
  max_num_seqs = 256,
  block_size = 16,
  num_gpu_blocks = 64000,
}

-- The caller gives the first three fields, and may keep its own beside them.
---@class perigee.engine.Sequence
---@field prompt_tokens integer at least 1
---@field output_tokens integer 0 for a prefill alone
---@field hashes number[] chained, one per full block; may be short, or grow with the output
---@field is_transferred? boolean another engine has read the prompt; a preemption loses that
---@field state? "waiting"|"running"|"finished"
---@field generated? integer
---@field cached_tokens? integer of the prompt, known from the first admission on
---@field computed? integer tokens in the KV cache, counting those of the step under way
---@field prefill_end? integer the prompt and, after a preemption, the output so far
---@field blocks? integer[]

---@class perigee.engine.Scheduler
---@field config perigee.engine.SchedulerConfig
---@field running perigee.engine.Sequence[] oldest first
---@field waiting integer
---@field admitted perigee.engine.Sequence[] those that first ran in the last step begun
---@field queried_tokens integer
---@field hit_tokens integer
---@field prefilled_tokens integer those that took time
---@field transferred_tokens integer
---@field preemptions integer
---@field private cache perigee.engine.Blocks
---@field private queue table<integer, perigee.engine.Sequence> from `first` to `last`
---@field private first integer
---@field private last integer
---@field private advanced perigee.engine.Sequence[]
local Scheduler = {}
Scheduler.__index = Scheduler

---@param config table any part of a perigee.engine.SchedulerConfig
---@return perigee.engine.Scheduler
function M.new(config)
  local complete = {}
  for key, default in pairs(M.DEFAULTS) do
    complete[key] = config[key] or default
  end
  return setmetatable({
    config = complete,
    running = {},
    waiting = 0,
    admitted = {},
    queried_tokens = 0,
    hit_tokens = 0,
    prefilled_tokens = 0,
    transferred_tokens = 0,
    preemptions = 0,
    cache = blocks.new(complete.num_gpu_blocks),
    queue = {},
    first = 1,
    last = 0,
    advanced = {},
  }, Scheduler)
end

---@param publisher perigee.engine.Publisher
function Scheduler:report_to(publisher)
  self.cache.publisher = publisher
end

---@return boolean
function Scheduler:has_work()
  return self.waiting > 0 or self.running[1] ~= nil
end

---@return number # the pinned share of the cache, from 0 to 1
function Scheduler:kv_usage()
  return 1 - self.cache.free / self.cache.capacity
end

---@param sequence perigee.engine.Sequence
---@return true? ok
---@return string? problem
function Scheduler:add(sequence)
  local capacity = self.config.block_size * self.config.num_gpu_blocks
  if sequence.prompt_tokens < 1 then
    return nil, "the prompt is empty"
  elseif sequence.prompt_tokens + sequence.output_tokens > capacity then
    return nil, ("it does not fit the KV cache of %d tokens"):format(capacity)
  end
  sequence.state, sequence.generated = "waiting", 0
  self.last, self.waiting = self.last + 1, self.waiting + 1
  self.queue[self.last] = sequence
  return true
end

---@private
---@param position integer in `running`
---@param state "waiting"|"finished"
---@return perigee.engine.Sequence
function Scheduler:vacate(position, state)
  local sequence = table.remove(self.running, position)
  self.cache:release(sequence.blocks)
  sequence.state, sequence.blocks = state, nil
  return sequence
end

-- Ends a sequence early: an abort, or a stop that only the caller can see. Safe to repeat.
---@param sequence perigee.engine.Sequence
function Scheduler:remove(sequence)
  if sequence.state == "waiting" then
    -- `admit` drops it when it reaches the head of the queue.
    sequence.state, self.waiting = "finished", self.waiting - 1
  elseif sequence.state == "running" then
    local position = 1
    while self.running[position] ~= sequence do
      position = position + 1
    end
    self:vacate(position, "finished")
  end
end

-- The newest sequence gives up its blocks, and is the next to be admitted.
---@private
function Scheduler:preempt()
  self.first, self.waiting = self.first - 1, self.waiting + 1
  self.queue[self.first] = self:vacate(#self.running, "waiting")
  self.preemptions = self.preemptions + 1
end

-- Starts the head of the queue, if there are blocks for all of its prefill.
---@private
---@return perigee.engine.Sequence?
function Scheduler:admit()
  local queue, cache, size = self.queue, self.cache, self.config.block_size
  while queue[self.first] and queue[self.first].state ~= "waiting" do
    queue[self.first], self.first = nil, self.first + 1
  end
  local sequence = queue[self.first]
  if not sequence or #self.running >= self.config.max_num_seqs then
    return nil
  end
  local tokens, hashes = sequence.prompt_tokens + sequence.generated, sequence.hashes
  local needed = ceil(tokens / size)
  -- The last token is always computed, since the next one comes from it.
  local cached, unpinned = cache:match(hashes, needed - 1)
  if needed - cached + unpinned > cache.free then
    return nil
  end

  local held = {}
  for i = 1, needed do
    held[i] = i <= cached and cache:share(hashes[i]) or cache:take()
  end
  sequence.state, sequence.blocks = "running", held
  sequence.computed, sequence.prefill_end = cached * size, tokens
  queue[self.first], self.first, self.waiting = nil, self.first + 1, self.waiting - 1
  self.running[#self.running + 1] = sequence
  if not sequence.cached_tokens then
    sequence.cached_tokens = cached * size
    self.queried_tokens = self.queried_tokens + tokens
    self.hit_tokens = self.hit_tokens + cached * size
    self.admitted[#self.admitted + 1] = sequence
    if sequence.is_transferred then
      local received = self:prefill(sequence, tokens - 1 - sequence.computed)
      self.transferred_tokens = self.transferred_tokens + received
      sequence.cached_tokens = sequence.computed -- as vLLM counts them
    end
  end
  return sequence
end

---@private
---@param sequence perigee.engine.Sequence
---@param budget integer
---@return integer tokens
function Scheduler:prefill(sequence, budget)
  local size, from = self.config.block_size, sequence.computed
  local tokens = min(sequence.prefill_end - from, budget)
  sequence.computed = from + tokens
  for i = floor(from / size) + 1, floor(sequence.computed / size) do
    self.cache:publish(sequence, i)
  end
  return tokens
end

---@private
---@param sequence perigee.engine.Sequence
---@return boolean decodes false if it was preempted itself
function Scheduler:decode(sequence)
  local size, held = self.config.block_size, sequence.blocks --[[@as integer[] ]]
  if sequence.computed % size == 0 then
    while self.cache.free == 0 do
      self:preempt()
      if sequence.state ~= "running" then
        return false
      end
    end
    held[#held + 1] = self.cache:take()
  end
  sequence.computed = sequence.computed + 1
  if sequence.computed % size == 0 then
    self.cache:publish(sequence, #held)
  end
  return true
end

-- Chooses the next batch: the running sequences, oldest first, and then new ones.
---@return number seconds until `end_step` is due
function Scheduler:begin_step()
  local config, running, preemptions = self.config, self.running, self.preemptions
  local budget, decoded, position = config.max_num_batched_tokens, 0, 1
  if self.admitted[1] then
    self.admitted = {}
  end
  while budget > 0 do
    -- A step that ran out of blocks admits nothing.
    local sequence = running[position] or self.preemptions == preemptions and self:admit()
    if not sequence then
      break
    elseif sequence.computed < sequence.prefill_end then
      budget = budget - self:prefill(sequence, budget)
    elseif self:decode(sequence) then
      budget, decoded = budget - 1, decoded + 1
    end
    position = position + 1
  end
  local prefilled = config.max_num_batched_tokens - budget - decoded
  local seconds = prefilled / config.prefill_rate
  self.prefilled_tokens = self.prefilled_tokens + prefilled
  if decoded > 0 then
    seconds = seconds + config.decode_time + config.decode_time_per_request * #running
  end
  return seconds
end

-- The step's events: the sequences that gained a token or finished. The list is reused.
---@return perigee.engine.Sequence[] advanced
---@return integer count
function Scheduler:end_step()
  local running, advanced, count, position = self.running, self.advanced, 0, 1
  while running[position] do
    local sequence = running[position]
    if sequence.computed == sequence.prompt_tokens + sequence.generated then
      sequence.generated = min(sequence.generated + 1, sequence.output_tokens)
      count = count + 1
      advanced[count] = sequence
      if sequence.generated == sequence.output_tokens then
        self:vacate(position, "finished")
        position = position - 1
      end
    end
    position = position + 1
  end
  for i = #advanced, count + 1, -1 do
    advanced[i] = nil
  end
  return advanced, count
end

return M
