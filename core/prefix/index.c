/* A radix tree whose edges are runs of blocks. A block's hash covers all before it, so a run needs
 * no parent: a table finds it by its position and first hash. The work for a prompt grows with the
 * forks along it, and hardly with its length. */
#include "prefix/index.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "prefix/spares.h"

#define BYTES_PER_BUCKET 256
/* What an allocator adds to a block, roughly. */
#define ALLOCATION_OVERHEAD 16
/* Output is filed in pieces of at least this share of a cache, which bounds their number. */
#define OUTPUT_PIECES 256
#define PREFETCHED_BUCKETS 8

/* One cache's part in one run. Without a run it stands for output. */
typedef struct {
    pg_link age; /* in its cache, where a run always comes before those that lead to it */
    struct run *run;
    pg_prefix_cache *cache;
    uint32_t place; /* among the run's holders */
    double tokens;
} holding;

/* What a match reads of a holding, kept side by side with the run's others. */
typedef struct {
    uint32_t slot;
    uint32_t length; /* from the run's start */
    holding *holding;
} holder;

typedef struct run {
    struct run *next; /* in its bucket */
    uint32_t start, first_hash;
    uint32_t before; /* the hash that leads to it, for pg_prefix_list */
    uint32_t length;
    uint32_t holder_count, holder_capacity;
    bool has_forks;
    uint32_t *hashes;
    holder *holders;
    pg_link age; /* among all runs */
} run;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_link runs = {&runs, &runs};
static run **buckets;
static size_t bucket_count, bytes, max_bytes;
static double usual_capacity;
static bool *slot_is_taken;
static uint32_t slot_count;

/* Every allocation goes through here, so that the bound is on real memory. */
static void *resize(void *memory, size_t old_size, size_t size)
{
    bytes += (size ? size + ALLOCATION_OVERHEAD : 0);
    bytes -= (old_size ? old_size + ALLOCATION_OVERHEAD : 0);
    return pg_spares_resize(memory, old_size, size);
}

void pg_prefix_configure(size_t bound, double capacity)
{
    usual_capacity = capacity;
    if (buckets || bound < BYTES_PER_BUCKET)
        return;
    for (bucket_count = 1; bucket_count * 2 <= bound / BYTES_PER_BUCKET;)
        bucket_count *= 2;
    max_bytes = bound;
    bytes = bucket_count * sizeof(run *);
    buckets = pg_alloc(bytes);
}

static run **bucket_of(uint32_t hash)
{
    return &buckets[hash & (bucket_count - 1)];
}

static run *find_run(uint32_t start, uint32_t hash)
{
    run *found = *bucket_of(hash);

    while (found && (found->first_hash != hash || found->start != start))
        found = found->next;
    return found;
}

static void set_length(run *changed, uint32_t length)
{
    changed->hashes =
        resize(changed->hashes, changed->length * sizeof(uint32_t), length * sizeof(uint32_t));
    changed->length = length;
}

static void extend(run *grown, const uint32_t *hashes, uint32_t count)
{
    set_length(grown, grown->length + count);
    memcpy(grown->hashes + grown->length - count, hashes, count * sizeof *hashes);
}

/* `hashes` points into the whole chain, or into the run that leads to this one. */
static run *new_run(uint32_t start, const uint32_t *hashes, uint32_t count, pg_link *newer)
{
    run *made = resize(NULL, 0, sizeof *made);

    *made = (run){.next = *bucket_of(hashes[0]), .start = start, .first_hash = hashes[0]};
    made->before = start ? hashes[-1] : 0;
    *bucket_of(hashes[0]) = made;
    extend(made, hashes, count);
    pg_list_append(newer, &made->age);
    return made;
}

static void free_run(run *unheld)
{
    run **link = bucket_of(unheld->first_hash);

    while (*link != unheld)
        link = &(*link)->next;
    *link = unheld->next;
    pg_list_remove(&unheld->age);
    set_length(unheld, 0);
    resize(unheld->holders, unheld->holder_capacity * sizeof(holder), 0);
    resize(unheld, sizeof *unheld, 0);
}

static holding *new_holding(pg_prefix_cache *cache, pg_link *newer)
{
    holding *made = resize(NULL, 0, sizeof *made);

    *made = (holding){.cache = cache};
    pg_list_append(newer, &made->age);
    return made;
}

static holder *new_holder(run *held, pg_prefix_cache *cache, pg_link *newer)
{
    if (held->holder_count == held->holder_capacity) {
        uint32_t capacity = PG_MAX(held->holder_capacity * 2, 1);
        held->holders = resize(held->holders, held->holder_capacity * sizeof(holder),
                               capacity * sizeof(holder));
        held->holder_capacity = capacity;
    }
    holding *made = new_holding(cache, newer);
    made->run = held;
    made->place = held->holder_count++;
    held->holders[made->place] = (holder){cache->slot, 0, made};
    return &held->holders[made->place];
}

static void set_tokens(holding *changed, double tokens)
{
    changed->cache->used += tokens - changed->tokens;
    changed->tokens = tokens;
}

/* Frees its run too, if no other cache holds that. */
static void drop(holding *dropped)
{
    run *held = dropped->run;

    if (held) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): this holding is among them
        holder last = held->holders[--held->holder_count];
        last.holding->place = dropped->place;
        held->holders[dropped->place] = last;
        if (!held->holder_count)
            free_run(held);
    }
    set_tokens(dropped, 0);
    pg_list_remove(&dropped->age);
    resize(dropped, sizeof *dropped, 0);
}

static void shorten(holder *part, uint32_t length)
{
    set_tokens(part->holding, part->holding->tokens * length / part->length);
    part->length = length;
}

/* Ends the run after `length` blocks, so that the rest can age by itself. */
static void split(run *head, uint32_t length)
{
    run *tail = NULL;

    for (uint32_t i = 0; i < head->holder_count; i++) {
        holder *part = &head->holders[i];
        if (part->length <= length)
            continue;
        if (!tail)
            tail = new_run(head->start + length, head->hashes + length, head->length - length,
                           &head->age);
        holder *rest = new_holder(tail, part->holding->cache, &part->holding->age);
        double tokens = part->holding->tokens;
        rest->length = part->length - length;
        shorten(part, length);
        set_tokens(rest->holding, tokens - part->holding->tokens);
    }
    if (tail)
        tail->has_forks = head->has_forks;
    head->has_forks = true;
    set_length(head, length);
}

/* At least 1, since the run was found by its first hash. */
static uint32_t common_length(const run *known, const uint32_t *blocks, uint32_t count)
{
    uint32_t same = 1, most = PG_MIN(known->length, count);

    if (known->hashes[most - 1] == blocks[most - 1])
        return most;
    for (most--; same < most;) {
        uint32_t middle = (same + most + 1) / 2;
        if (known->hashes[middle - 1] == blocks[middle - 1])
            same = middle;
        else
            most = middle - 1;
    }
    return same;
}

static void fit_capacity(pg_prefix_cache *cache)
{
    while (cache->used > cache->capacity && !pg_list_empty(&cache->holdings)) {
        holding *oldest = PG_OWNER(cache->holdings.next, holding, age);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what is dropped has left the list
        double kept = oldest->tokens - (cache->used - cache->capacity);
        holder *part = oldest->run && kept > 0 ? &oldest->run->holders[oldest->place] : NULL;
        uint32_t length = part ? (uint32_t)(part->length * kept / oldest->tokens) : 0;
        if (length) {
            shorten(part, length);
            return;
        }
        drop(oldest);
    }
}

/* Output that is older than all of a cache's runs would be evicted before any of them. */
static void drop_oldest_output(pg_prefix_cache *cache)
{
    PG_LIST_EACH (link, &cache->holdings) {
        if (PG_OWNER(link, holding, age)->run)
            return;
        drop(PG_OWNER(link, holding, age));
    }
}

static void fit_memory(void)
{
    while (bytes > max_bytes && !pg_list_empty(&runs)) {
        run *oldest = PG_OWNER(runs.next, run, age);
        for (uint32_t left = oldest->holder_count; left; left--) {
            holding *dropped = oldest->holders[left - 1].holding;
            pg_prefix_cache *cache = dropped->cache;
            drop(dropped);
            drop_oldest_output(cache);
        }
    }
}

static void file_output(pg_prefix_cache *cache)
{
    double output = (double)atomic_load_explicit(&cache->output, memory_order_relaxed);

    if (output > cache->capacity / OUTPUT_PIECES)
        set_tokens(new_holding(cache, &cache->holdings),
                   (double)atomic_exchange(&cache->output, 0));
}

static holder *holder_for(run *held, pg_prefix_cache *cache)
{
    for (uint32_t i = 0; i < held->holder_count; i++) {
        if (held->holders[i].slot == cache->slot)
            return &held->holders[i];
    }
    return new_holder(held, cache, &cache->holdings);
}

static void move_before(pg_link *newer, pg_link *link)
{
    pg_list_remove(link);
    pg_list_append(newer, link);
}

static uint32_t add_runs(pg_prefix_cache *cache, const uint32_t *blocks, uint32_t count,
                         double block_tokens)
{
    pg_link *newer_run = &runs, *newer_holding = &cache->holdings;
    uint32_t matched = 0;

    for (uint32_t at = 0; at < count;) {
        run *step = find_run(at, blocks[at]);
        if (!step)
            step = new_run(at, blocks + at, count - at, &runs);
        uint32_t common = common_length(step, blocks + at, count - at);
        if (common < step->length)
            split(step, common);
        holder *part = holder_for(step, cache);
        matched += matched == at ? part->length : 0;
        at += common;
        /* A conversation that grows on one backend stays one run. */
        if (at < count && !step->has_forks && step->holder_count == 1) {
            extend(step, blocks + at, count - at);
            at = count;
        }
        step->has_forks |= at < count;
        part->length = step->length;
        set_tokens(part->holding, part->length * block_tokens);
        move_before(newer_run, &step->age);
        move_before(newer_holding, &part->holding->age);
        newer_run = &step->age;
        newer_holding = &part->holding->age;
    }
    return matched;
}

/* What a full cache evicts next is cold. */
static void prefetch_oldest(const pg_prefix_cache *cache)
{
    if (pg_list_empty(&cache->holdings))
        return;
    const holding *oldest = PG_OWNER(cache->holdings.next, holding, age);
    __builtin_prefetch(oldest->age.next);
    if (oldest->run) {
        __builtin_prefetch(oldest->run);
        __builtin_prefetch(&oldest->run->age);
    }
}

uint32_t pg_prefix_add(pg_prefix_cache *cache, const uint32_t *blocks, uint32_t count,
                       double block_tokens)
{
    if (!count || !buckets)
        return 0;
    pthread_mutex_lock(&lock);
    file_output(cache);
    uint32_t matched = add_runs(cache, blocks, count, block_tokens);
    fit_capacity(cache);
    fit_memory();
    prefetch_oldest(cache);
    pthread_mutex_unlock(&lock);
    return matched;
}

void pg_prefix_match(const uint32_t *blocks, uint32_t count, uint32_t *matched, size_t slots)
{
    memset(matched, 0, slots * sizeof *matched);
    if (!count || !buckets)
        return;
    /* Each lookup misses the cache, and the next depends on it. Most forks are near the start. */
    for (uint32_t i = 0; i < PG_MIN(count, PREFETCHED_BUCKETS); i++)
        __builtin_prefetch(bucket_of(blocks[i]));
    pthread_mutex_lock(&lock);
    const run *step;
    for (uint32_t at = 0; at < count && (step = find_run(at, blocks[at]));) {
        uint32_t common = common_length(step, blocks + at, count - at);
        const holder *end = step->holders + step->holder_count;
        for (const holder *part = step->holders; part < end; part++) {
            if (part->slot < slots && matched[part->slot] == at)
                matched[part->slot] += PG_MIN(part->length, common);
        }
        at += common;
    }
    pthread_mutex_unlock(&lock);
}

void pg_prefix_open(pg_prefix_cache *cache)
{
    uint32_t slot = 0;

    pthread_mutex_lock(&lock);
    while (slot < slot_count && slot_is_taken[slot])
        slot++;
    if (slot == slot_count)
        slot_is_taken = pg_realloc(slot_is_taken, ++slot_count * sizeof *slot_is_taken);
    slot_is_taken[slot] = true;
    pthread_mutex_unlock(&lock);
    *cache = (pg_prefix_cache){.slot = slot, .capacity = usual_capacity};
    pg_list_init(&cache->holdings);
}

void pg_prefix_clear(pg_prefix_cache *cache)
{
    pthread_mutex_lock(&lock);
    PG_LIST_EACH (link, &cache->holdings)
        drop(PG_OWNER(link, holding, age));
    cache->used = 0; /* without what rounding has left */
    cache->output = 0;
    pthread_mutex_unlock(&lock);
}

void pg_prefix_close(pg_prefix_cache *cache)
{
    pg_prefix_clear(cache);
    pthread_mutex_lock(&lock);
    slot_is_taken[cache->slot] = false;
    pthread_mutex_unlock(&lock);
}

void pg_prefix_resize(pg_prefix_cache *cache, double capacity)
{
    pthread_mutex_lock(&lock);
    cache->capacity = capacity;
    fit_capacity(cache);
    pthread_mutex_unlock(&lock);
}

void pg_prefix_list(const pg_prefix_cache *cache, pg_buf *out)
{
    pthread_mutex_lock(&lock);
    for (pg_link *link = cache->holdings.next; link != &cache->holdings; link = link->next) {
        const holding *held = PG_OWNER(link, holding, age);
        if (!held->run)
            continue;
        pg_prefix_part part = {held->run->start, held->run->holders[held->place].length,
                               held->run->before, (float)held->tokens};
        pg_buf_add(out, (pg_str){(const char *)&part, sizeof part});
        pg_buf_add(out, (pg_str){(const char *)held->run->hashes, part.length * sizeof(uint32_t)});
    }
    pthread_mutex_unlock(&lock);
}

size_t pg_prefix_bytes(void)
{
    pthread_mutex_lock(&lock);
    size_t used = bytes;
    pthread_mutex_unlock(&lock);
    return used;
}

double pg_prefix_tokens(const pg_prefix_cache *cache)
{
    pthread_mutex_lock(&lock);
    double used = fmax(round(cache->used), 0);
    pthread_mutex_unlock(&lock);
    return used;
}
