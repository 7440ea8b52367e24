#include "script/lua_http.h"

#include <arpa/inet.h>

#include "script/bind.h"

#define MAX_FIELDS_SIZE PG_MIB

static pg_str check_name(lua_State *L, int index)
{
    if (lua_type(L, index) != LUA_TSTRING)
        pg_lua_raise(L, "a header name must be a string, not %s", luaL_typename(L, index));
    pg_str name = pg_lua_check_str(L, index);
    if (!pg_header_name_valid(name))
        pg_lua_raise(L, "\"%.*s\" is not a valid header name", PG_STR_ARG(name));
    return name;
}

static pg_str check_value(lua_State *L, int index, pg_str name, const pg_buf *fields)
{
    if (!lua_isstring(L, index))
        pg_lua_raise(L, "the value of header %s must be a string, not %s", name.ptr,
                     luaL_typename(L, index));
    pg_str value = pg_lua_check_str(L, index);
    if (!pg_header_value_valid(value))
        pg_lua_raise(L, "the value of header %s has a line break or another control character",
                     name.ptr);
    if (fields->len + name.len + value.len > MAX_FIELDS_SIZE)
        pg_lua_raise(L, "the headers are too large with %s", name.ptr);
    return pg_str_trim(value);
}

void pg_lua_check_fields(lua_State *L, int index, pg_buf *fields)
{
    if (lua_isnoneornil(L, index))
        return;
    if (!lua_istable(L, index))
        pg_lua_raise(L, "headers must be a table, not %s", luaL_typename(L, index));
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        pg_str name = check_name(L, -2);
        pg_headers_add(fields, name, check_value(L, -1, name, fields));
    }
}

void pg_lua_set_field(lua_State *L, int index, pg_buf *fields)
{
    pg_str name = check_name(L, index);
    bool removing = lua_isnoneornil(L, index + 1);

    pg_headers_set(fields, name, removing ? PG_STR_NONE : check_value(L, index + 1, name, fields));
}

void pg_lua_push_field(lua_State *L, int index, const pg_buf *fields)
{
    pg_lua_push_str(L, pg_headers_get(fields, check_name(L, index)));
}

void pg_lua_push_fields(lua_State *L, const pg_buf *fields)
{
    pg_header header;

    lua_newtable(L);
    for (pg_str rest = pg_buf_str(fields); pg_headers_next(&rest, &header);) {
        pg_buf *name = pg_lua_scratch();
        for (size_t i = 0; i < header.name.len; i++)
            pg_buf_add_char(name, (char)pg_ascii_lower(header.name.ptr[i]));
        pg_lua_push_buf(L, name);
        lua_pushvalue(L, -1);
        lua_rawget(L, -3);
        bool repeated = !lua_isnil(L, -1);
        if (repeated)
            lua_pushliteral(L, ", ");
        else
            lua_pop(L, 1);
        pg_lua_push_str(L, header.value);
        if (repeated)
            lua_concat(L, 3);
        lua_rawset(L, -3);
    }
}

void pg_lua_replace_body(lua_State *L, pg_body **old, pg_body *body)
{
    if (!pg_body_charge(body)) {
        pg_body_unref(body);
        pg_lua_raise(L, "out of memory");
    }
    pg_body_unref(*old);
    *old = body;
}

pg_str pg_lua_check_target(lua_State *L, int index)
{
    pg_str target = pg_lua_check_str(L, index);
    bool valid = target.len && target.ptr[0] == '/';

    for (size_t i = 0; i < target.len && valid; i++)
        valid = (unsigned char)target.ptr[i] > ' ' && target.ptr[i] != 0x7f;
    if (!valid)
        pg_lua_raise(L, "a path must begin with / and have no space or control character");
    return target;
}

void pg_lua_push_address(lua_State *L, const pg_address *address)
{
    const uint8_t *v6 = address->v6.sin6_addr.s6_addr;
    char text[INET6_ADDRSTRLEN];

    if (address->any.sa_family == AF_INET)
        lua_pushstring(L, inet_ntop(AF_INET, &address->v4.sin_addr, text, sizeof text));
    else if (address->any.sa_family != AF_INET6)
        lua_pushnil(L);
    else if (IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        lua_pushstring(L, inet_ntop(AF_INET, v6 + 12, text, sizeof text));
    else
        lua_pushstring(L, inet_ntop(AF_INET6, v6, text, sizeof text));
}
