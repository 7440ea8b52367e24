/* Token buckets that any thread may use. Each call is atomic.
 *
 * A bucket is kept for as long as it is short of tokens; a full one equals a new one. All numbers
 * are finite, and times are seconds on the caller's clock. */
#pragma once

#include "replica/outbox.h"
#include "store/table.h"

/* For a refund by a caller that does not know the bucket's rate. */
#define PG_LIMITER_UNKNOWN_RATE (-1.0)

typedef struct pg_limiter pg_limiter;

typedef enum {
    PG_LIMITER_GRANTED,
    PG_LIMITER_DENIED,
    PG_LIMITER_NO_ROOM, /* the key is new, and every bucket is in use */
} pg_limiter_verdict;

typedef struct {
    pg_limiter_verdict verdict;
    double remaining;   /* when granted */
    double retry_after; /* otherwise; INFINITY if waiting cannot help */
} pg_limiter_result;

pg_limiter *pg_limiter_new(size_t max_buckets);
void pg_limiter_free(pg_limiter *limiter);

/* Buckets in use stay, also beyond the new limit. */
void pg_limiter_resize(pg_limiter *limiter, size_t max_buckets);

/* Takes `amount` tokens or none, from a bucket that holds `burst` and from now on gains `rate` a
 * second. None of the three is negative. What was taken stays taken when `burst` changes. */
pg_limiter_result pg_limiter_take(pg_limiter *limiter, pg_str key, double amount, double rate,
                                  double burst, double now);

/* Gives tokens back, up to a full bucket. A negative amount takes them, even into debt. If the
 * bucket is gone and `rate` is unknown, that charge waits an hour for a take to supply the rate.
 * False if there was no room to record a charge. */
bool pg_limiter_refund(pg_limiter *limiter, pg_str key, double amount, double rate, double now);

/* From now on, what is taken and refunded goes to the outbox while that is open. */
void pg_limiter_share(pg_limiter *limiter);

/* Another replica's takes count here too, even into debt. Of two whole buckets the emptier wins. */
void pg_limiter_apply(pg_limiter *limiter, const pg_change *change, double now);

/* Adds the next few buckets to `batch`, as changes. False if there were no more. */
bool pg_limiter_list(pg_limiter *limiter, pg_table_cursor *cursor, pg_buf *batch, double now);
