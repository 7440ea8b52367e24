/* The changes that other replicas are to hear of. Any thread adds them, and the control thread
 * sends them in batches. They are the wire format too: see lua/perigee/replicas/init.lua. */
#pragma once

#include <stdatomic.h>

#include "util/buf.h"

typedef enum {
    PG_CHANGE_TAKEN,     /* a bucket's key; `amount` tokens, less than 0 if returned; `rate` */
    PG_CHANGE_BUCKET,    /* the same, with all that the bucket lacks */
    PG_CHANGE_PIN,       /* a key; `type`, and `amount` or `bytes`; `written_at`, `ttl` */
    PG_CHANGE_PLACEMENT, /* a backend's URL; block hashes in `bytes`; `amount` tokens in each */
    PG_CHANGE_OUTPUT,    /* a backend's URL; `amount` tokens that it has generated */
} pg_change_kind;

typedef struct {
    pg_change_kind kind;
    pg_str key, bytes;
    uint32_t type;
    double amount, rate;
    double written_at; /* Unix time */
    double ttl;
} pg_change;

void pg_change_write(pg_buf *batch, const pg_change *change);

/* Takes the first change off `batch`, into which it then points. False if there is no whole one. */
bool pg_change_read(pg_str *batch, pg_change *change);

extern atomic_bool pg_outbox_open;

/* Only while Redis is in reach, so a router without it pays for this test alone. */
static inline bool pg_outbox_is_open(void)
{
    return atomic_load_explicit(&pg_outbox_open, memory_order_relaxed);
}

/* Drops the change if the outbox is full. */
void pg_outbox_add(const pg_change *change);

/* Swaps the outbox with `batch`, which is empty. False if a change was dropped since the last call.
 */
bool pg_outbox_take(pg_buf *batch);
