/* The prompt tokens that a backend has been sent, how fast it reads them, and so when it will be
 * through. Engines read prompts about in the order of their arrival. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "stats/fit.h"

/* As in pg_work. */
typedef struct {
    double pending, active, sent;
} pg_work_tokens;

typedef struct {
    /* fleet/member.lua reads these six, without the lock. */
    _Atomic double pending;    /* uncached tokens of requests that have had no output */
    _Atomic double active;     /* prompt tokens of all requests in flight */
    _Atomic double rate;       /* tokens a second; 0 until it is known */
    _Atomic double busy_until; /* monotonic */
    _Atomic double watched;    /* the part of `streamed` that no later stream has passed */
    _Atomic double floor;      /* seconds to the quickest recent first token; 0 before any */

    pthread_mutex_t lock;
    double sent;            /* uncached tokens, ever */
    double streamed;        /* the part of `pending` in streams, which show when it is read */
    double read_mark;       /* the highest `sent_mark` of a stream that has been read */
    double unwatched_until; /* as `busy_until`, for the last request that was no stream */
    double last_first_token;
    double last_stall;
    int stalls; /* in a row */
    pg_fit streams, wholes;
    pg_work_tokens others; /* the part that other replicas have sent */
} pg_work;

/* One request's part in it. */
typedef struct {
    double sent_at;
    double sent_mark; /* `sent`, with this request */
    float tokens, uncached;
    float ahead; /* the tokens that were likely still to be read when it was sent */
    bool is_pending, is_stream;
    bool is_telling; /* no request that cannot be watched was ahead of it */
} pg_work_share;

void pg_work_init(pg_work *work);

/* Token counts are whole numbers. */
void pg_work_charge(pg_work *work, pg_work_share *share, double tokens, double uncached,
                    bool is_stream, double now);

/* Its first output has come. `is_timely` if it was sent as soon as it was made. */
void pg_work_read(pg_work *work, pg_work_share *share, bool is_timely, double now);

void pg_work_release(pg_work *work, pg_work_share *share, double now);

/* A request that was no stream has had its whole answer. */
void pg_work_learn_from_whole(pg_work *work, const pg_work_share *share, double output_tokens,
                              double now);

/* Without the other replicas' part. */
pg_work_tokens pg_work_own(pg_work *work);

/* Replaces that part, whose `sent` is what is new since the last call. It counts as requests that
 * cannot be watched. */
void pg_work_set_others(pg_work *work, pg_work_tokens others, double now);
