/* What peers say about caches. An input is a prompt that has been sent, as a JSON list of ids, and
 * then batches of KV events; or "replica", and then a batch of another replica's changes. */
#include "cache_replicas.h"
#include "precise/apply.h"
#include "precise/unpack.h"
#include "json/scan.h"
#include "json/value.h"

#define MAX_BATCHES 16
/* msgpack-c's own. */
#define MAX_NESTING 32
/* Room for a mirror to grow once. */
#define MIRROR_BOUND (32 * PG_KIB)

static bool skip_bytes(pg_str *rest, uint64_t count)
{
    bool has_them = count <= rest->len;

    *rest = pg_str_after(*rest, has_them ? count : 0);
    return has_them;
}

static bool take_length(pg_str *rest, unsigned size, uint64_t *length)
{
    *length = 0;
    for (size_t i = 0; i < PG_MIN(size, rest->len); i++)
        *length = *length << 8 | (unsigned char)rest->ptr[i];
    return skip_bytes(rest, size);
}

/* MessagePack's grammar, by descent. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool skip_value(pg_str *rest, int depth)
{
    uint64_t type, count;

    if (!take_length(rest, 1, &type) || type == 0xc1)
        return false;
    if (type < 0x80 || type >= 0xe0 || (type >= 0xc0 && type <= 0xc3))
        return true;
    if (type >= 0xa0 && type <= 0xbf)
        return skip_bytes(rest, type - 0xa0);
    if (type >= 0xc4 && type <= 0xc9)
        return take_length(rest, 1U << (type - 0xc4) % 3, &count) &&
               skip_bytes(rest, count + (type >= 0xc7));
    if (type >= 0xca && type <= 0xd3)
        return skip_bytes(rest, 1U << type % 4);
    if (type >= 0xd4 && type <= 0xd8)
        return skip_bytes(rest, 1 + (1U << (type - 0xd4)));
    if (type >= 0xd9 && type <= 0xdb)
        return take_length(rest, 1U << (type - 0xd9), &count) && skip_bytes(rest, count);

    count = type % 16;
    if (depth == MAX_NESTING || (type >= 0xdc && !take_length(rest, 2U << type % 2, &count)))
        return false;
    for (count *= type < 0x90 || type >= 0xde ? 2 : 1; count; count--) {
        if (!skip_value(rest, depth + 1))
            return false;
    }
    return true;
}

static uint32_t copies_in(const pg_block *block)
{
    return (uint32_t)block->copies[0] + block->copies[1] + block->copies[2];
}

/* A list of the numbers of its blocks. */
static pg_str list_blocks(const pg_mirror *mirror)
{
    pg_buf numbers = {0};

    for (uint32_t i = 0; mirror->count && i < mirror->capacity; i++) {
        for (uint32_t at = mirror->by_key[i]; at; at = mirror->blocks[at].next_by_key) {
            pg_buf_add(&numbers, (pg_str){(const char *)&at, sizeof at});
            REQUIRE(numbers.len / sizeof at <= mirror->count);
        }
    }
    REQUIRE(numbers.len / sizeof(uint32_t) == mirror->count);
    return fuzz_keep(&numbers);
}

/* The blocks are a tree whose leaves are all cached, and the counts are true. */
static void check_tree(const pg_mirror *mirror)
{
    const uint32_t *numbers = (const uint32_t *)list_blocks(mirror).ptr;
    uint32_t *children = pg_alloc((mirror->capacity + 1) * sizeof *children), holes = 0, linked = 0;

    for (uint32_t i = 0; i < mirror->count; i++)
        children[mirror->blocks[numbers[i]].parent]++;
    for (uint32_t i = 0; i < mirror->count; i++) {
        const pg_block *block = &mirror->blocks[numbers[i]];
        REQUIRE(block->children == children[numbers[i]]);
        REQUIRE(block->children || copies_in(block));
        REQUIRE(!block->is_named || pg_mirror_find_name(mirror, block->name) == numbers[i]);
        holes += block->is_named && !copies_in(block);
        linked += block->children;
    }
    REQUIRE(holes == mirror->holes && linked + children[0] == mirror->count);
    free(children);
}

/* Compares a match with a look at every block for each of the prompt's. */
static void check_match(const pg_exact *exact, const pg_tokens *prompt)
{
    const pg_mirror *mirror = &exact->ranks[0].mirror;
    const uint32_t *numbers = (const uint32_t *)list_blocks(mirror).ptr;
    uint32_t size = exact->block_size, most = size ? prompt->count / size : 0, wanted = 0;

    for (uint32_t depth = 1; depth <= most; depth++) {
        uint32_t twins = 0, cached = 0;
        for (uint32_t i = 0; i < mirror->count; i++) {
            const pg_block *block = &mirror->blocks[numbers[i]];
            bool is_it = block->key == prompt->chain[(size_t)depth * size];
            twins += is_it;
            cached += is_it && (!block->is_named || copies_in(block));
        }
        if (twins > 1)
            return; /* the engine has two names for one prefix, and either may be found */
        wanted += cached && wanted + 1 == depth;
    }
    REQUIRE(pg_mirror_match(mirror, prompt, size, most) == wanted);
}

typedef struct {
    pg_exact exact;
    pg_exact_tally tally;
} follower;

static void follow(follower *f, pg_tokens *prompt)
{
    uint64_t promise;

    pg_exact_init(&f->exact);
    pg_exact_follow(&f->exact, 1);
    pg_exact_set_link(&f->exact, 0, PG_EXACT_WHOLE);
    if (prompt)
        pg_exact_promise(&f->exact, prompt, 0, &promise);
}

static pg_exact_tally apply(follower *f, pg_str batch)
{
    pg_exact_tally tally = pg_exact_apply(&f->exact, 0, batch, 0);

    f->tally =
        (pg_exact_tally){f->tally.applied + tally.applied, f->tally.orphaned + tally.orphaned,
                         f->tally.ignored + tally.ignored, f->tally.malformed + tally.malformed};
    return tally;
}

static const msgpack_object *field(const msgpack_object *record, uint32_t position,
                                   const char *name)
{
    if (record->type == MSGPACK_OBJECT_ARRAY)
        return position < record->via.array.size ? &record->via.array.ptr[position] : NULL;
    for (uint32_t i = 0; record->type == MSGPACK_OBJECT_MAP && i < record->via.map.size; i++) {
        const msgpack_object *key = &record->via.map.ptr[i].key;
        if (key->type == MSGPACK_OBJECT_STR &&
            pg_str_eq((pg_str){key->via.str.ptr, key->via.str.size}, pg_str_of(name)))
            return &record->via.map.ptr[i].val;
    }
    return NULL;
}

/* One event, as the library has it and as it has changed a mirror. */
typedef struct {
    const msgpack_object *record;
    const pg_exact *exact;
    uint32_t copies_before; /* of its last block, in its tier */
} effect;

static const pg_block *last_block(const effect *e, const pg_kv_event *event)
{
    const pg_mirror *mirror = &e->exact->ranks[0].mirror;
    uint32_t number =
        event->count ? pg_mirror_find_name(mirror, event->names[event->count - 1]) : 0;

    return number ? &mirror->blocks[number] : NULL;
}

static void check_reading(const pg_kv_event *event, void *context)
{
    effect *e = context;

    if (event->kind == PG_KV_CLEARED)
        return;
    const msgpack_object_array *names = &field(e->record, 1, "block_hashes")->via.array;
    REQUIRE(event->count == names->size && event->plain_count <= event->count);
    for (size_t i = 0; i < event->count; i++)
        REQUIRE(names->ptr[i].type == MSGPACK_OBJECT_BIN ||
                names->ptr[i].via.u64 == event->names[i]);
    if (event->ids) {
        const msgpack_object_array *ids = &field(e->record, 3, "token_ids")->via.array;
        REQUIRE(event->block_size == field(e->record, 4, "block_size")->via.u64);
        REQUIRE(ids->size == event->count * event->block_size);
        for (size_t i = 0; i < ids->size; i++)
            REQUIRE(ids->ptr[i].via.u64 == event->ids[i]);
    }
    e->copies_before = last_block(e, event) ? last_block(e, event)->copies[event->tier] : 0;
}

static void check_applied(const pg_kv_event *event, void *context)
{
    const effect *e = context;
    const pg_block *last = last_block(e, event);
    uint32_t copies = last ? last->copies[event->tier] : 0, mentions = 0;

    for (size_t i = 0; i < event->count; i++)
        mentions += event->names[i] == event->names[event->count - 1];
    if (event->kind == PG_KV_CLEARED)
        REQUIRE(!e->exact->ranks[0].mirror.count);
    else if (event->kind == PG_KV_REMOVED)
        REQUIRE(copies == e->copies_before - PG_MIN(mentions, e->copies_before));
    else if (event->ids && event->block_size == e->exact->block_size)
        REQUIRE(copies >= mentions && copies <= e->copies_before + mentions + event->has_parent);
}

static int append(void *out, const char *bytes, size_t size)
{
    pg_buf_add(out, (pg_str){bytes, size});
    return 0;
}

static void apply_alone(follower *f, const msgpack_object *record)
{
    effect e = {record, &f->exact, 0};
    pg_buf packed = {0};
    msgpack_packer packer;

    msgpack_packer_init(&packer, &packed, append);
    pg_buf_add(&packed, PG_STR("\x92\x00\x91")); /* [0, [ */
    msgpack_pack_object(&packer, *record);
    pg_str batch = fuzz_keep(&packed);
    pg_kv_read_batch(batch, check_reading, &e);
    pg_exact_tally tally = apply(f, batch);
    REQUIRE(tally.applied + tally.orphaned + tally.ignored + tally.malformed == 1);
    if (tally.applied)
        pg_kv_read_batch(batch, check_applied, &e);
}

static void apply_one_by_one(follower *f, pg_str batch)
{
    pg_str rest = batch;
    msgpack_unpacked unpacked;

    msgpack_unpacked_init(&unpacked);
    bool is_value = pg_unpack(batch, &unpacked);
    REQUIRE(is_value == (skip_value(&rest, 0) && !rest.len));
    const msgpack_object *events = is_value ? field(&unpacked.data, 1, "events") : NULL;
    if (events && events->type == MSGPACK_OBJECT_ARRAY) {
        for (uint32_t i = 0; i < events->via.array.size; i++)
            apply_alone(f, &events->via.array.ptr[i]);
    } else {
        f->tally.malformed++;
    }
    msgpack_unpacked_destroy(&unpacked);
}

/* Returns what has come of the batches. */
static pg_str play(pg_str batches, pg_tokens *prompt, bool is_split)
{
    follower f = {0};
    pg_buf result = {0};

    follow(&f, prompt);
    const pg_mirror *mirror = &f.exact.ranks[0].mirror;
    for (int i = 0; batches.len && i < MAX_BATCHES; i++) {
        if (is_split)
            apply_one_by_one(&f, fuzz_take_part(&batches));
        else
            apply(&f, fuzz_take_part(&batches));
    }
    check_tree(mirror);
    if (prompt) {
        check_match(&f.exact, prompt);
        double cached = pg_exact_cached(&f.exact, prompt, 0);
        REQUIRE(cached >= 0 && cached < prompt->count);
    }
    pg_buf_printf(&result,
                  "%zu applied, %zu orphaned, %zu ignored, %zu malformed; %u blocks, %u holes",
                  f.tally.applied, f.tally.orphaned, f.tally.ignored, f.tally.malformed,
                  mirror->count, mirror->holes);
    pg_exact_free(&f.exact);
    REQUIRE(pg_mirror_bytes() == 0);
    return fuzz_keep(&result);
}

void fuzz_one(pg_str input)
{
    pg_str first = fuzz_take_part(&input);
    pg_tokens *prompt = NULL;
    pg_json_error error;

    if (pg_str_eq(first, PG_STR("replica"))) {
        check_changes(input);
        return;
    }
    pg_tokens_configure(PG_MIB);
    pg_mirror_configure(MIRROR_BOUND);
    /* A prompt is forgotten between batches once it is cached, so only then does their size count.
     */
    pg_str whole = play(input, NULL, false), split = play(input, NULL, true);
    REQUIRE_SAME(split, whole);
    if (pg_json_scan(first, 1, NULL, &error) &&
        pg_tokens_read(pg_json_root(first), pg_tokens_seed(PG_STR(""), PG_STR("")), &prompt) ==
            PG_TOKENS_READ)
        play(input, prompt, fuzz_below(2));
    pg_tokens_unref(prompt);
    REQUIRE(pg_tokens_bytes() == 0);
}
