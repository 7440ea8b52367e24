#include "fleet/meter.h"

#include <pthread.h>

#include "fleet/figures.h"
#include "replica/outbox.h"

/* vLLM's buckets, so that its dashboards' queries carry over, and then production-stack's. */
static const double first_token[] = {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1,
                                     0.25,  0.5,   0.75, 1,    2.5,  5,    7.5,  10,
                                     20,    40,    80,   160,  640,  2560};
static const double per_token[] = {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
                                   0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80};
static const double per_request[] = {0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                                     30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680};
static const double tokens[] = {1,   2,   5,   10,  20,  50,  100, 200, 500, 1e3,
                                2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6};
static const double choices[] = {1, 2, 5, 10, 20};
static const double baseline_latency[] = {0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120};

#define BUCKETS(array) .bounds = (array), .bound_count = PG_COUNT(array)
#define ESTIMATED .label = "estimated", .values = {"false", "true"}

static const struct {
    const char *name, *help;
    const double *bounds; /* NULL for a counter */
    int bound_count;
    const char *label; /* beside the model and the server */
    const char *values[PG_MAX_VARIANTS];
} metrics[PG_METRIC_COUNT] = {
    [PG_METRIC_FIRST_TOKEN] = {"perigee_time_to_first_token_seconds",
                               "From a stream's arrival to its first event with output.",
                               BUCKETS(first_token)},
    [PG_METRIC_INTER_TOKEN] = {"perigee_inter_token_latency_seconds",
                               "Between a stream's events with output.", BUCKETS(per_token)},
    [PG_METRIC_PER_OUTPUT_TOKEN] = {"perigee_request_time_per_output_token_seconds",
                                    "A stream's decode time for each token after the first.",
                                    BUCKETS(per_token)},
    [PG_METRIC_END_TO_END] = {"perigee_e2e_request_latency_seconds",
                              "From a request's arrival to the end of its answer.",
                              BUCKETS(per_request)},
    [PG_METRIC_QUEUE] = {"perigee_request_queue_time_seconds",
                         "From a request's arrival to its dispatch.", BUCKETS(per_request)},
    [PG_METRIC_PREFILL] = {"perigee_request_prefill_time_seconds",
                           "From a stream's dispatch to its first token.", BUCKETS(per_request)},
    [PG_METRIC_DECODE] = {"perigee_request_decode_time_seconds",
                          "From a stream's first token to its end.", BUCKETS(per_request)},
    [PG_METRIC_INFERENCE] = {"perigee_request_inference_time_seconds",
                             "From a request's dispatch to its end.", BUCKETS(per_request)},
    [PG_METRIC_MAX_TOKENS] = {"perigee_request_params_max_tokens",
                              "The max_tokens of requests that gave one.", BUCKETS(tokens)},
    [PG_METRIC_N] = {"perigee_request_params_n", "The n of requests.", BUCKETS(choices)},
    [PG_METRIC_CACHED_TOTAL] = {"perigee_prompt_tokens_cached_total",
                                "Prompt tokens that the engine reported as cached.",
                                .bounds = NULL},
    [PG_METRIC_BASELINE_INPUT] = {"vllm:input_tokens_total",
                                  "Prompt tokens, as the engine counted them.", .bounds = NULL},
    [PG_METRIC_BASELINE_OUTPUT] = {"vllm:output_tokens_total",
                                   "Generated tokens, as the engine counted them.", .bounds = NULL},
    [PG_METRIC_PROMPT_TOKENS] = {"perigee_request_prompt_tokens", "A request's prompt tokens.",
                                 BUCKETS(tokens), ESTIMATED},
    [PG_METRIC_GENERATION_TOKENS] = {"perigee_request_generation_tokens",
                                     "A request's generated tokens.", BUCKETS(tokens), ESTIMATED},
    [PG_METRIC_PROMPT_TOTAL] = {"perigee_prompt_tokens_total",
                                "Prompt tokens of requests that have ended.", ESTIMATED},
    [PG_METRIC_GENERATION_TOTAL] = {"perigee_generation_tokens_total",
                                    "Generated tokens of requests that have ended.", ESTIMATED},
    [PG_METRIC_BASELINE_LATENCY] = {"vllm:request_latency_seconds",
                                    "From a request's arrival to its end.",
                                    BUCKETS(baseline_latency), .label = "status",
                                    .values = {"success", "error"}},
    [PG_METRIC_SUCCESS] = {"perigee_request_success_total", "Requests that got a whole answer.",
                           .label = "finished_reason",
                           .values = {"other", "stop", "length", "tool_calls", "function_call",
                                      "content_filter", "abort", "error"}},
    [PG_METRIC_BASELINE_ERRORS] =
        {"vllm:request_errors_total",
         "Upstream requests that failed without an HTTP status to say so.", .label = "error_type",
         .values = {"other", "unreachable", "reset", "eof", "garbled", "timeout", "stall",
                    "too_large", "overloaded", "error", "abort", "bad_handoff", "stale"}},
};

/* Guards every backend's list of meters, and the making of series. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_family *families[PG_METRIC_COUNT];

static pg_meter *find(pg_backend *backend, pg_str model)
{
    PG_LIST_EACH (link, &backend->meters) {
        if (pg_str_eq(pg_str_of(PG_OWNER(link, pg_meter, link)->model), model))
            return PG_OWNER(link, pg_meter, link);
    }
    return NULL;
}

pg_meter *pg_meter_join(pg_backend *backend, pg_str model)
{
    pthread_mutex_lock(&lock);
    pg_meter *meter = find(backend, model);
    if (!meter) {
        if (pg_list_empty(&backend->meters))
            pg_figures_export(backend);
        meter = PG_NEW(pg_meter);
        meter->backend = pg_backend_ref(backend);
        meter->model = pg_str_dup(model);
        meter->scale = pg_scale_open(model);
        pg_list_append(&backend->meters, &meter->link);
    }
    meter->holders++;
    pg_meter_ref(meter);
    pthread_mutex_unlock(&lock);
    return meter;
}

static void for_each_series(pg_meter *meter, void (*apply)(pg_series *))
{
    for (int variant = 0; variant < PG_MAX_VARIANTS; variant++) {
        for (int metric = 0; metric < PG_METRIC_COUNT; metric++)
            apply(meter->series[variant][metric]);
    }
}

void pg_meter_leave(pg_meter *meter)
{
    pthread_mutex_lock(&lock);
    if (--meter->holders == 0) {
        for_each_series(meter, pg_series_retire);
        pg_list_remove(&meter->link);
        if (pg_list_empty(&meter->backend->meters))
            pg_figures_withdraw(meter->backend);
    }
    pthread_mutex_unlock(&lock);
}

bool pg_meter_exists(pg_backend *backend, pg_str model)
{
    pthread_mutex_lock(&lock);
    bool exists = find(backend, model) != NULL;
    pthread_mutex_unlock(&lock);
    return exists;
}

pg_meter *pg_meter_ref(pg_meter *meter)
{
    atomic_fetch_add_explicit(&meter->refs, 1, memory_order_relaxed);
    return meter;
}

void pg_meter_unref(pg_meter *meter)
{
    if (atomic_fetch_sub(&meter->refs, 1) != 1)
        return;
    for_each_series(meter, pg_series_unref);
    pg_backend_unref(meter->backend);
    pg_scale_close(meter->scale);
    free(meter->model);
    free(meter);
}

void pg_meter_learn(pg_meter *meter, const pg_work_share *share, double text_bytes,
                    double prompt_tokens, double output_tokens, double now)
{
    pg_scale_learn(meter->scale, text_bytes, prompt_tokens);
    pg_prefix_add_output(&meter->backend->cache, (uint64_t)PG_MAX(output_tokens, 0));
    if (pg_outbox_is_open() && output_tokens > 0)
        pg_outbox_add(&(pg_change){PG_CHANGE_OUTPUT, pg_str_of(meter->backend->url),
                                   .amount = output_tokens});
    if (!share->is_stream)
        pg_work_learn_from_whole(&meter->backend->work, share, PG_MAX(output_tokens, 0), now);
}

int pg_meter_variant(pg_metric metric, const char *word)
{
    for (int i = 1; i < PG_MAX_VARIANTS && metrics[metric].values[i]; i++) {
        if (strcmp(metrics[metric].values[i], word) == 0)
            return i;
    }
    return 0;
}

static pg_family *family_of(pg_metric metric)
{
    pg_family_spec spec = {
        .name = metrics[metric].name,
        .help = metrics[metric].help,
        .kind = metrics[metric].bounds ? PG_HISTOGRAM : PG_COUNTER,
        .labels = {"model", "server", metrics[metric].label},
        .bounds = metrics[metric].bounds,
        .bound_count = metrics[metric].bound_count,
        .tended = true,
    };

    if (!families[metric])
        families[metric] = pg_family_open(&spec);
    return families[metric];
}

pg_series *pg_meter_open_series(pg_meter *meter, pg_metric metric, int variant)
{
    const char *third = metrics[metric].values[variant];
    pg_str values[] = {pg_str_of(meter->model), pg_str_of(meter->backend->url),
                       pg_str_of(third ? third : "")};

    pthread_mutex_lock(&lock);
    if (meter->holders && !meter->series[variant][metric])
        meter->series[variant][metric] = pg_series_open(family_of(metric), values);
    pthread_mutex_unlock(&lock);
    return meter->series[variant][metric];
}
