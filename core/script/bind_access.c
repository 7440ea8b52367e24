/* perigee.core.access: the public port's certificate, keys and origins. */
#include "http/cors.h"
#include "http/keys.h"
#include "net/certificate.h"
#include "script/bind.h"
#include "script/job.h"

static int l_set_certificate(lua_State *L)
{
    pg_str chain = pg_lua_check_str(L, 1), key = pg_lua_check_str(L, 2);
    double seconds_left = 0;
    const char *problem = pg_certificate_replace(chain, key, lua_toboolean(L, 3), &seconds_left);

    if (problem)
        return pg_lua_fail(L, "%s", problem);
    lua_pushnumber(L, seconds_left);
    return 1;
}

static int l_set_keys(lua_State *L)
{
    size_t count = 0;

    luaL_checktype(L, 1, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1), count++) {
        luaL_checktype(L, -2, LUA_TSTRING);
        luaL_checktype(L, -1, LUA_TSTRING);
    }
    pg_api_key *keys = lua_newuserdata(L, count * sizeof *keys), *next = keys;
    for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1))
        *next++ = (pg_api_key){pg_lua_check_str(L, -2), pg_lua_check_str(L, -1)};
    pg_keys_replace(keys, count);
    return 0;
}

static int l_allow_origin(lua_State *L)
{
    pg_cors_allow(pg_lua_check_str(L, 1));
    return 0;
}

static int l_identity(lua_State *L)
{
    lua_pushstring(L, pg_job_check(L)->exchange.request.identity);
    return 1;
}

int pg_open_access(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"set_certificate", l_set_certificate},
        {"set_keys", l_set_keys},
        {"allow_origin", l_allow_origin},
        {"identity", l_identity},
        {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
