/* What the dictionary and the limiter stand on: a hash table in locked shards, each of which also
 * keeps its entries in order of deadline. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "util/str.h"

#define PG_SHARD_COUNT 16

/* The first member of a user's own structure. */
typedef struct pg_entry {
    struct pg_entry *next; /* in its slot */
    uint64_t hash;
    pg_str key;
    double deadline;
    size_t position; /* in the heap */
} pg_entry;

typedef struct {
    _Alignas(64) pthread_mutex_t lock;
    pg_entry **slots;
    pg_entry **heap; /* every entry, the earliest deadline first */
    size_t count;
    size_t capacity;              /* of both arrays; a power of two */
    _Atomic double next_deadline; /* readable without the lock; infinite when there is none */
} pg_shard;

typedef struct {
    pg_shard shards[PG_SHARD_COUNT];
    uint64_t seed; /* secret, so that clients cannot choose keys that collide */
} pg_table;

/* A key, and where it belongs. */
typedef struct {
    pg_str text;
    uint64_t hash;
    size_t shard;
} pg_key;

/* A zeroed structure of `size` bytes whose first member is an empty table. */
void *pg_table_new(size_t size);

/* Frees that structure, and every entry. */
void pg_table_free(pg_table *table);

pg_key pg_table_key(const pg_table *table, pg_str text);

/* The shard with the earliest deadline. Takes no lock, so the answer may be stale. */
size_t pg_table_most_urgent(const pg_table *table);

static inline double pg_shard_next_deadline(const pg_shard *shard)
{
    return atomic_load_explicit(&shard->next_deadline, memory_order_relaxed);
}

/* All zeroes is the start of a table. */
typedef struct {
    size_t shard, slot, capacity;
} pg_table_cursor;

/* Visits the next few entries, under their shard's lock. False if the walk was over. An entry that
 * is there all along is visited at least once. */
bool pg_table_walk(pg_table *table, pg_table_cursor *cursor,
                   void (*visit)(const pg_entry *entry, void *context), void *context);

/* The rest need the shard's lock. */

pg_entry *pg_shard_find(const pg_shard *shard, const pg_key *key);

/* Adds an entry for a key that has none: `size` bytes, zeroed but for the pg_entry, and then a
 * copy of the key. NULL when out of memory. */
pg_entry *pg_shard_add(pg_shard *shard, const pg_key *key, size_t size, double deadline);

/* Removes and frees the entry. */
void pg_shard_delete(pg_shard *shard, pg_entry *entry);

void pg_shard_set_deadline(pg_shard *shard, pg_entry *entry, double deadline);

/* An entry whose deadline has come, or NULL. */
static inline pg_entry *pg_shard_overdue(const pg_shard *shard, double now)
{
    return pg_shard_next_deadline(shard) <= now ? shard->heap[0] : NULL;
}
