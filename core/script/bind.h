/* What the bindings share. bind_NAME.c defines pg_open_NAME, the Lua module perigee.core.NAME,
 * whose types are in lua/types/core/NAME.lua. Only the runtime sees these modules.
 *
 * Any Lua call that allocates can raise, because scripts run under a memory cap. So a binding
 * holds no lock and owns no memory across such a call: it builds in pg_lua_scratch instead. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "binding_list.h"
#include "util/buf.h"

#define PG_DECLARE_BINDING(name) int pg_open_##name(lua_State *L);
PG_BINDINGS(PG_DECLARE_BINDING)

/* Raises the message as it is. The runtime adds the position in the user's script. */
_Noreturn void pg_lua_raise(lua_State *L, const char *format, ...) PG_PRINTF(2, 3);

/* Pushes nil and the message, and returns 2: the result of an expected failure. */
int pg_lua_fail(lua_State *L, const char *format, ...) PG_PRINTF(2, 3);

/* This thread's scratch buffer, emptied. */
pg_buf *pg_lua_scratch(void);

/* Pushes the buffer's contents. Raises if it ran out of memory. */
void pg_lua_push_buf(lua_State *L, const pg_buf *buf);

/* Pushes a table of `functions`, and returns 1. */
int pg_lua_module(lua_State *L, const luaL_Reg *functions);

/* The same, for functions that act on `object`, which must outlive the state. */
int pg_lua_module_of(lua_State *L, const luaL_Reg *functions, void *object);

static inline void *pg_lua_module_object(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(1));
}

/* Defines a direct function: one that Lua calls through the FFI, so that compiled code goes on
 * through it. Any other call into C ends a trace. It cannot touch the Lua state, so it neither
 * raises nor waits, and its types are those that the FFI knows. */
#define PG_DIRECT(result, name, parameters)                      \
    static const char name##_type[] = #result "(*)" #parameters; \
    static result name parameters

/* Adds one to the table on top of the stack. */
#define PG_LUA_SET_DIRECT(L, name) pg_lua_set_direct(L, #name, name##_type, (void *)(name))
void pg_lua_set_direct(lua_State *L, const char *name, const char *type, void *function);

/* Registers the metatable `name` for userdata; `methods` may include metamethods. */
void pg_lua_class(lua_State *L, const char *name, const luaL_Reg *methods);

/* Pushes a zeroed userdata of a registered class. */
void *pg_lua_new_object(lua_State *L, const char *class_name, size_t size);

/* The number `name` in the table at `index`. Raises if there is none. */
double pg_lua_number_field(lua_State *L, int index, const char *name);

/* Rounds up; negative and NaN give 0, and what is too long for a timer is cut to a year. */
uint64_t pg_seconds_to_ms(double seconds);

/* An optional argument in seconds, for pg_task_wait: 0 only when it is nil. */
uint64_t pg_lua_opt_timeout_ms(lua_State *L, int index);

/* Borrowed from Lua: valid while the value stays on the stack. Raises on a wrong type. */
static inline pg_str pg_lua_check_str(lua_State *L, int index)
{
    pg_str text;

    text.ptr = luaL_checklstring(L, index, &text.len);
    return text;
}

/* The same, but absent for nil. */
static inline pg_str pg_lua_opt_str(lua_State *L, int index)
{
    return lua_isnoneornil(L, index) ? PG_STR_NONE : pg_lua_check_str(L, index);
}

/* Pushes nil for an absent string. */
static inline void pg_lua_push_str(lua_State *L, pg_str text)
{
    if (text.ptr)
        lua_pushlstring(L, text.ptr, text.len);
    else
        lua_pushnil(L);
}

/* These set a field of the table on top of the stack. */
static inline void pg_lua_set_number(lua_State *L, const char *name, double number)
{
    lua_pushnumber(L, number);
    lua_setfield(L, -2, name);
}

static inline void pg_lua_set_str(lua_State *L, const char *name, pg_str text)
{
    pg_lua_push_str(L, text);
    lua_setfield(L, -2, name);
}
