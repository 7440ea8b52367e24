/* perigee.core.shared: the dictionary that all threads share. */
#include <math.h>
#include <pthread.h>

#include "script/arguments.h"
#include "script/lua_stores.h"
#include "util/clock.h"

#define DEFAULT_MAX_BYTES (64 * PG_MIB)
#define SHADOW_MAX_BYTES (16 * PG_MIB)

/* Both live as long as the process. */
static pg_dict *dict, *shadow_dict;

static void make_dict(void)
{
    dict = pg_dict_new(DEFAULT_MAX_BYTES);
}

pg_dict *pg_lua_dict(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_dict);
    return dict;
}

static void make_shadow_dict(void)
{
    shadow_dict = pg_dict_new(SHADOW_MAX_BYTES);
}

static pg_dict_value check_value(lua_State *L, int index)
{
    int type = lua_type(L, index);

    if (type == LUA_TBOOLEAN)
        return (pg_dict_value){PG_DICT_BOOLEAN, .number = lua_toboolean(L, index)};
    if (type == LUA_TSTRING)
        return (pg_dict_value){PG_DICT_STRING, .text = pg_lua_check_str(L, index)};
    if (type != LUA_TNUMBER || isnan(lua_tonumber(L, index)))
        pg_arg_reject(L, index, "value", "a boolean, a number or a string");
    return (pg_dict_value){PG_DICT_NUMBER, .number = lua_tonumber(L, index)};
}

static double check_ttl(lua_State *L)
{
    return pg_arg_opt_seconds(L, 3, "ttl", INFINITY);
}

static int push_status(lua_State *L, pg_dict_status status)
{
    switch (status) {
    case PG_DICT_NOT_A_NUMBER:
        return pg_lua_fail(L, "the key's value is not a number");
    case PG_DICT_TOO_LARGE:
        return pg_lua_fail(L, "too large for the shared dictionary");
    case PG_DICT_NO_MEMORY:
        return pg_lua_fail(L, "not enough memory");
    default:
        lua_pushboolean(L, status == PG_DICT_OK);
        return 1;
    }
}

static int l_configure(lua_State *L)
{
    size_t max_bytes = DEFAULT_MAX_BYTES;

    if (!lua_isnoneornil(L, 1))
        max_bytes = pg_arg_integer(L, 1, "max_bytes", 1);
    pg_dict_resize(pg_lua_module_object(L), max_bytes, pg_clock_monotonic());
    return 0;
}

static int l_get(lua_State *L)
{
    pg_str key = pg_arg_str(L, 1, "key");
    pg_buf *text = pg_lua_scratch();
    pg_dict_value value = pg_dict_get(pg_lua_module_object(L), key, text, pg_clock_monotonic());

    if (value.type == PG_DICT_STRING)
        pg_lua_push_buf(L, text);
    else if (value.type == PG_DICT_NUMBER)
        lua_pushnumber(L, value.number);
    else if (value.type == PG_DICT_BOOLEAN)
        lua_pushboolean(L, value.number != 0);
    else
        lua_pushnil(L);
    return 1;
}

static int l_set(lua_State *L)
{
    pg_str key = pg_arg_str(L, 1, "key");
    pg_dict_value value = {.type = PG_DICT_NIL};

    if (!lua_isnoneornil(L, 2))
        value = check_value(L, 2);
    return push_status(
        L, pg_dict_set(pg_lua_module_object(L), key, value, check_ttl(L), pg_clock_monotonic()));
}

static int l_add(lua_State *L)
{
    pg_str key = pg_arg_str(L, 1, "key");
    pg_dict_value value = check_value(L, 2);

    return push_status(
        L, pg_dict_add(pg_lua_module_object(L), key, value, check_ttl(L), pg_clock_monotonic()));
}

static int l_incr(lua_State *L)
{
    pg_str key = pg_arg_str(L, 1, "key");
    double number = lua_isnoneornil(L, 2) ? 1 : pg_arg_finite(L, 2, "by");
    pg_dict_status status =
        pg_dict_incr(pg_lua_module_object(L), key, &number, check_ttl(L), pg_clock_monotonic());

    if (status != PG_DICT_OK)
        return push_status(L, status);
    lua_pushnumber(L, number);
    return 1;
}

static const luaL_Reg functions[] = {
    {"configure", l_configure}, {"get", l_get}, {"set", l_set}, {"add", l_add},
    {"incr", l_incr},           {NULL, NULL},
};

static int l_for_shadow(lua_State *L)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_shadow_dict);
    return pg_lua_module_of(L, functions, shadow_dict);
}

int pg_open_shared(lua_State *L)
{
    pg_lua_module_of(L, functions, pg_lua_dict());
    lua_pushcfunction(L, l_for_shadow);
    lua_setfield(L, -2, "for_shadow");
    return 1;
}
