/* perigee.core.hash: stable hashes, and comparing secrets. */
#include "script/arguments.h"
#include "util/hash.h"

static const char digits[] = "0123456789abcdef";

static int l_hash(lua_State *L)
{
    pg_str text = pg_arg_str(L, 1, "text");
    uint64_t seed = lua_isnoneornil(L, 2) ? 0 : pg_arg_integer(L, 2, "seed", 0);

    lua_pushnumber(L, (double)(pg_hash_xxh64(text, seed) >> 11));
    return 1;
}

static int l_digest(lua_State *L)
{
    unsigned char digest[PG_SHA256_LEN];
    char hex[2 * PG_SHA256_LEN];

    pg_hash_sha256(pg_arg_str(L, 1, "text"), digest);
    for (size_t i = 0; i < PG_SHA256_LEN; i++) {
        hex[2 * i] = digits[digest[i] >> 4];
        hex[2 * i + 1] = digits[digest[i] & 15];
    }
    lua_pushlstring(L, hex, sizeof hex);
    return 1;
}

static int l_uuid5(lua_State *L)
{
    unsigned char uuid[PG_UUID_BYTES];
    char text[2 * PG_UUID_BYTES + 4];
    size_t length = 0;

    pg_hash_uuid5(pg_arg_str(L, 1, "name"), uuid);
    for (size_t i = 0; i < PG_UUID_BYTES; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            text[length++] = '-';
        text[length++] = digits[uuid[i] >> 4];
        text[length++] = digits[uuid[i] & 15];
    }
    lua_pushlstring(L, text, length);
    return 1;
}

static int l_equal(lua_State *L)
{
    pg_str a = pg_arg_str(L, 1, "a");
    pg_str b = pg_arg_str(L, 2, "b");

    lua_pushboolean(L, pg_hash_equal(a, b));
    return 1;
}

int pg_open_hash(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"hash", l_hash},   {"digest", l_digest}, {"uuid5", l_uuid5},
        {"equal", l_equal}, {NULL, NULL},
    };

    return pg_lua_module(L, functions);
}
