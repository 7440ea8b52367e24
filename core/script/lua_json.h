/* Between JSON text and Lua values, for the bindings. All of these can raise. */
#pragma once

#include <lua.h>

#include "json/doc.h"
#include "json/value.h"

/* Reads a place: a top-level name, or a list of names and positions. The names are borrowed from
 * the Lua value at `index`. */
void pg_lua_check_place(lua_State *L, int index, pg_json_place *place);

/* Pushes a validated value as Lua data, or nil if it is absent. Uses the scratch buffer, so
 * `value` must lie elsewhere. */
void pg_lua_push_json(lua_State *L, pg_str value);

/* Pushes the number of entries of an array or object, or the bytes of a string; otherwise nil. */
void pg_lua_push_json_len(lua_State *L, pg_str value);

/* Pushes the first `count` characters of a string, and nil for any other value. */
void pg_lua_push_json_start(lua_State *L, pg_str value, size_t count);

/* For the names from index `first` on: pushes whether `value` is an object, and then the JSON of
 * each such member, or nil. Returns how many values that is. */
int pg_lua_push_members(lua_State *L, pg_str value, int first);

/* Pushes the JSON text of the Lua value at `index`. Uses the scratch buffer. */
void pg_lua_push_encoded(lua_State *L, int index);

/* Pushes the shared metatable that marks a table as a PG_JSON_ARRAY or a PG_JSON_OBJECT. */
void pg_lua_push_json_mark(lua_State *L, pg_json_type type);

/* The class of userdata that holds valid JSON text, which is encoded as it is. */
#define PG_LUA_JSON_RAW "perigee.json.raw"
