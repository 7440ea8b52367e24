#include "vllm.h"

#include "util/clock.h"

#define BYTES_PER_TOKEN 4
#define CONTEXT_LENGTH 131072
#define BUCKETS 34
#define LABELS "engine=\"0\",model_name=\"m\""

static uint64_t answers, prompt_tokens_total, generation_tokens_total;
static uint64_t scrapes, streams, streams_with_ids, streams_with_usage;

pg_vllm_answer pg_vllm_begin(const pg_chat_body *request)
{
    pg_vllm_answer answer = {
        .options = pg_chat_read(request),
        .serial = ++answers,
        .prompt_tokens = (unsigned)PG_MIN(request->len / BYTES_PER_TOKEN + 1, CONTEXT_LENGTH),
    };

    prompt_tokens_total += answer.prompt_tokens;
    generation_tokens_total += answer.options.max_tokens;
    streams += answer.options.stream;
    streams_with_ids += answer.options.stream && answer.options.return_token_ids;
    streams_with_usage += answer.options.include_usage;
    return answer;
}

/* `count` token ids, at least one, cut from one text so that a long prompt costs only a copy. */
static pg_str ids_of(unsigned first, unsigned count)
{
    static pg_buf text;
    static size_t starts[CONTEXT_LENGTH + 1];

    if (!text.len) {
        for (uint32_t i = 0; i < CONTEXT_LENGTH; i++) {
            /* Common tokens have small ids. */
            pg_buf_add_uint(&text, (i * 2654435761U >> 15) >> (i % 4 * 3));
            pg_buf_add_char(&text, ',');
            starts[i + 1] = text.len;
        }
    }
    return (pg_str){text.ptr + starts[first], starts[first + count] - starts[first] - 1};
}

static void add_ids(pg_buf *out, unsigned first, unsigned count)
{
    pg_buf_add_char(out, '[');
    pg_buf_add(out, ids_of(first, count));
    pg_buf_add_char(out, ']');
}

bool pg_vllm_continue(pg_vllm_answer *answer, pg_str body)
{
    pg_str key = PG_STR("\"prompt\":[");
    const char *found = memmem(body.ptr, body.len, key.ptr, key.len);
    pg_str rest = found ? pg_str_after(body, (size_t)(found - body.ptr) + key.len) : PG_STR("");
    const char *end = memchr(rest.ptr, ']', rest.len);
    pg_str given = {rest.ptr, end ? (size_t)(end - rest.ptr) : 0};
    unsigned count = 1;

    for (size_t i = 0; i < given.len; i++)
        count += given.ptr[i] == ',';
    for (unsigned made = 1; made < count && count <= CONTEXT_LENGTH; made++) {
        pg_str prompt = ids_of(0, count - made), output = ids_of(0, made);
        if (prompt.len + 1 + output.len == given.len &&
            pg_str_eq(pg_str_after(given, prompt.len + 1), output) &&
            pg_str_starts(given, prompt)) {
            answer->prompt_tokens = count;
            answer->skipped = made;
            answer->is_plain = true;
            return answer->options.stream;
        }
    }
    return false;
}

static void add_ids_member(pg_buf *out, const pg_vllm_answer *answer, pg_str key, unsigned first,
                           unsigned count)
{
    pg_buf_add(out, key);
    if (!answer->options.return_token_ids)
        pg_buf_add(out, PG_STR("null"));
    else if (count)
        add_ids(out, first, count);
    else
        pg_buf_add(out, PG_STR("[]"));
}

static void add_token_ids(pg_buf *out, const pg_vllm_answer *answer, unsigned first, unsigned count)
{
    add_ids_member(out, answer, PG_STR(",\"token_ids\":"), first, count);
}

static void add_prompt_ids(pg_buf *out, const pg_vllm_answer *answer)
{
    add_ids_member(out, answer, PG_STR(",\"prompt_token_ids\":"), 0, answer->prompt_tokens);
}

/* From the opening brace to the bracket that opens the choices. */
static void add_opening(pg_buf *out, const pg_vllm_answer *answer)
{
    pg_buf_add(out, PG_STR("{\"id\":\"chatcmpl-7c1f0b9e4d2a48c6b35e"));
    pg_buf_add_uint(out, 100000000000 + answer->serial);
    if (answer->is_plain)
        pg_buf_add(out, PG_STR("\",\"object\":\"text_completion\""));
    else if (answer->options.stream)
        pg_buf_add(out, PG_STR("\",\"object\":\"chat.completion.chunk\""));
    else
        pg_buf_add(out, PG_STR("\",\"object\":\"chat.completion\""));
    if (answer->options.timed)
        pg_buf_printf(out, ",\"sent\":%.6f", pg_clock_wall());
    pg_buf_add(out, PG_STR(",\"created\":1767225600,\"model\":\"m\",\"choices\":["));
}

/* Leaves the usage object open. */
static void add_usage(pg_buf *out, const pg_vllm_answer *answer)
{
    pg_buf_add(out, PG_STR(",\"usage\":{\"prompt_tokens\":"));
    pg_buf_add_uint(out, answer->prompt_tokens);
    pg_buf_add(out, PG_STR(",\"total_tokens\":"));
    pg_buf_add_uint(out, answer->prompt_tokens + answer->options.max_tokens);
    pg_buf_add(out, PG_STR(",\"completion_tokens\":"));
    pg_buf_add_uint(out, answer->options.max_tokens);
}

void pg_vllm_add_completion(pg_buf *out, const pg_vllm_answer *answer)
{
    add_opening(out, answer);
    pg_buf_add(out, PG_STR("{\"index\":0,\"message\":{\"role\":\"assistant\","));
    pg_chat_add_content(out, 0, answer->options.max_tokens);
    pg_buf_add(out, PG_STR(",\"refusal\":null,\"annotations\":null,\"audio\":null,"
                           "\"function_call\":null,\"tool_calls\":[],\"reasoning\":null},"
                           "\"logprobs\":null,\"finish_reason\":\"length\",\"stop_reason\":null"));
    add_token_ids(out, answer, 0, answer->options.max_tokens);
    pg_buf_add(out, answer->choice_members);
    pg_buf_add(out, PG_STR("}],\"service_tier\":null,\"system_fingerprint\":null"));
    add_usage(out, answer);
    pg_buf_add(out, PG_STR(",\"prompt_tokens_details\":null},\"prompt_logprobs\":null"));
    add_prompt_ids(out, answer);
    pg_buf_add(out, PG_STR(",\"kv_transfer_params\":"));
    pg_buf_add(out, answer->ticket.len ? answer->ticket : PG_STR("null"));
    pg_buf_add_char(out, '}');
}

static void open_event(pg_buf *out, const pg_vllm_answer *answer)
{
    pg_buf_add(out, PG_STR("data: "));
    add_opening(out, answer);
}

void pg_vllm_add_role_event(pg_buf *out, const pg_vllm_answer *answer)
{
    open_event(out, answer);
    pg_buf_add(out, PG_STR("{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
                           "\"logprobs\":null,\"finish_reason\":null}]"));
    add_prompt_ids(out, answer);
    pg_buf_add(out, PG_STR("}\n\n"));
}

/* Leaves the choice open. */
static void add_choice(pg_buf *out, const pg_vllm_answer *answer, unsigned first, unsigned count)
{
    if (answer->is_plain) {
        pg_buf_add(out, PG_STR("{\"index\":0,\"text\":"));
        pg_chat_add_text(out, first, count);
    } else {
        pg_buf_add(out, PG_STR("{\"index\":0,\"delta\":{"));
        pg_chat_add_content(out, first, count);
        pg_buf_add_char(out, '}');
    }
}

void pg_vllm_add_token_event(pg_buf *out, const pg_vllm_answer *answer, unsigned index)
{
    open_event(out, answer);
    add_choice(out, answer, answer->skipped + index, 1);
    pg_buf_add(out, PG_STR(",\"logprobs\":null,\"finish_reason\":null"));
    if (answer->is_plain && index == 0)
        add_prompt_ids(out, answer);
    add_token_ids(out, answer, answer->skipped + index, 1);
    pg_buf_add(out, PG_STR("}]}\n\n"));
}

void pg_vllm_add_finish_event(pg_buf *out, const pg_vllm_answer *answer)
{
    open_event(out, answer);
    add_choice(out, answer, 0, 0);
    pg_buf_add(out, PG_STR(",\"logprobs\":null,\"finish_reason\":\"length\",\"stop_reason\":null"));
    add_token_ids(out, answer, 0, 0);
    pg_buf_add(out, PG_STR("}]}\n\n"));
}

void pg_vllm_add_usage_event(pg_buf *out, const pg_vllm_answer *answer)
{
    open_event(out, answer);
    pg_buf_add_char(out, ']');
    add_usage(out, answer);
    pg_buf_add(out, PG_STR("}}\n\n"));
}

void pg_vllm_add_models(pg_buf *out)
{
    pg_buf_printf(out,
                  "{\"object\":\"list\",\"data\":[{\"id\":\"m\",\"object\":\"model\","
                  "\"created\":1767225600,\"owned_by\":\"vllm\",\"root\":\"m\",\"parent\":null,"
                  "\"max_model_len\":%d,\"permission\":[]}]}",
                  CONTEXT_LENGTH);
}

static void add_family(pg_buf *out, const char *name, const char *type)
{
    pg_buf_printf(out, "# HELP vllm:%s As counted by the benchmark's engine.\n# TYPE vllm:%s %s\n",
                  name, name, type);
}

static void add_metric(pg_buf *out, const char *name, const char *type, double value)
{
    add_family(out, name, type);
    pg_buf_printf(out, "vllm:%s{" LABELS "} %.3f\n", name, value);
}

/* Histograms are most of what a router has to parse in a real scrape. These never change, and bring
 * the page to the size of vLLM's, about 60 KB. */
static void add_histograms(pg_buf *out)
{
    static const char *const names[] = {
        "time_to_first_token_seconds",
        "inter_token_latency_seconds",
        "e2e_request_latency_seconds",
        "request_queue_time_seconds",
        "request_inference_time_seconds",
        "request_prefill_time_seconds",
        "request_decode_time_seconds",
        "request_time_per_output_token_seconds",
        "request_prompt_tokens",
        "request_generation_tokens",
        "request_params_max_tokens",
        "request_max_num_generation_tokens",
        "iteration_tokens_total",
        "request_params_n",
        "request_prefill_kv_computed_tokens",
        "kv_block_lifetime_seconds",
        "kv_block_idle_before_evict_seconds",
        "kv_block_reuse_gap_seconds",
    };

    for (size_t i = 0; i < PG_COUNT(names); i++) {
        add_family(out, names[i], "histogram");
        for (unsigned j = 1; j <= BUCKETS; j++)
            pg_buf_printf(out, "vllm:%s_bucket{" LABELS ",le=\"%g\"} %u.0\n", names[i], j * j / 4.0,
                          j * 1000);
        pg_buf_printf(out, "vllm:%s_bucket{" LABELS ",le=\"+Inf\"} 54321.0\n", names[i]);
        pg_buf_printf(out, "vllm:%s_count{" LABELS "} 54321.0\n", names[i]);
        pg_buf_printf(out, "vllm:%s_sum{" LABELS "} 98765.43210987654\n", names[i]);
    }
}

void pg_vllm_add_metrics(pg_buf *out, unsigned running)
{
    static pg_buf histograms;

    add_metric(out, "num_requests_running", "gauge", running);
    add_metric(out, "num_requests_waiting", "gauge", 0);
    add_metric(out, "kv_cache_usage_perc", "gauge", running / (running + 1000.0));
    add_metric(out, "prefix_cache_queries_total", "counter", (double)prompt_tokens_total);
    add_metric(out, "prefix_cache_hits_total", "counter", 0);
    add_metric(out, "num_preemptions_total", "counter", 0);
    add_metric(out, "prompt_tokens_total", "counter", (double)prompt_tokens_total);
    add_metric(out, "generation_tokens_total", "counter", (double)generation_tokens_total);
    /* These four are for the driver. */
    add_metric(out, "bench_scrapes_total", "counter", (double)++scrapes);
    add_metric(out, "bench_streams_total", "counter", (double)streams);
    add_metric(out, "bench_streams_with_ids_total", "counter", (double)streams_with_ids);
    add_metric(out, "bench_streams_with_usage_total", "counter", (double)streams_with_usage);
    if (!histograms.len)
        add_histograms(&histograms);
    pg_buf_add(out, pg_buf_str(&histograms));
}
