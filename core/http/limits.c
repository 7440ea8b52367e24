#include "http/limits.h"

#include <stdatomic.h>

pg_limit_values pg_limits;

static atomic_size_t buffered;

static bool resize_within(size_t *held, size_t wanted, size_t limit)
{
    if (wanted == *held)
        return true;
    size_t change = wanted - *held; /* wraps when shrinking, and the sum wraps back */
    size_t total = atomic_fetch_add_explicit(&buffered, change, memory_order_relaxed) + change;

    if (wanted > *held && total > limit) {
        atomic_fetch_sub_explicit(&buffered, change, memory_order_relaxed);
        return false;
    }
    *held = wanted;
    return true;
}

bool pg_buffered_admit(size_t *held, size_t wanted)
{
    return resize_within(held, wanted, pg_limits.max_buffered_size);
}

bool pg_buffered_resize(size_t *held, size_t wanted)
{
    size_t limit = pg_limits.max_buffered_size;

    return resize_within(held, wanted, limit + PG_MIN(limit / 4, SIZE_MAX - limit));
}

void pg_buffered_count(size_t *held, size_t wanted)
{
    resize_within(held, wanted, SIZE_MAX);
}

size_t pg_buffered_total(void)
{
    return atomic_load_explicit(&buffered, memory_order_relaxed);
}
