-- The simulated engine's figures, under vLLM's names, labels and buckets.
local M = {}

-- stylua: ignore start
local FIRST_TOKEN = { 0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5,
  7.5, 10, 20, 40, 80, 160, 640, 2560 }
local PER_TOKEN = { 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5,
  10, 20, 40, 80 }
local PER_REQUEST = { 0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480,
  960, 1920, 7680 }

-- Name, help and buckets. Those without buckets count tokens.
local HISTOGRAMS = {
  { "time_to_first_token_seconds", "Time from arrival to the first token.", FIRST_TOKEN },
  { "inter_token_latency_seconds", "Time between tokens.", PER_TOKEN },
  { "e2e_request_latency_seconds", "Time from arrival to the last token.", PER_REQUEST },
  { "request_queue_time_seconds", "Time from arrival to the first step.", PER_REQUEST },
  { "request_prefill_time_seconds", "Time from the first step to the first token.", PER_REQUEST },
  { "request_decode_time_seconds", "Time from the first token to the last.", PER_REQUEST },
  { "request_inference_time_seconds", "Time from the first step to the last token.", PER_REQUEST },
  { "request_prompt_tokens", "Prompt tokens of a request." },
  { "request_generation_tokens", "Generated tokens of a request." },
}
-- stylua: ignore end

local FINISH_REASONS = { "stop", "length", "abort" }

---@class perigee.engine.Histogram
---@field bounds number[]
---@field counts integer[] one more than `bounds`, and not cumulative
---@field sum number

---@class perigee.engine.Metrics
---@field private labels string
---@field private histograms table<string, perigee.engine.Histogram>
---@field private finished table<string, integer>
---@field private prompt_tokens integer
---@field private generation_tokens integer
---@field private encoded_media integer
---@field private received_media integer
---@field private steps integer
---@field private late_seconds number
local Metrics = {}
Metrics.__index = Metrics

---@param limit integer
---@return integer[] # 1, 2, 5, 10, 20 and so on
local function token_buckets(limit)
  local bounds = {}
  for power = 0, math.log10(limit) do
    for _, digit in ipairs({ 1, 2, 5 }) do
      bounds[#bounds + 1] = digit * 10 ^ power <= limit and digit * 10 ^ power or nil
    end
  end
  return bounds
end

---@param settings perigee.engine.Settings
---@return perigee.engine.Metrics
function M.new(settings)
  local histograms = {}
  for _, entry in ipairs(HISTOGRAMS) do
    local bounds, counts = entry[3] or token_buckets(settings.max_model_len), {}
    for i = 1, #bounds + 1 do
      counts[i] = 0
    end
    histograms[entry[1]] = { bounds = bounds, counts = counts, sum = 0 }
  end
  return setmetatable({
    labels = ('engine="0",model_name="%s"'):format((settings.model:gsub('[\\"]', "\\%0"))),
    histograms = histograms,
    finished = { stop = 0, length = 0, abort = 0 },
    prompt_tokens = 0,
    generation_tokens = 0,
    encoded_media = 0,
    received_media = 0,
    steps = 0,
    late_seconds = 0,
  }, Metrics)
end

---@private
---@param name string
---@param value number
function Metrics:observe(name, value)
  local histogram, bucket = self.histograms[name], 1
  while value > (histogram.bounds[bucket] or math.huge) do
    bucket = bucket + 1
  end
  histogram.counts[bucket], histogram.sum = histogram.counts[bucket] + 1, histogram.sum + value
end

-- Call it before the job's own times are updated.
---@param job perigee.engine.Job
---@param now number
function Metrics:on_output(job, now)
  if job.last_token_at then
    self:observe("inter_token_latency_seconds", now - job.last_token_at)
  else
    self:observe("time_to_first_token_seconds", now - job.arrived_at)
    self.prompt_tokens = self.prompt_tokens + job.prompt_tokens
  end
  self.generation_tokens = self.generation_tokens + (job.choice and 1 or 0)
end

---@param job perigee.engine.Job
---@param reason string
function Metrics:on_finish(job, reason)
  self.finished[reason] = self.finished[reason] + 1
  self:observe("e2e_request_latency_seconds", job.last_token_at - job.arrived_at)
  self:observe("request_queue_time_seconds", job.started_at - job.arrived_at)
  self:observe("request_prefill_time_seconds", job.first_token_at - job.started_at)
  self:observe("request_decode_time_seconds", job.last_token_at - job.first_token_at)
  self:observe("request_inference_time_seconds", job.last_token_at - job.started_at)
  self:observe("request_prompt_tokens", job.prompt_tokens)
  self:observe("request_generation_tokens", job.generated)
end

---@param lateness number seconds since its end was due
function Metrics:on_step(lateness)
  self.steps, self.late_seconds = self.steps + 1, self.late_seconds + lateness
end

---@param encoded integer
---@param received integer from an encoder
function Metrics:on_media(encoded, received)
  self.encoded_media = self.encoded_media + encoded
  self.received_media = self.received_media + received
end

function Metrics:on_abort()
  self.finished.abort = self.finished.abort + 1
end

-- As Python writes it, which matters in a label: le="1.0" is another series than le="1".
---@param value number
---@return string
local function float(value)
  return (value % 1 == 0 and "%.1f" or "%.14g"):format(value)
end

---@param model perigee.engine.Scheduler
---@return string # Prometheus's text format
function Metrics:render(model)
  local lines, labels = {}, self.labels
  local function family(name, kind, help)
    lines[#lines + 1] = ("# HELP %s %s\n# TYPE %s %s\n"):format(name, help, name, kind)
  end
  local function sample(name, sample_labels, value)
    lines[#lines + 1] = ("%s{%s} %s\n"):format(name, sample_labels, float(value))
  end
  local function single(name, help, value, own_labels)
    family(name, name:find("_total$") and "counter" or "gauge", help)
    sample(name, own_labels or labels, value)
  end

  single("perigee_simulated_engine_info", "This engine is simulated, and runs no model.", 1)
  single("perigee_simulated_steps_total", "Steps of the batch.", self.steps)
  single("perigee_simulated_late_seconds_total", "By how much they ended late.", self.late_seconds)
  single("perigee_simulated_prefilled_tokens_total", "Tokens read here.", model.prefilled_tokens)
  single("perigee_simulated_received_tokens_total", "Tokens handed over.", model.transferred_tokens)
  single("perigee_simulated_encoded_media_total", "Media encoded here.", self.encoded_media)
  single("perigee_simulated_received_media_total", "Media handed over.", self.received_media)
  single("vllm:num_requests_running", "Sequences in the batch.", #model.running)
  single("vllm:num_requests_waiting", "Sequences in the queue.", model.waiting)
  single("vllm:kv_cache_usage_perc", "Share of the KV cache in use, up to 1.", model:kv_usage())
  single("vllm:prefix_cache_queries_total", "Prompt tokens looked up.", model.queried_tokens)
  single("vllm:prefix_cache_hits_total", "Prompt tokens found cached.", model.hit_tokens)
  single("vllm:num_preemptions_total", "Sequences sent back to the queue.", model.preemptions)
  single("vllm:prompt_tokens_total", "Prompt tokens, cached or not.", self.prompt_tokens)
  single("vllm:generation_tokens_total", "Generated tokens.", self.generation_tokens)
  local cache = 'block_size="%d",enable_prefix_caching="True",engine="0",num_gpu_blocks="%d"'
  cache = cache:format(model.config.block_size, model.config.num_gpu_blocks)
  single("vllm:cache_config_info", "The KV cache's settings.", 1, cache)

  family("vllm:request_success_total", "counter", "Sequences that have ended.")
  for _, reason in ipairs(FINISH_REASONS) do
    local with_reason = ('%s,finished_reason="%s"'):format(labels, reason)
    sample("vllm:request_success_total", with_reason, self.finished[reason])
  end

  for _, entry in ipairs(HISTOGRAMS) do
    local name, histogram, total = "vllm:" .. entry[1], self.histograms[entry[1]], 0
    family(name, "histogram", entry[2])
    for i, count in ipairs(histogram.counts) do
      local bound = histogram.bounds[i] and float(histogram.bounds[i]) or "+Inf"
      total = total + count
      sample(name .. "_bucket", ('%s,le="%s"'):format(labels, bound), total)
    end
    sample(name .. "_count", labels, total)
    sample(name .. "_sum", labels, histogram.sum)
  end
  return table.concat(lines)
end

return M
