/* What all threads share about one engine. What it serves, and its labels, live in Lua. */
#pragma once

#include "fleet/health.h"
#include "fleet/report.h"
#include "fleet/work.h"
#include "http/pool.h"
#include "precise/exact.h"
#include "prefix/index.h"
#include "prefix/prompt.h"
#include "stats/rate.h"
#include "stats/window.h"

#define PG_MAX_STATE_NAMES 64
#define PG_MAX_BACKEND_GAUGES 16

/* From dispatch to a stream's first token, between its tokens, from dispatch to the end of any
 * answer, and from a stream's first token to its end. */
typedef enum { PG_TTFT, PG_ITL, PG_LATENCY, PG_DECODING, PG_TIMING_COUNT } pg_timing;

typedef struct {
    /* Requests in prefill in the low half and in decode in the high half, so that one atomic
     * step moves a request or checks the capacity. fleet.lua reads it as two int32, and
     * the health's state as a third. */
    _Atomic uint64_t load;
    pg_health health;
    pg_work work;
    pg_prefix_cache cache;
    uint64_t others_load; /* the part of `load` that is other replicas' */
    _Atomic uint64_t finished;
    _Atomic uint64_t freed_in_round; /* see queue.c */
    atomic_int refs;
    pg_link link;
    char *url;
    pg_origin *origin;
    pg_rate dispatches;
    _Atomic double state[PG_MAX_STATE_NAMES]; /* scripts' numbers; NaN when unset */

    /* It is in the fleet while it has meters. See meter.c. */
    pg_link meters;
    _Atomic double joined_at;
    struct pg_series *gauges[PG_MAX_BACKEND_GAUGES];

    pg_report report;
    pg_window timings[PG_TIMING_COUNT];
    pg_exact exact;
} pg_backend;

/* Seconds. Written once, before any other thread starts. */
extern double pg_stats_window;

/* The one backend with this URL, made if nobody holds it. Takes `origin`. */
pg_backend *pg_backend_intern(pg_str url, pg_origin *origin);
pg_backend *pg_backend_ref(pg_backend *backend);
void pg_backend_unref(pg_backend *backend);

/* Visits every backend that anything holds, under a lock that keeps them from being freed. */
void pg_backend_each(void (*visit)(pg_backend *backend, void *context), void *context);

/* The index of a name in every backend's `state`, or -1: unknown, or if `add`, no room left. */
int pg_backend_state_slot(pg_str name, bool add);

/* One request's share of a backend's load. All zeroes holds nothing. Its holder keeps the
 * backend alive. */
typedef struct {
    pg_backend *backend;
    bool decoding;
    pg_work_share share;
    uint64_t promise; /* to the exact index, or 0 */
} pg_load;

/* False if `capacity` requests are in flight already; 0 means no cap. */
bool pg_load_acquire(pg_load *load, pg_backend *backend, uint32_t capacity, double now);

/* The backend has been sent this prompt: the index learns of it, and its uncached tokens count as
 * pending until the first output. There are none if it `is_handed_over`, read by another engine. */
void pg_load_charge(pg_load *load, const pg_prompt *prompt, bool is_stream, bool is_handed_over,
                    double now);

/* Whether the engine has read the prompt, and so will have it cached. Safe to repeat. */
static inline void pg_load_settle(pg_load *load, bool was_read, double now)
{
    if (load->promise)
        pg_exact_settle(&load->backend->exact, load->promise, was_read, now);
    load->promise = 0;
}

/* `is_stream` if the output was sent as soon as it was made. */
void pg_load_begin_decode(pg_load *load, bool is_stream, double now);

/* Safe to repeat. */
void pg_load_release(pg_load *load, double now);

/* `load`, without the other replicas' part. */
uint64_t pg_load_own(const pg_backend *backend);

/* Replaces that part. */
void pg_load_set_others(pg_backend *backend, uint32_t in_prefill, uint32_t in_decode);
