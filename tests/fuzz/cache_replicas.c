#include "cache_replicas.h"

#include <math.h>

#include "lua_state.h"
#include "script/bind.h"
#include "script/lua_backend.h"
#include "script/lua_stores.h"
#include "util/clock.h"

#define URL "http://a"
#define CAPACITY 1000.0

static pg_dict *dict;
static pg_limiter *limiter;
static pg_backend engine;

/* Stand-ins for the rest of the router. */

pg_dict *pg_lua_dict(void)
{
    return dict;
}

pg_limiter *pg_lua_limiter(void)
{
    return limiter;
}

pg_work_tokens pg_work_own(pg_work *work PG_UNUSED)
{
    abort();
}

void pg_work_set_others(pg_work *work PG_UNUSED, pg_work_tokens others PG_UNUSED,
                        double now PG_UNUSED)
{
    abort();
}

uint64_t pg_load_own(const pg_backend *backend PG_UNUSED)
{
    abort();
}

void pg_load_set_others(pg_backend *backend PG_UNUSED, uint32_t in_prefill PG_UNUSED,
                        uint32_t in_decode PG_UNUSED)
{
    abort();
}

static int apply(lua_State *L)
{
    const pg_str *batch = lua_touserdata(L, 1);

    pg_open_replica(L);
    lua_getfield(L, -1, "apply");
    pg_lua_push_str(L, *batch);
    lua_newtable(L);
    *(pg_backend **)lua_newuserdata(L, sizeof(pg_backend *)) = &engine;
    luaL_newmetatable(L, PG_BACKEND_CLASS);
    lua_setmetatable(L, -2);
    lua_setfield(L, -2, URL);
    lua_call(L, 2, 0);
    return 0;
}

static bool is_valid_pin(const pg_change *change)
{
    return change->kind == PG_CHANGE_PIN && change->type <= PG_DICT_STRING && change->ttl > 0 &&
           change->written_at > 0;
}

/* Of the writes to a pin, the latest holds. */
static void check_pin(pg_str batch, pg_str key)
{
    pg_change latest = {0};
    pg_buf storage = {0};

    for (pg_change change; pg_change_read(&batch, &change);) {
        if (!is_valid_pin(&change) || !pg_str_eq(change.key, key))
            continue;
        if (change.ttl < 1)
            return; /* it may be over as soon as it is written */
        if (change.written_at > latest.written_at)
            latest = change;
    }
    pg_dict_value value = pg_dict_get(dict, key, &storage, pg_clock_monotonic());
    if (pg_str_starts(key, PG_STR("pin:"))) {
        REQUIRE(value.type == latest.type);
        if (value.type == PG_DICT_STRING)
            REQUIRE_SAME(value.text, latest.bytes);
        if (value.type == PG_DICT_NUMBER)
            REQUIRE(value.number == latest.amount || isnan(latest.amount));
    } else if (!fuzz_has_byte(key, ':')) {
        REQUIRE(value.type == PG_DICT_NIL); /* a peer can write nothing but pins */
    }
    pg_buf_free(&storage);
}

/* Whatever a peer has said, a take has an answer that can be acted on. */
static void check_bucket(pg_str key)
{
    pg_limiter_result result = pg_limiter_take(limiter, key, 1, 1, 10, pg_clock_monotonic());

    if (result.verdict == PG_LIMITER_GRANTED)
        REQUIRE(result.remaining >= 0 && result.remaining <= 9);
    else
        REQUIRE(result.retry_after >= 0);
}

static void check_snapshot(void)
{
    pg_table_cursor buckets = {0}, pins = {0};
    pg_buf snapshot = {0};

    while (pg_limiter_list(limiter, &buckets, &snapshot, pg_clock_monotonic()))
        continue;
    while (pg_dict_list(dict, &pins, &snapshot, pg_clock_monotonic()))
        continue;
    pg_str rest = fuzz_keep(&snapshot);
    for (pg_change change; pg_change_read(&rest, &change);)
        REQUIRE(is_valid_pin(&change) || (isfinite(change.amount) && isfinite(change.rate)));
    REQUIRE(!rest.len);
}

void check_changes(pg_str batch)
{
    pg_buf rewritten = {0};
    pg_str rest = batch;

    pg_clock_is_frozen = true;
    pg_clock_skipped = 1000;
    dict = pg_dict_new(PG_MIB);
    limiter = pg_limiter_new(4);
    pg_dict_share(dict);
    pg_prefix_configure(PG_MIB, CAPACITY);
    pg_prefix_open(&engine.cache);
    call_in_lua(apply, &batch);

    check_snapshot();
    for (pg_change change; pg_change_read(&rest, &change);) {
        pg_change_write(&rewritten, &change);
        check_pin(batch, change.key);
        check_bucket(change.key);
    }
    REQUIRE_SAME(pg_buf_str(&rewritten), pg_str_cut(batch, batch.len - rest.len));
    double tokens = pg_prefix_tokens(&engine.cache);
    REQUIRE(tokens > -1 && tokens < CAPACITY + 1);

    pg_buf_free(&rewritten);
    pg_prefix_close(&engine.cache);
    pg_limiter_free(limiter);
    pg_dict_free(dict);
}
