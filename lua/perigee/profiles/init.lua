-- What differs between kinds of engine, one table for each. No other code names a kind.
local tables = require("perigee.util.tables")

local M = {}

---@class perigee.Profile
---@field owner? string its `owned_by` in /v1/models
---@field stream_usage? string the `stream_options`, as JSON, that end a stream with its usage
---@field counts_unasked? boolean its streams give their counts without that
---@field always_finishes? boolean every stream ends with finish reasons and [DONE]
---@field streams_ids? table<string, true> the routes that take `return_token_ids` in a stream
---@field keep_stop_member? string makes it leave a stop string in the text
---@field keeping_ends_lag? boolean it then holds no text back
---@field health_wait? number seconds that its /health may itself wait for the engine
---@field publishes_kv_events? boolean it can, so precise mode looks for them
---@field abilities perigee.Abilities what scripts are told
---@field metrics? perigee.MetricsProfile
---@field perf? perigee.PerfProfile

-- An engine that keeps an entry for each finished request.
---@class perigee.PerfProfile
---@field path string gives the entries as an array, and forgets them
---@field clock_path string tells its clock, and takes the offset that it adds to entries' times
---@field key perigee.Place in an entry, of the id that both stages share
---@field arrival perigee.Place in an entry, of the time when the request came

-- The keys of `gauges` and `counters` are the quantities that scraping/figures.lua knows.
---@class perigee.MetricsProfile
---@field path? string "/metrics" if nil
---@field prefix string of its metrics' names, by which a page is recognised
---@field rank? string the label that tells data-parallel ranks apart
---@field gauges table<string, perigee.MetricSource> of a rank's samples, the largest counts
---@field counters table<string, perigee.MetricSource> a rank's samples are added
---@field adapters? perigee.AdapterSource

---@class perigee.MetricSource
---@field [integer] string the samples' names
---@field otherwise? perigee.MetricSource for a page that has none of them
---@field where? table<string, string> labels that a sample must have
---@field label? string holds the number, in place of the value
---@field scale? number
---@field is_whole? boolean it is about all ranks together, whatever its labels say

-- A metric whose newest sample has the largest value, and lists adapters in these labels.
---@class perigee.AdapterSource
---@field name string
---@field lora_running string
---@field lora_waiting string

-- An unknown engine gets the plain protocol, and no added fields.
M.PLAIN_KIND = "openai"
---@type perigee.Profile
local PLAIN = { abilities = { default_max_tokens = 16 } }

-- Each has a file in this folder.
M.KINDS = { "vllm", "sglang", "trtllm", "llamacpp" }

---@type table<string, perigee.Profile>
local by_kind = {}
for _, kind in ipairs(M.KINDS) do
  by_kind[kind] = require("perigee.profiles." .. kind)
end

local BY_NAME = tables.sorted_keys(by_kind)

---@param kind string
---@return perigee.Profile
function M.of(kind)
  return by_kind[kind] or PLAIN
end

---@param owner any
---@return string? kind
function M.kind_of_owner(owner)
  for kind, profile in pairs(by_kind) do
    if profile.owner == owner then
      return kind
    end
  end
end

---@param page perigee.core.Page
---@return string? kind
function M.kind_of_page(page)
  for _, kind in ipairs(BY_NAME) do
    local metrics = by_kind[kind].metrics
    if metrics and page:has_prefix(metrics.prefix) then
      return kind
    end
  end
end

return M
