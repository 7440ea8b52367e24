/* Which backend is likely to have which prefix in its cache: one index for all threads. */
#pragma once

#include <stdatomic.h>

#include "util/buf.h"
#include "util/list.h"

/* The index's picture of one backend's cache. */
typedef struct {
    uint32_t slot; /* small, and reused: its place in the results of pg_prefix_match */
    pg_link holdings;
    double used, capacity;   /* tokens */
    _Atomic uint64_t output; /* tokens that it has generated, and `used` does not count yet */
} pg_prefix_cache;

/* Before any other use. `bound` is in bytes, and with 0 nothing is kept. `capacity` is for a cache
 * of unknown size. */
void pg_prefix_configure(size_t bound, double capacity);

void pg_prefix_open(pg_prefix_cache *cache);
void pg_prefix_close(pg_prefix_cache *cache);
void pg_prefix_clear(pg_prefix_cache *cache);
void pg_prefix_resize(pg_prefix_cache *cache, double capacity);

/* Sets `matched[slot]` to the number of leading blocks that each cache has. */
void pg_prefix_match(const uint32_t *blocks, uint32_t count, uint32_t *matched, size_t slots);

/* The cache now has these blocks, and drops its least recently used ones to make room. Returns how
 * many of the leading ones it had already. */
uint32_t pg_prefix_add(pg_prefix_cache *cache, const uint32_t *blocks, uint32_t count,
                       double block_tokens);

/* Output takes room in a cache too, though nothing here can match it. */
static inline void pg_prefix_add_output(pg_prefix_cache *cache, uint64_t tokens)
{
    atomic_fetch_add_explicit(&cache->output, tokens, memory_order_relaxed);
}

/* Blocks in a row that a cache has. */
typedef struct {
    uint32_t start, length;
    uint32_t before; /* the hash of the block before `start` */
    float tokens;
} pg_prefix_part;

/* Adds each of the cache's parts to `out`, followed by its hashes: the least recently used first.
 */
void pg_prefix_list(const pg_prefix_cache *cache, pg_buf *out);

size_t pg_prefix_bytes(void);
double pg_prefix_tokens(const pg_prefix_cache *cache);
