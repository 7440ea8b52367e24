---@type perigee.Profile
return {
  owner = "tensorrt_llm",
  -- Some versions would otherwise put the usage in every event.
  stream_usage = '{"include_usage":true,"continuous_usage_stats":false}',
  always_finishes = true,
  abilities = { continues_text = true },
  perf = {
    path = "/perf_metrics",
    clock_path = "/steady_clock_offset",
    key = "ctx_request_id",
    arrival = { "perf_metrics", "timing_metrics", "arrival_time" },
  },
  metrics = {
    -- Its /metrics is JSON, about single iterations.
    path = "/prometheus/metrics",
    prefix = "trtllm_",
    rank = "dp_rank",
    gauges = {
      running = { "trtllm_num_requests_running" },
      waiting = { "trtllm_num_requests_waiting" },
      kv_usage = { "trtllm_kv_cache_utilization" },
      prefix_hit_rate = { "trtllm_kv_cache_hit_rate" },
      block_size = { "trtllm_kv_cache_tokens_per_block" },
      kv_blocks = { "trtllm_kv_cache_max_blocks" },
      draft_length = { "trtllm_spec_decode_acceptance_length" },
    },
    counters = {
      prompt_tokens = { "trtllm_prompt_tokens_total" },
      generation_tokens = { "trtllm_generation_tokens_total" },
      prefix_hits = { "trtllm_kv_cache_reused_blocks_total" },
      prefix_queries = {
        "trtllm_kv_cache_reused_blocks_total",
        "trtllm_kv_cache_missed_blocks_total",
      },
      queue_seconds = { "trtllm_request_queue_time_seconds_sum" },
      queue_count = { "trtllm_request_queue_time_seconds_count" },
      ttft_seconds = { "trtllm_time_to_first_token_seconds_sum" },
      ttft_count = { "trtllm_time_to_first_token_seconds_count" },
      itl_seconds = { "trtllm_time_per_output_token_seconds_sum" },
      itl_count = { "trtllm_time_per_output_token_seconds_count" },
      draft_tokens = { "trtllm_spec_decode_num_draft_tokens_total" },
      accepted_tokens = { "trtllm_spec_decode_num_accepted_tokens_total" },
    },
  },
}
