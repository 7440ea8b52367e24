-- The flags of `perigee engine`, some of which `perigee simulate` has too.
local handoff = require("perigee.engine.handoff")
local scheduler = require("perigee.engine.scheduler")
local split_options = require("perigee.options.split")
local tables = require("perigee.util.tables")

local M = {}

---@class perigee.engine.Settings: perigee.engine.SchedulerConfig
---@field host string
---@field port integer
---@field model string
---@field max_model_len integer
---@field no_delay boolean
---@field encode_time number
---@field role "encode"|"prefill"|"decode"|"both"
---@field disaggregation? string
---@field kv_events_port? integer
---@field kv_replay_port? integer

local DEFAULTS = scheduler.DEFAULTS
local MAX_BLOCKS = 2 ^ 22

-- stylua: ignore
---@type perigee.Command
M.COMMAND = {
  name = "perigee engine",
  summary = "Serves a simulated vLLM: its API, timing and metrics, with no model and no GPU.",
  options = {
    { section = "Server",
      name = "port", type = "integer", required = true, min = 0, max = 65535,
      help = "the port to listen on, 0 for any free one" },
    { name = "host", type = "host", default = "127.0.0.1", help = "the address to listen on" },
    { name = "model", type = "string", placeholder = "NAME", default = "simulated",
      help = "the model's name" },
    { name = "max-model-len", type = "integer", min = 2,
      help = "tokens of prompt and output together; 131072, or the cache's size if that is less" },

    { section = "In a split fleet",
      name = "role", type = "choice", choices = split_options.ROLES,
      default = "both", help = "the stage that it serves" },
    { name = "disaggregation", type = "choice", choices = tables.sorted_keys(handoff.PROTOCOLS),
      help = "how a prefill is handed to a decode" },

    { section = "Speed",
      name = "prefill-rate", type = "number", default = DEFAULTS.prefill_rate, min = 1,
      help = "uncached prompt tokens a second" },
    { name = "decode-time", type = "time", default = DEFAULTS.decode_time, min = 0, max = "1h",
      help = "time for each output token" },
    { name = "decode-time-per-request", type = "time", min = 0, max = "1h",
      default = DEFAULTS.decode_time_per_request,
      help = "more time for each output token, per running request" },
    { name = "encode-time", type = "time", default = 0.03, min = 0, max = "1h",
      help = "time for each image, video or sound that no encoder has handed over" },
    { name = "no-delay", type = "switch", help = "take no time at all" },

    { section = "Batching and cache",
      name = "max-num-seqs", type = "integer", default = DEFAULTS.max_num_seqs, min = 1,
      help = "sequences that run at once" },
    { name = "max-num-batched-tokens", type = "integer", min = 1,
      default = DEFAULTS.max_num_batched_tokens, help = "tokens in one step" },
    { name = "block-size", type = "integer", default = DEFAULTS.block_size, min = 1, max = 65536,
      help = "tokens in a block of the KV cache" },
    { name = "num-gpu-blocks", type = "integer", min = 1, max = MAX_BLOCKS,
      help = "blocks in the KV cache; enough for 1024000 tokens unless given" },
    { name = "kv-events-port", type = "integer", min = 0, max = 65535,
      help = "publish the cache's changes there, as vLLM does; 0 for any free port" },
    { name = "kv-replay-port", type = "integer", min = 0, max = 65535,
      help = "send the last 10000 batches of them again, to whoever asks there" },
  },
}

M.OPTIONS = assert(M.COMMAND.options)

return M
