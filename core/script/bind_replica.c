/* perigee.core.replica: what a replica tells the others, and what it makes of their news. Only the
 * control thread uses it. */
#include <math.h>

#include "script/bind.h"
#include "script/lua_backend.h"
#include "script/lua_stores.h"
#include "util/clock.h"

/* More than any replica has, and little enough for the halves of a backend's `load`. */
#define MAX_REQUESTS 1e8
#define MAX_TOKENS 1e12

static pg_table_cursor bucket_cursor, pin_cursor;

static int l_collect(lua_State *L)
{
    pg_dict_share(pg_lua_dict());
    pg_limiter_share(pg_lua_limiter());
    pg_outbox_open = lua_toboolean(L, 1);
    return 0;
}

static int l_take(lua_State *L)
{
    static pg_buf batch;
    bool is_whole = pg_outbox_take(&batch);

    pg_lua_push_buf(L, &batch);
    pg_buf_clear(&batch);
    lua_pushboolean(L, is_whole);
    return 2;
}

static void apply_to_cache(pg_prefix_cache *cache, const pg_change *change)
{
    if (!(change->amount >= 0 && change->amount <= MAX_TOKENS))
        return;
    if (change->kind == PG_CHANGE_OUTPUT) {
        pg_prefix_add_output(cache, (uint64_t)change->amount);
        return;
    }
    pg_buf *aligned = pg_lua_scratch();
    pg_buf_add(aligned, pg_str_cut(change->bytes, PG_PROMPT_MAX_BLOCKS * sizeof(uint32_t)));
    pg_prefix_add(cache, (const uint32_t *)(const void *)aligned->ptr,
                  (uint32_t)(aligned->len / sizeof(uint32_t)), change->amount);
}

/* (batch, backends by URL) */
static int l_apply(lua_State *L)
{
    pg_str batch = pg_lua_check_str(L, 1);
    double now = pg_clock_monotonic();

    luaL_checktype(L, 2, LUA_TTABLE);
    for (pg_change change; pg_change_read(&batch, &change); lua_settop(L, 2)) {
        if (change.kind == PG_CHANGE_TAKEN || change.kind == PG_CHANGE_BUCKET) {
            pg_limiter_apply(pg_lua_limiter(), &change, now);
        } else if (change.kind == PG_CHANGE_PIN) {
            pg_dict_apply(pg_lua_dict(), &change, now);
        } else if (change.kind == PG_CHANGE_PLACEMENT || change.kind == PG_CHANGE_OUTPUT) {
            pg_lua_push_str(L, change.key);
            lua_rawget(L, 2);
            if (!lua_isnil(L, 3))
                apply_to_cache(&pg_lua_check_backend(L, 3)->cache, &change);
        }
    }
    return 0;
}

static int l_rewind(lua_State *L)
{
    (void)L;
    bucket_cursor = pin_cursor = (pg_table_cursor){0};
    return 0;
}

static int l_next_stored(lua_State *L)
{
    pg_buf *batch = pg_lua_scratch();
    double now = pg_clock_monotonic();

    if (!pg_limiter_list(pg_lua_limiter(), &bucket_cursor, batch, now) &&
        !pg_dict_list(pg_lua_dict(), &pin_cursor, batch, now))
        return 0;
    pg_lua_push_buf(L, batch);
    return 1;
}

/* No script calls this, so nothing raises, and the scratch buffer stays as it is. */
static int l_holdings(lua_State *L)
{
    pg_buf *listed = pg_lua_scratch();
    pg_prefix_part part;

    pg_prefix_list(&pg_lua_check_backend(L, 1)->cache, listed);
    lua_newtable(L);
    pg_str rest = listed->failed ? PG_STR("") : pg_buf_str(listed);
    for (int i = 1; rest.len; i++) {
        memcpy(&part, rest.ptr, sizeof part);
        pg_str blocks = {rest.ptr + sizeof part, part.length * sizeof(uint32_t)};
        lua_createtable(L, 0, 4);
        pg_lua_set_number(L, "start", part.start);
        pg_lua_set_number(L, "block_tokens", (double)part.tokens / part.length);
        pg_lua_set_str(L, "before", (pg_str){(const char *)&part.before, sizeof part.before});
        pg_lua_set_str(L, "blocks", blocks);
        lua_rawseti(L, -2, i);
        rest = pg_str_after(rest, sizeof part + blocks.len);
    }
    return 1;
}

/* (url, blocks, block_tokens) */
static int l_placement(lua_State *L)
{
    pg_change change = {PG_CHANGE_PLACEMENT, pg_lua_check_str(L, 1), pg_lua_check_str(L, 2),
                        .amount = luaL_checknumber(L, 3)};
    pg_buf *batch = pg_lua_scratch();

    pg_change_write(batch, &change);
    pg_lua_push_buf(L, batch);
    return 1;
}

static int l_own_load(lua_State *L)
{
    pg_backend *backend = pg_lua_check_backend(L, 1);
    uint64_t load = pg_load_own(backend);
    pg_work_tokens tokens = pg_work_own(&backend->work);

    lua_pushnumber(L, (uint32_t)load);
    lua_pushnumber(L, (uint32_t)(load >> 32));
    lua_pushnumber(L, tokens.pending);
    lua_pushnumber(L, tokens.active);
    lua_pushnumber(L, tokens.sent);
    return 5;
}

static double check_count(lua_State *L, int index, double most)
{
    return floor(fmin(fmax(luaL_checknumber(L, index), 0), most));
}

/* (backend, in_prefill, in_decode, pending, active, newly_sent) */
static int l_set_others_load(lua_State *L)
{
    pg_backend *backend = pg_lua_check_backend(L, 1);
    pg_work_tokens tokens = {check_count(L, 4, MAX_TOKENS), check_count(L, 5, MAX_TOKENS),
                             check_count(L, 6, MAX_TOKENS)};

    pg_work_set_others(&backend->work, tokens, pg_clock_monotonic());
    pg_load_set_others(backend, (uint32_t)check_count(L, 2, MAX_REQUESTS),
                       (uint32_t)check_count(L, 3, MAX_REQUESTS));
    return 0;
}

static int l_set_secret(lua_State *L)
{
    pg_prompt_set_secret(strtoull(luaL_checkstring(L, 1), NULL, 16));
    return 0;
}

static int l_secret(lua_State *L)
{
    pg_buf *text = pg_lua_scratch();

    pg_buf_printf(text, "%016llx", (unsigned long long)pg_prompt_secret());
    pg_lua_push_buf(L, text);
    return 1;
}

int pg_open_replica(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"collect", l_collect},
        {"take", l_take},
        {"apply", l_apply},
        {"rewind", l_rewind},
        {"next_stored", l_next_stored},
        {"holdings", l_holdings},
        {"placement", l_placement},
        {"own_load", l_own_load},
        {"set_others_load", l_set_others_load},
        {"secret", l_secret},
        {"set_secret", l_set_secret},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
