#include "script/bind.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "script/vm.h"

#define MAX_MESSAGE 512
#define YEAR_SECONDS 31536000.0

void pg_lua_raise(lua_State *L, const char *format, ...)
{
    char message[MAX_MESSAGE];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    lua_pushstring(L, message);
    lua_error(L);
    abort();
}

int pg_lua_fail(lua_State *L, const char *format, ...)
{
    char message[MAX_MESSAGE];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    lua_pushnil(L);
    lua_pushstring(L, message);
    return 2;
}

pg_buf *pg_lua_scratch(void)
{
    pg_buf_clear(&pg_this_vm->scratch);
    return &pg_this_vm->scratch;
}

void pg_lua_push_buf(lua_State *L, const pg_buf *buf)
{
    if (buf->failed)
        pg_lua_raise(L, "not enough memory");
    pg_lua_push_str(L, pg_buf_str(buf));
}

int pg_lua_module(lua_State *L, const luaL_Reg *functions)
{
    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    return 1;
}

int pg_lua_module_of(lua_State *L, const luaL_Reg *functions, void *object)
{
    lua_newtable(L);
    lua_pushlightuserdata(L, object);
    luaL_setfuncs(L, functions, 1);
    return 1;
}

void pg_lua_set_direct(lua_State *L, const char *name, const char *type, void *function)
{
    lua_getglobal(L, "require");
    lua_pushliteral(L, "ffi");
    lua_call(L, 1, 1);
    lua_getfield(L, -1, "cast");
    lua_pushstring(L, type);
    lua_pushlightuserdata(L, function);
    lua_call(L, 2, 1);
    lua_setfield(L, -3, name);
    lua_pop(L, 1);
}

void pg_lua_class(lua_State *L, const char *name, const luaL_Reg *methods)
{
    luaL_newmetatable(L, name);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    pg_lua_set_str(L, "__metatable", pg_str_of(name));
    luaL_setfuncs(L, methods, 0);
    lua_pop(L, 1);
}

void *pg_lua_new_object(lua_State *L, const char *class_name, size_t size)
{
    void *object = memset(lua_newuserdata(L, size), 0, size);

    luaL_setmetatable(L, class_name);
    return object;
}

double pg_lua_number_field(lua_State *L, int index, const char *name)
{
    lua_getfield(L, index, name);
    if (lua_type(L, -1) != LUA_TNUMBER)
        pg_lua_raise(L, "%s must be a number", name);
    double number = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return number;
}

uint64_t pg_seconds_to_ms(double seconds)
{
    return seconds > 0 ? (uint64_t)ceil(PG_MIN(seconds, YEAR_SECONDS) * 1000) : 0;
}

uint64_t pg_lua_opt_timeout_ms(lua_State *L, int index)
{
    if (lua_isnoneornil(L, index))
        return 0;
    uint64_t timeout_ms = pg_seconds_to_ms(luaL_checknumber(L, index));
    return PG_MAX(timeout_ms, 1);
}
