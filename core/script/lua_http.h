/* Between a message's parts and Lua values, for the bindings. All of these can raise, and do for
 * anything that could add a field or a line of its own. */
#pragma once

#include <lua.h>

#include "http/body.h"
#include "http/headers.h"
#include "net/sock.h"

/* Appends the fields of the table at `index`, which may be nil. */
void pg_lua_check_fields(lua_State *L, int index, pg_buf *fields);

/* Sets or removes the field whose name is at `index` and whose value, or nil, follows it. */
void pg_lua_set_field(lua_State *L, int index, pg_buf *fields);

/* Pushes the value of the field whose name is at `index`, or nil. */
void pg_lua_push_field(lua_State *L, int index, const pg_buf *fields);

/* Pushes a table by lower-case name. Repeated fields are joined with commas. */
void pg_lua_push_fields(lua_State *L, const pg_buf *fields);

/* Takes over `body`, which is new, and puts it in the place of `*old`. */
void pg_lua_replace_body(lua_State *L, pg_body **old, pg_body *body);

/* A path with an optional query, fit for a request line. */
pg_str pg_lua_check_target(lua_State *L, int index);

/* Pushes the host as text, or nil if there is no address. */
void pg_lua_push_address(lua_State *L, const pg_address *address);
