/* The request metrics of one model on one backend. A series appears with its first observation,
 * and all go when no thread has the pair in its fleet any more. */
#pragma once

#include "fleet/backend.h"
#include "fleet/scale.h"
#include "stats/registry.h"

typedef enum {
    PG_METRIC_FIRST_TOKEN,
    PG_METRIC_INTER_TOKEN,
    PG_METRIC_PER_OUTPUT_TOKEN,
    PG_METRIC_END_TO_END,
    PG_METRIC_QUEUE,
    PG_METRIC_PREFILL,
    PG_METRIC_DECODE,
    PG_METRIC_INFERENCE,
    PG_METRIC_MAX_TOKENS,
    PG_METRIC_N,
    PG_METRIC_CACHED_TOTAL,
    PG_METRIC_BASELINE_INPUT,
    PG_METRIC_BASELINE_OUTPUT,
    /* For these the variant is 1 for an estimate. */
    PG_METRIC_PROMPT_TOKENS,
    PG_METRIC_GENERATION_TOKENS,
    PG_METRIC_PROMPT_TOTAL,
    PG_METRIC_GENERATION_TOTAL,
    /* 1 for an error. */
    PG_METRIC_BASELINE_LATENCY,
    /* From pg_meter_variant. */
    PG_METRIC_SUCCESS,
    PG_METRIC_BASELINE_ERRORS,
    PG_METRIC_COUNT,
} pg_metric;

#define PG_MAX_VARIANTS 13

typedef struct {
    pg_backend *backend;
    char *model;
    pg_scale *scale;
    atomic_int refs;
    int holders; /* under the meters' lock */
    pg_link link;
    _Atomic(pg_series *) series[PG_MAX_VARIANTS][PG_METRIC_COUNT];
} pg_meter;

/* The pair's meter, with a reference. The caller holds it in the fleet until pg_meter_leave. */
pg_meter *pg_meter_join(pg_backend *backend, pg_str model);
void pg_meter_leave(pg_meter *meter);

/* Whether the backend serves the model. */
bool pg_meter_exists(pg_backend *backend, pg_str model);

pg_meter *pg_meter_ref(pg_meter *meter);
void pg_meter_unref(pg_meter *meter);

/* A request with this share has had its whole answer, and the engine has counted its tokens.
 * `text_bytes` is its prompt's size, or 0 if that was not all text. */
void pg_meter_learn(pg_meter *meter, const pg_work_share *share, double text_bytes,
                    double prompt_tokens, double output_tokens, double now);

/* Which value of the metric's third label `word` is. An engine's words are not to be trusted with
 * a label, so any that is not known is "other". */
int pg_meter_variant(pg_metric metric, const char *word);

/* NULL once the meter has left the fleet. */
pg_series *pg_meter_open_series(pg_meter *meter, pg_metric metric, int variant);

/* Observes the value in a histogram, or adds it to a counter. */
static inline void pg_meter_record(pg_meter *meter, pg_metric metric, int variant, double value)
{
    pg_series *series = atomic_load_explicit(&meter->series[variant][metric], memory_order_acquire);

    if (!series && !(series = pg_meter_open_series(meter, metric, variant)))
        return;
    if (series->bound_count)
        pg_histogram_observe(series, value);
    else
        pg_counter_add(series, value);
}
