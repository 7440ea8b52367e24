#include "fleet/figures.h"

#include "stats/registry.h"
#include "util/clock.h"

/* Each window's summaries come first, in the order of pg_timing and pg_summary. */
#define WINDOWED(timing, summary) ((timing)*PG_SUMMARY_COUNT + (summary))
#define SUMMARY_NAMES(name) name, name "_p50", name "_p95", name "_p99"

enum {
    QPS = WINDOWED(PG_TIMING_COUNT, 0),
    FINISHED,
    UPTIME,
    IN_PREFILL,
    IN_DECODE,
    INFLIGHT,
    SWAPPED,
    HEALTHY,
    DOWN,
    DRAINING,
    PENDING_TOKENS,
    INDEXED_TOKENS,
};

const char *const pg_figure_names[PG_NAMED_FIGURES] = {
    SUMMARY_NAMES("ttft"),
    SUMMARY_NAMES("itl"),
    SUMMARY_NAMES("latency"),
    SUMMARY_NAMES("decoding_length"),
    [QPS] = "qps",
    [FINISHED] = "finished",
    [UPTIME] = "uptime",
};

double pg_figure_read(pg_backend *backend, int figure)
{
    double now = pg_clock_monotonic();
    /* Dashboards sum these over the replicas, so each gives its own. */
    uint64_t load = figure >= IN_PREFILL && figure <= INFLIGHT ? pg_load_own(backend) : 0;

    switch (figure) {
    case QPS:
        return pg_rate_per_second(&backend->dispatches, now, pg_stats_window);
    case FINISHED:
        return (double)backend->finished;
    case UPTIME:
        return now - backend->joined_at;
    case IN_PREFILL:
        return (uint32_t)load;
    case IN_DECODE:
        return (uint32_t)(load >> 32);
    case INFLIGHT:
        return (uint32_t)load + (uint32_t)(load >> 32);
    case SWAPPED: /* the router never takes a request off an engine */
        return 0;
    case PENDING_TOKENS:
        return pg_work_own(&backend->work).pending;
    case INDEXED_TOKENS:
        return pg_prefix_tokens(&backend->cache);
    case HEALTHY:
        return pg_health_takes_requests(&backend->health);
    case DOWN:
        return (backend->health.state & PG_EJECTED) != 0;
    case DRAINING:
        return (backend->health.state & PG_DRAINING) != 0;
    default:
        return pg_window_read(&backend->timings[figure / PG_SUMMARY_COUNT],
                              (pg_summary)(figure % PG_SUMMARY_COUNT), now, pg_stats_window);
    }
}

/* The vllm: names are production-stack's, with its meanings. vllm:num_requests_waiting is left out:
 * autoscalers sum that name over the engines, and would count the router's samples too. */
static const struct {
    int figure;
    const char *name, *help;
} gauges[] = {
    {QPS, "vllm:current_qps", "Requests sent each second, over the window."},
    {WINDOWED(PG_LATENCY, PG_MEAN), "vllm:avg_latency",
     "Mean seconds from dispatch to the end of an answer, over the window."},
    {WINDOWED(PG_ITL, PG_MEAN), "vllm:avg_itl",
     "Mean seconds between a stream's tokens, over the window."},
    {WINDOWED(PG_DECODING, PG_MEAN), "vllm:avg_decoding_length",
     "Mean seconds from a stream's first token to its end, over the window."},
    {IN_PREFILL, "vllm:num_prefill_requests", "Requests that have had no output yet."},
    {IN_DECODE, "vllm:num_decoding_requests", "Requests whose output has begun."},
    {INFLIGHT, "vllm:num_requests_running", "Requests in flight from this router."},
    {SWAPPED, "vllm:num_requests_swapped", "Requests swapped out by the router."},
    {HEALTHY, "vllm:healthy_pods_total", "1 for a backend that takes requests, and otherwise 0."},
    {DOWN, "perigee_backend_down", "1 while the backend is ejected."},
    {DRAINING, "perigee_backend_draining", "1 from the backend's drain until it is put back."},
    {PENDING_TOKENS, "perigee_pending_prompt_tokens",
     "Uncached prompt tokens of the requests that have had no output yet."},
    {INDEXED_TOKENS, "perigee_prefix_index_tokens",
     "Tokens that the prefix index believes the engine has cached."},
};

_Static_assert(PG_COUNT(gauges) <= PG_MAX_BACKEND_GAUGES, "a backend has no room for its gauges");

static double read_gauge(const void *backend, int figure)
{
    return pg_figure_read((pg_backend *)backend, figure);
}

void pg_figures_export(pg_backend *backend)
{
    static pg_family *families[PG_COUNT(gauges)];
    pg_str url = pg_str_of(backend->url);

    backend->joined_at = pg_clock_monotonic();
    for (size_t i = 0; i < PG_COUNT(gauges); i++) {
        pg_family_spec spec = {
            gauges[i].name, gauges[i].help, PG_GAUGE, {"server"}, .tended = true};
        families[i] = families[i] ? families[i] : pg_family_open(&spec);
        backend->gauges[i] =
            pg_series_open_computed(families[i], &url, read_gauge, backend, gauges[i].figure);
    }
}

void pg_figures_withdraw(pg_backend *backend)
{
    for (size_t i = 0; i < PG_COUNT(gauges); i++) {
        pg_series_retire(backend->gauges[i]);
        pg_series_unref(backend->gauges[i]);
        backend->gauges[i] = NULL;
    }
    pg_registry_forget("server", pg_str_of(backend->url));
}
