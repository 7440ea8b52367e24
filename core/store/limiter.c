#include "store/limiter.h"

#include <float.h>
#include <math.h>

#include "util/hash.h"

#define MAX_PLAIN_KEY 128
#define UNKNOWN_RATE_SECONDS 3600.0
/* More than one, so that the table shrinks again after a flood of keys. */
#define DROPS_PER_CALL 2

/* Counts the tokens that are missing, so that a new bucket is 0 whatever its size. The entry's
 * deadline is when it is full again. */
typedef struct {
    pg_entry entry;
    double spent;
    double as_of;
    double rate;
} bucket;

struct pg_limiter {
    pg_table table;
    atomic_size_t bucket_count;
    atomic_size_t max_buckets;
    atomic_bool is_shared;
};

/* One call's work on one key, under the lock of its shard. */
typedef struct {
    pg_limiter *limiter;
    pg_shard *shard;
    pg_key key;
    char shortened[MAX_PLAIN_KEY + 1];
    bucket *stored; /* NULL for a full bucket */
    double spent;
    double rate;
    double now;
} account;

/* A long key ends in its digest, so that a count of buckets bounds their memory. The result is
 * longer than any plain key, and so equals none. */
static pg_str shorten(pg_str key, char out[MAX_PLAIN_KEY + 1])
{
    const size_t kept = MAX_PLAIN_KEY + 1 - PG_SHA256_LEN;

    if (key.len <= MAX_PLAIN_KEY)
        return key;
    memcpy(out, key.ptr, kept);
    pg_hash_sha256(key, (unsigned char *)out + kept);
    return (pg_str){out, MAX_PLAIN_KEY + 1};
}

static void drop(pg_limiter *limiter, pg_shard *shard, pg_entry *entry)
{
    pg_shard_delete(shard, entry);
    limiter->bucket_count--;
}

static void drop_refilled(pg_limiter *limiter, pg_shard *shard, double now)
{
    pg_entry *entry;

    for (int i = 0; i < DROPS_PER_CALL && (entry = pg_shard_overdue(shard, now)); i++)
        drop(limiter, shard, entry);
}

static pg_shard *most_urgent(pg_limiter *limiter)
{
    return &limiter->table.shards[pg_table_most_urgent(&limiter->table)];
}

/* Call with no lock held. */
static void make_room(pg_limiter *limiter, double now)
{
    while (limiter->bucket_count >= limiter->max_buckets) {
        pg_shard *shard = most_urgent(limiter);
        if (pg_shard_next_deadline(shard) > now)
            return;
        pthread_mutex_lock(&shard->lock);
        drop_refilled(limiter, shard, now);
        pthread_mutex_unlock(&shard->lock);
    }
}

/* For a key that is shortened already. */
static void open_stored(account *a, pg_limiter *limiter, pg_str key, double rate, double now)
{
    make_room(limiter, now);
    a->limiter = limiter;
    a->key = pg_table_key(&limiter->table, key);
    a->shard = &limiter->table.shards[a->key.shard];
    a->spent = 0;
    a->rate = rate;
    a->now = now;

    pthread_mutex_lock(&a->shard->lock);
    const bucket *stored = a->stored = (bucket *)pg_shard_find(a->shard, &a->key);
    if (!stored)
        return;
    /* Another thread may have read the clock later, and got the lock first. */
    a->now = fmax(now, stored->as_of);
    if (rate < 0)
        a->rate = stored->rate;
    double past_rate = stored->rate < 0 ? fmax(rate, 0) : stored->rate;
    if (stored->entry.deadline > a->now)
        a->spent = fmax(stored->spent - (a->now - stored->as_of) * past_rate, 0);
}

static void open_account(account *a, pg_limiter *limiter, pg_str key, double rate, double now)
{
    open_stored(a, limiter, shorten(key, a->shortened), rate, now);
}

static void spend(account *a, double amount)
{
    a->spent += amount;
    if (pg_outbox_is_open() && a->limiter->is_shared && amount != 0)
        pg_outbox_add(
            &(pg_change){PG_CHANGE_TAKEN, a->key.text, .amount = amount, .rate = a->rate});
}

static bool add_bucket(account *a, double full_at)
{
    pg_limiter *limiter = a->limiter;

    if (limiter->bucket_count++ < limiter->max_buckets)
        a->stored = (bucket *)pg_shard_add(a->shard, &a->key, sizeof(bucket), full_at);
    if (!a->stored)
        limiter->bucket_count--;
    return a->stored != NULL;
}

static bool save_account(account *a)
{
    double full_at = INFINITY;

    if (a->spent <= 0) {
        if (a->stored)
            drop(a->limiter, a->shard, &a->stored->entry);
        return true;
    }
    if (a->rate != 0)
        full_at = a->now + (a->rate > 0 ? a->spent / a->rate : UNKNOWN_RATE_SECONDS);
    /* Rounding must not make a bucket that was just drawn on look full. */
    full_at = nextafter(full_at, INFINITY);
    if (a->stored)
        pg_shard_set_deadline(a->shard, &a->stored->entry, full_at);
    else if (!add_bucket(a, full_at))
        return false;
    a->stored->spent = fmin(a->spent, DBL_MAX);
    a->stored->as_of = a->now;
    a->stored->rate = a->rate;
    return true;
}

/* False if the account needed a bucket and there was no room. */
static bool close_account(account *a)
{
    bool saved = save_account(a);

    drop_refilled(a->limiter, a->shard, a->now);
    pthread_mutex_unlock(&a->shard->lock);
    return saved;
}

pg_limiter *pg_limiter_new(size_t max_buckets)
{
    pg_limiter *limiter = pg_table_new(sizeof *limiter);

    limiter->max_buckets = max_buckets;
    return limiter;
}

void pg_limiter_free(pg_limiter *limiter)
{
    pg_table_free(&limiter->table);
}

void pg_limiter_resize(pg_limiter *limiter, size_t max_buckets)
{
    limiter->max_buckets = max_buckets;
}

pg_limiter_result pg_limiter_take(pg_limiter *limiter, pg_str key, double amount, double rate,
                                  double burst, double now)
{
    pg_limiter_result result = {.verdict = PG_LIMITER_DENIED, .retry_after = INFINITY};
    account a;

    open_account(&a, limiter, key, rate, now);
    double lacking = a.spent + amount - burst;
    /* So that a caller who waited exactly as long as it was told is not refused again. */
    double rounding = 4 * DBL_EPSILON * (burst + rate * fabs(a.now));

    if (amount <= burst && lacking <= rounding) {
        spend(&a, amount);
        result = (pg_limiter_result){PG_LIMITER_GRANTED, .remaining = fmax(burst - a.spent, 0)};
    } else if (amount <= burst && rate > 0) {
        result.retry_after = lacking / rate;
    }
    if (close_account(&a))
        return result;
    double next_vacancy = pg_shard_next_deadline(most_urgent(limiter));
    return (pg_limiter_result){PG_LIMITER_NO_ROOM, .retry_after = fmax(next_vacancy - now, 0)};
}

bool pg_limiter_refund(pg_limiter *limiter, pg_str key, double amount, double rate, double now)
{
    account a;

    open_account(&a, limiter, key, rate, now);
    spend(&a, -amount);
    return close_account(&a);
}

void pg_limiter_share(pg_limiter *limiter)
{
    limiter->is_shared = true;
}

void pg_limiter_apply(pg_limiter *limiter, const pg_change *change, double now)
{
    account a;

    if (change->key.len > sizeof a.shortened || !isfinite(change->amount) ||
        !isfinite(change->rate))
        return;
    open_stored(&a, limiter, change->key, change->rate, now);
    a.spent =
        change->kind == PG_CHANGE_BUCKET ? fmax(a.spent, change->amount) : a.spent + change->amount;
    close_account(&a);
}

typedef struct {
    pg_buf *batch;
    double now;
} listing;

static void list_bucket(const pg_entry *entry, void *context)
{
    const bucket *stored = (const bucket *)entry;
    const listing *list = context;
    double spent = stored->spent - fmax(list->now - stored->as_of, 0) * fmax(stored->rate, 0);

    if (entry->deadline > list->now)
        pg_change_write(list->batch, &(pg_change){PG_CHANGE_BUCKET, entry->key, .amount = spent,
                                                  .rate = stored->rate});
}

bool pg_limiter_list(pg_limiter *limiter, pg_table_cursor *cursor, pg_buf *batch, double now)
{
    return pg_table_walk(&limiter->table, cursor, list_bucket, &(listing){batch, now});
}
