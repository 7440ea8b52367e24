/* perigee.core.limit: the token buckets that all threads share. */
#include <pthread.h>

#include "script/arguments.h"
#include "script/lua_stores.h"
#include "util/clock.h"

#define DEFAULT_MAX_BUCKETS 262144
#define SHADOW_MAX_BUCKETS 65536
#define NO_ROOM "too many rate limit keys are in use"

/* Both live as long as the process. */
static pg_limiter *limiter, *shadow_limiter;

static void make_limiter(void)
{
    limiter = pg_limiter_new(DEFAULT_MAX_BUCKETS);
}

pg_limiter *pg_lua_limiter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_limiter);
    return limiter;
}

static void make_shadow_limiter(void)
{
    shadow_limiter = pg_limiter_new(SHADOW_MAX_BUCKETS);
}

static int l_configure(lua_State *L)
{
    size_t max_buckets = DEFAULT_MAX_BUCKETS;

    if (!lua_isnoneornil(L, 1))
        max_buckets = pg_arg_integer(L, 1, "max_buckets", 1);
    pg_limiter_resize(pg_lua_module_object(L), max_buckets);
    return 0;
}

static int l_take(lua_State *L)
{
    pg_str key = pg_arg_str(L, 1, "key");
    double amount = pg_arg_quantity(L, 2, "amount");
    double rate = pg_arg_quantity(L, 3, "rate");
    double burst = pg_arg_quantity(L, 4, "burst");
    pg_limiter_result result =
        pg_limiter_take(pg_lua_module_object(L), key, amount, rate, burst, pg_clock_monotonic());
    bool granted = result.verdict == PG_LIMITER_GRANTED;

    lua_pushboolean(L, granted);
    lua_pushnumber(L, granted ? result.remaining : result.retry_after);
    if (result.verdict != PG_LIMITER_NO_ROOM)
        return 2;
    lua_pushliteral(L, NO_ROOM);
    return 3;
}

static int l_refund(lua_State *L)
{
    pg_str key = pg_arg_str(L, 1, "key");
    double amount = pg_arg_finite(L, 2, "amount");
    double rate = lua_isnoneornil(L, 3) ? PG_LIMITER_UNKNOWN_RATE : pg_arg_quantity(L, 3, "rate");

    if (!pg_limiter_refund(pg_lua_module_object(L), key, amount, rate, pg_clock_monotonic()))
        return pg_lua_fail(L, NO_ROOM);
    lua_pushboolean(L, true);
    return 1;
}

static const luaL_Reg functions[] = {
    {"configure", l_configure},
    {"take", l_take},
    {"refund", l_refund},
    {NULL, NULL},
};

static int l_for_shadow(lua_State *L)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_shadow_limiter);
    return pg_lua_module_of(L, functions, shadow_limiter);
}

int pg_open_limit(lua_State *L)
{
    pg_lua_module_of(L, functions, pg_lua_limiter());
    lua_pushcfunction(L, l_for_shadow);
    lua_setfield(L, -2, "for_shadow");
    return 1;
}
