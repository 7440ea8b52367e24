#include "store/table.h"

#include <math.h>
#include <sys/random.h>
#include <xxhash.h>

#define MIN_CAPACITY 16

static pg_entry **slot_of(const pg_shard *shard, uint64_t hash)
{
    return &shard->slots[hash & (shard->capacity - 1)];
}

static void link_entry(pg_shard *shard, pg_entry *entry)
{
    pg_entry **slot = slot_of(shard, entry->hash);

    entry->next = *slot;
    *slot = entry;
}

static void resize(pg_shard *shard, size_t capacity)
{
    free(shard->slots);
    shard->slots = pg_alloc(capacity * sizeof(pg_entry *));
    shard->heap = pg_realloc(shard->heap, capacity * sizeof(pg_entry *));
    shard->capacity = capacity;
    for (size_t i = 0; i < shard->count; i++)
        link_entry(shard, shard->heap[i]);
}

void *pg_table_new(size_t size)
{
    pg_table *table = aligned_alloc(_Alignof(pg_table), size);

    if (!table)
        pg_fatal("out of memory (%zu bytes)", size);
    memset(table, 0, size);
    /* Not pg_random, whose output clients see in request ids. */
    if (getrandom(&table->seed, sizeof table->seed, 0) != sizeof table->seed)
        pg_fatal("the kernel gave no random bytes");
    for (pg_shard *shard = table->shards; shard < table->shards + PG_SHARD_COUNT; shard++) {
        pthread_mutex_init(&shard->lock, NULL);
        atomic_init(&shard->next_deadline, INFINITY);
        resize(shard, MIN_CAPACITY);
    }
    return table;
}

void pg_table_free(pg_table *table)
{
    for (pg_shard *shard = table->shards; shard < table->shards + PG_SHARD_COUNT; shard++) {
        for (size_t i = 0; i < shard->count; i++)
            free(shard->heap[i]);
        free(shard->heap);
        free(shard->slots);
        pthread_mutex_destroy(&shard->lock);
    }
    free(table);
}

pg_key pg_table_key(const pg_table *table, pg_str text)
{
    uint64_t hash = XXH3_64bits_withSeed(text.ptr, text.len, table->seed);

    /* The low bits choose the slot. */
    return (pg_key){text, hash, (hash >> 48) % PG_SHARD_COUNT};
}

size_t pg_table_most_urgent(const pg_table *table)
{
    size_t best = 0;

    for (size_t i = 1; i < PG_SHARD_COUNT; i++) {
        if (pg_shard_next_deadline(&table->shards[i]) <
            pg_shard_next_deadline(&table->shards[best]))
            best = i;
    }
    return best;
}

static void publish_deadline(pg_shard *shard)
{
    double deadline = shard->count ? shard->heap[0]->deadline : INFINITY;

    atomic_store_explicit(&shard->next_deadline, deadline, memory_order_relaxed);
}

static void place(pg_shard *shard, pg_entry *entry, size_t position)
{
    shard->heap[position] = entry;
    entry->position = position;
}

/* Puts `entry` where it belongs in the heap, starting from the vacant `position`. */
static void sift(pg_shard *shard, pg_entry *entry, size_t position)
{
    pg_entry **heap = shard->heap;

    while (position && heap[(position - 1) / 2]->deadline > entry->deadline) {
        place(shard, heap[(position - 1) / 2], position);
        position = (position - 1) / 2;
    }
    for (size_t child; (child = position * 2 + 1) < shard->count; position = child) {
        if (child + 1 < shard->count && heap[child + 1]->deadline < heap[child]->deadline)
            child++;
        if (heap[child]->deadline >= entry->deadline)
            break;
        place(shard, heap[child], position);
    }
    place(shard, entry, position);
}

pg_entry *pg_shard_find(const pg_shard *shard, const pg_key *key)
{
    pg_entry *entry = *slot_of(shard, key->hash);

    while (entry && !(entry->hash == key->hash && pg_str_eq(entry->key, key->text)))
        entry = entry->next;
    return entry;
}

pg_entry *pg_shard_add(pg_shard *shard, const pg_key *key, size_t size, double deadline)
{
    pg_entry *entry = malloc(size + key->text.len);

    if (!entry)
        return NULL;
    memset(entry, 0, size);
    entry->hash = key->hash;
    entry->key.ptr = memcpy((char *)entry + size, key->text.ptr, key->text.len);
    entry->key.len = key->text.len;

    if (shard->count == shard->capacity)
        resize(shard, shard->capacity * 2);
    link_entry(shard, entry);
    entry->position = shard->count++;
    pg_shard_set_deadline(shard, entry, deadline);
    return entry;
}

void pg_shard_delete(pg_shard *shard, pg_entry *entry)
{
    pg_entry **link = slot_of(shard, entry->hash);
    pg_entry *last = shard->heap[--shard->count];

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    if (last != entry)
        sift(shard, last, entry->position);
    publish_deadline(shard);
    if (shard->capacity > MIN_CAPACITY && shard->count < shard->capacity / 4)
        resize(shard, shard->capacity / 2);
    free(entry);
}

void pg_shard_set_deadline(pg_shard *shard, pg_entry *entry, double deadline)
{
    entry->deadline = deadline;
    sift(shard, entry, entry->position);
    publish_deadline(shard);
}

bool pg_table_walk(pg_table *table, pg_table_cursor *cursor,
                   void (*visit)(const pg_entry *entry, void *context), void *context)
{
    const size_t slots_per_call = 16;

    if (cursor->shard == PG_SHARD_COUNT)
        return false;
    pg_shard *shard = &table->shards[cursor->shard];
    pthread_mutex_lock(&shard->lock);
    /* Growing moves entries only to later slots, but shrinking to earlier ones. */
    if (shard->capacity < cursor->capacity)
        cursor->slot = 0;
    cursor->capacity = shard->capacity;
    size_t end = PG_MIN(cursor->slot + slots_per_call, shard->capacity);
    for (; cursor->slot < end; cursor->slot++) {
        for (const pg_entry *entry = shard->slots[cursor->slot]; entry; entry = entry->next)
            visit(entry, context);
    }
    if (end == shard->capacity)
        *cursor = (pg_table_cursor){.shard = cursor->shard + 1};
    pthread_mutex_unlock(&shard->lock);
    return true;
}
