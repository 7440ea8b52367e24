#include "store/dict.h"

#include <math.h>

#include "util/clock.h"
#include "util/list.h"

/* What malloc and the shard's two arrays spend on an entry, on average. */
#define BOOKKEEPING_BYTES 48
/* Every so many calls to a shard, expired entries are swept from the whole dictionary: more of
 * them than those calls can have added. */
#define CALLS_PER_SWEEP 16
#define ENTRIES_PER_SWEEP 64
#define MAX_PIN_BYTES 65536
/* A write counts as this much later than the one it replaces, whatever the replicas' clocks say. */
#define WRITE_STEP_SECONDS 1e-5
/* So that a replica which missed a pin's removal does not bring it back. */
#define TOMBSTONE_SECONDS 3600

typedef struct {
    pg_entry entry;
    pg_link by_use;
    double last_use;
    double written_at; /* Unix time, for a pin */
    double number;
    size_t text_len;
    pg_dict_type type; /* nil for a pin that was removed */
    char text[];
} item;

/* One for each shard, under its lock. */
typedef struct {
    _Alignas(64) pg_link items; /* the least recently used first */
    _Atomic double oldest_use;  /* readable without the lock; infinite when there are no items */
    unsigned calls;
} usage;

/* The size limit is the whole dictionary's, so that no shard evicts while another has room. */
struct pg_dict {
    pg_table table;
    usage usages[PG_SHARD_COUNT];
    atomic_size_t used_bytes;
    atomic_size_t max_bytes;
    atomic_bool is_shared;
};

static size_t cost(size_t key_len, size_t text_len)
{
    return sizeof(item) + BOOKKEEPING_BYTES + key_len + text_len;
}

static item *least_recent(const usage *use)
{
    return pg_list_empty(&use->items) ? NULL : PG_OWNER(use->items.next, item, by_use);
}

static void lock(pg_dict *dict, size_t shard)
{
    pthread_mutex_lock(&dict->table.shards[shard].lock);
}

static void unlock(pg_dict *dict, size_t shard)
{
    usage *use = &dict->usages[shard];
    const item *oldest = least_recent(use);

    atomic_store_explicit(&use->oldest_use, oldest ? oldest->last_use : INFINITY,
                          memory_order_relaxed);
    pthread_mutex_unlock(&dict->table.shards[shard].lock);
}

static void touch(pg_dict *dict, size_t shard, item *used, double now)
{
    used->last_use = now;
    pg_list_remove(&used->by_use);
    pg_list_append(&dict->usages[shard].items, &used->by_use);
}

static void drop(pg_dict *dict, size_t shard, item *dropped)
{
    dict->used_bytes -= cost(dropped->entry.key.len, dropped->text_len);
    pg_list_remove(&dropped->by_use);
    pg_shard_delete(&dict->table.shards[shard], &dropped->entry);
}

/* False when nothing has expired. Call with no lock held. */
static bool drop_one_expired(pg_dict *dict, double now)
{
    size_t shard = pg_table_most_urgent(&dict->table);

    if (pg_shard_next_deadline(&dict->table.shards[shard]) > now)
        return false;
    lock(dict, shard);
    item *expired = (item *)pg_shard_overdue(&dict->table.shards[shard], now);
    if (expired)
        drop(dict, shard, expired);
    unlock(dict, shard);
    return true;
}

/* False when no shard shows an item. Call with no lock held. */
static bool drop_least_recent(pg_dict *dict)
{
    size_t shard = 0;
    double oldest_use = INFINITY;

    for (size_t i = 0; i < PG_SHARD_COUNT; i++) {
        double use = atomic_load_explicit(&dict->usages[i].oldest_use, memory_order_relaxed);
        if (use < oldest_use) {
            oldest_use = use;
            shard = i;
        }
    }
    lock(dict, shard);
    item *oldest = least_recent(&dict->usages[shard]);
    if (oldest)
        drop(dict, shard, oldest);
    unlock(dict, shard);
    return oldest_use < INFINITY;
}

static void evict_excess(pg_dict *dict, double now)
{
    while (dict->used_bytes > dict->max_bytes) {
        if (!drop_one_expired(dict, now) && !drop_least_recent(dict))
            break;
    }
}

/* Locks the key's shard until `end_call`. Returns the key's live item, now the most recently used,
 * or NULL. */
static item *begin_call(pg_dict *dict, const pg_key *key, double now)
{
    lock(dict, key->shard);
    item *found = (item *)pg_shard_find(&dict->table.shards[key->shard], key);

    if (found && found->entry.deadline <= now) {
        drop(dict, key->shard, found);
        return NULL;
    }
    if (found)
        touch(dict, key->shard, found, now);
    return found;
}

static void end_call(pg_dict *dict, const pg_key *key, double now)
{
    bool sweep = ++dict->usages[key->shard].calls % CALLS_PER_SWEEP == 0;

    unlock(dict, key->shard);
    for (int i = 0; sweep && i < ENTRIES_PER_SWEEP; i++)
        sweep = drop_one_expired(dict, now);
    evict_excess(dict, now);
}

static bool is_pin(const pg_dict *dict, pg_str key, size_t text_len)
{
    return dict->is_shared && key.len + text_len <= MAX_PIN_BYTES &&
           (pg_str_starts(key, PG_STR("pin:")) || pg_str_starts(key, PG_STR("adaptive:")) ||
            pg_str_starts(key, PG_STR("response:")));
}

static pg_change change_of(const item *pin, double now)
{
    return (pg_change){PG_CHANGE_PIN,
                       pin->entry.key,
                       {pin->text, pin->text_len},
                       pin->type,
                       .amount = pin->number,
                       .written_at = pin->written_at,
                       .ttl = pin->entry.deadline - now};
}

static void announce(const item *pin, double now)
{
    pg_change change = change_of(pin, now);

    if (pg_outbox_is_open())
        pg_outbox_add(&change);
}

static double time_of_write(const item *old)
{
    return fmax(pg_clock_wall(), old ? old->written_at + WRITE_STEP_SECONDS : 0);
}

/* Gives the key a value in place of `old`, which may be NULL. `written_at` is 0 but for a pin. */
static pg_dict_status replace(pg_dict *dict, const pg_key *key, item *old, pg_dict_value value,
                              double ttl, double written_at, double now)
{
    bool is_kept = value.type != PG_DICT_NIL || written_at;
    pg_shard *shard = &dict->table.shards[key->shard];
    size_t text_len = value.type == PG_DICT_STRING ? value.text.len : 0;
    size_t bytes = cost(key->text.len, text_len);

    if (is_kept) {
        if (bytes > dict->max_bytes)
            return PG_DICT_TOO_LARGE;
        item *added = (item *)pg_shard_add(shard, key, sizeof(item) + text_len, now + ttl);
        if (!added)
            return PG_DICT_NO_MEMORY;
        added->type = value.type;
        added->written_at = written_at;
        added->number = value.number;
        added->text_len = text_len;
        if (text_len)
            memcpy(added->text, value.text.ptr, text_len);
        touch(dict, key->shard, added, now);
    }
    /* Before the new bytes count, or another thread would evict to make room for both. */
    if (old)
        drop(dict, key->shard, old);
    if (is_kept)
        dict->used_bytes += bytes;
    return PG_DICT_OK;
}

/* A write of this replica's own. */
static pg_dict_status put(pg_dict *dict, const pg_key *key, item *old, pg_dict_value value,
                          double ttl, double now)
{
    if (!is_pin(dict, key->text, value.type == PG_DICT_STRING ? value.text.len : 0))
        return replace(dict, key, old, value, ttl, 0, now);
    ttl = value.type == PG_DICT_NIL ? TOMBSTONE_SECONDS : ttl;
    pg_dict_status status = replace(dict, key, old, value, ttl, time_of_write(old), now);
    if (status == PG_DICT_OK)
        announce((item *)pg_shard_find(&dict->table.shards[key->shard], key), now);
    return status;
}

pg_dict *pg_dict_new(size_t max_bytes)
{
    pg_dict *dict = pg_table_new(sizeof *dict);

    for (size_t i = 0; i < PG_SHARD_COUNT; i++) {
        pg_list_init(&dict->usages[i].items);
        atomic_init(&dict->usages[i].oldest_use, INFINITY);
    }
    dict->max_bytes = max_bytes;
    return dict;
}

void pg_dict_free(pg_dict *dict)
{
    pg_table_free(&dict->table);
}

void pg_dict_resize(pg_dict *dict, size_t max_bytes, double now)
{
    dict->max_bytes = max_bytes;
    evict_excess(dict, now);
}

size_t pg_dict_used_bytes(const pg_dict *dict)
{
    return dict->used_bytes;
}

pg_dict_value pg_dict_get(pg_dict *dict, pg_str key, pg_buf *storage, double now)
{
    pg_key place = pg_table_key(&dict->table, key);
    pg_dict_value value = {.type = PG_DICT_NIL};
    const item *found = begin_call(dict, &place, now);

    if (found) {
        pg_buf_add(storage, (pg_str){found->text, found->text_len});
        value = (pg_dict_value){found->type, found->number, pg_buf_str(storage)};
    }
    end_call(dict, &place, now);
    return value;
}

pg_dict_status pg_dict_set(pg_dict *dict, pg_str key, pg_dict_value value, double ttl, double now)
{
    pg_key place = pg_table_key(&dict->table, key);
    pg_dict_status status = put(dict, &place, begin_call(dict, &place, now), value, ttl, now);

    end_call(dict, &place, now);
    return status;
}

pg_dict_status pg_dict_add(pg_dict *dict, pg_str key, pg_dict_value value, double ttl, double now)
{
    pg_key place = pg_table_key(&dict->table, key);
    pg_dict_status status = PG_DICT_PRESENT;
    item *found = begin_call(dict, &place, now);

    if (!found || found->type == PG_DICT_NIL)
        status = put(dict, &place, found, value, ttl, now);
    end_call(dict, &place, now);
    return status;
}

pg_dict_status pg_dict_incr(pg_dict *dict, pg_str key, double *number, double ttl, double now)
{
    pg_key place = pg_table_key(&dict->table, key);
    pg_dict_status status = PG_DICT_OK;
    item *found = begin_call(dict, &place, now);

    if (!found || found->type == PG_DICT_NIL) {
        pg_dict_value first = {.type = PG_DICT_NUMBER, .number = *number};
        status = put(dict, &place, found, first, ttl, now);
    } else if (found->type == PG_DICT_NUMBER) {
        found->number += *number;
        *number = found->number;
        if (found->written_at) {
            found->written_at = time_of_write(found);
            announce(found, now);
        }
    } else {
        status = PG_DICT_NOT_A_NUMBER;
    }
    end_call(dict, &place, now);
    return status;
}

void pg_dict_share(pg_dict *dict)
{
    dict->is_shared = true;
}

void pg_dict_apply(pg_dict *dict, const pg_change *change, double now)
{
    if (!is_pin(dict, change->key, change->bytes.len) || change->type > PG_DICT_STRING ||
        !(change->ttl > 0 && change->written_at > 0))
        return;
    pg_key place = pg_table_key(&dict->table, change->key);
    pg_dict_value value = {(pg_dict_type)change->type, change->amount, change->bytes};
    item *found = begin_call(dict, &place, now);
    if (!found || found->written_at < change->written_at)
        replace(dict, &place, found, value, change->ttl, change->written_at, now);
    end_call(dict, &place, now);
}

typedef struct {
    pg_buf *batch;
    double now;
} listing;

static void list_pin(const pg_entry *entry, void *context)
{
    const listing *list = context;
    pg_change change = change_of((const item *)entry, list->now);

    if (change.written_at && change.ttl > 0)
        pg_change_write(list->batch, &change);
}

bool pg_dict_list(pg_dict *dict, pg_table_cursor *cursor, pg_buf *batch, double now)
{
    return pg_table_walk(&dict->table, cursor, list_pin, &(listing){batch, now});
}
