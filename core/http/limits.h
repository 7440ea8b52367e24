/* The process's limits, each a flag. Written once, before any other thread starts. */
#pragma once

#include "util/base.h"

/* Sizes are in bytes and times in milliseconds, where 0 means none. */
typedef struct {
    size_t max_head_size;
    size_t max_body_size;
    size_t max_buffered_size;
    size_t max_event_size;
    size_t max_unsent_size;
    size_t max_ledger_size;
    size_t max_ledgers_size;
    size_t max_json_depth;
    size_t max_detached_legs;
    size_t max_queue;
    uint64_t head_timeout;
    uint64_t body_timeout;
    uint64_t keepalive_timeout;
    uint64_t send_timeout;
    uint64_t connect_timeout;
    uint64_t stream_timeout;
    uint64_t first_token_timeout;
    uint64_t request_timeout;
} pg_limit_values;

extern pg_limit_values pg_limits;

/* Moves one holder's share of max_buffered_size from `*held` to `wanted`. Only growth can be
 * refused, and then nothing changes. For new bodies, and for what can be done without. */
bool pg_buffered_admit(size_t *held, size_t wanted);

/* The same for an answer, which new bodies must not starve. It may grow until the total is a
 * quarter past the limit. */
bool pg_buffered_resize(size_t *held, size_t wanted);

/* The same for an admitted body's edits and copies, which are never refused. */
void pg_buffered_count(size_t *held, size_t wanted);

size_t pg_buffered_total(void);
