#include "script/lua_json.h"

#include <math.h>

#include "script/bind.h"

#define WHAT_A_PLACE_IS                                                              \
    "a place is a member's name, or a list of names and positions (from 1, or from " \
    "-1 at the end) such as {\"messages\", 1, \"content\"}"

/* More than any array has, and safe to convert. */
#define MAX_POSITION 2147483647.0

/* Reads the value on top of the stack. */
static pg_json_step check_step(lua_State *L, int ordinal)
{
    if (lua_type(L, -1) == LUA_TSTRING)
        return (pg_json_step){.name = pg_lua_check_str(L, -1)};
    if (lua_type(L, -1) != LUA_TNUMBER)
        pg_lua_raise(L, WHAT_A_PLACE_IS "; step %d is a %s value", ordinal, luaL_typename(L, -1));
    double position = lua_tonumber(L, -1);
    if (position == 0 || position != floor(position))
        pg_lua_raise(L, WHAT_A_PLACE_IS "; step %d is %g", ordinal, position);
    return (pg_json_step){.position = (long)fmax(fmin(position, MAX_POSITION), -MAX_POSITION)};
}

void pg_lua_check_place(lua_State *L, int index, pg_json_place *place)
{
    if (lua_type(L, index) == LUA_TSTRING) {
        place->steps[0] = (pg_json_step){.name = pg_lua_check_str(L, index)};
        place->count = 1;
        return;
    }
    if (!lua_istable(L, index))
        pg_lua_raise(L, WHAT_A_PLACE_IS "; got %s", luaL_typename(L, index));

    /* Every key is counted, so that a nil step cannot quietly shorten the path. */
    lua_pushvalue(L, index);
    place->count = 0;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        if (place->count == PG_JSON_MAX_STEPS)
            pg_lua_raise(L, "a place has at most %d steps", PG_JSON_MAX_STEPS);
        place->count++;
    }
    for (int i = 0; i < place->count; i++) {
        lua_rawgeti(L, -1, i + 1);
        place->steps[i] = check_step(L, i + 1);
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
}

void pg_lua_push_json_mark(lua_State *L, pg_json_type type)
{
    const char *name = type == PG_JSON_ARRAY ? "perigee.json.array" : "perigee.json.object";

    lua_getfield(L, LUA_REGISTRYINDEX, name);
    if (!lua_isnil(L, -1))
        return;
    lua_pop(L, 1);
    /* Registered last, so that running out of memory cannot leave it unprotected. */
    lua_createtable(L, 0, 1);
    pg_lua_set_str(L, "__metatable", pg_str_of(name));
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, name);
}

static pg_str content_of(pg_str string)
{
    return (pg_str){string.ptr + 1, string.len - 2};
}

/* The bytes that a string's content stands for: within itself, or else in the scratch buffer. */
static pg_str unescaped(lua_State *L, pg_str content)
{
    if (!memchr(content.ptr, '\\', content.len))
        return content;
    pg_buf *bytes = pg_lua_scratch();
    pg_json_unescape(bytes, content);
    if (bytes->failed)
        pg_lua_raise(L, "not enough memory");
    return pg_buf_str(bytes);
}

static void push_scalar(lua_State *L, pg_str value)
{
    pg_json_type type = pg_json_type_of(value);
    double number;

    if (type == PG_JSON_STRING)
        pg_lua_push_str(L, unescaped(L, content_of(value)));
    else if (pg_json_number(value, &number))
        lua_pushnumber(L, number);
    else if (type == PG_JSON_BOOLEAN)
        lua_pushboolean(L, value.ptr[0] == 't');
    else if (type == PG_JSON_NULL)
        lua_pushlightuserdata(L, NULL);
    else
        lua_pushnil(L);
}

/* One pass over the tokens. The stack holds the two marks, then each open table and its key. */
static void push_container(lua_State *L, pg_str container)
{
    enum { IN_OBJECT = -1 };
    int lengths[PG_JSON_MAX_DEPTH + 1]; /* of the open arrays, by depth */
    int depth = 0;
    bool wants_key = false;
    const char *end = container.ptr + container.len;
    int array_mark = lua_gettop(L) + 1, object_mark = array_mark + 1;

    luaL_checkstack(L, 4, "JSON");
    pg_lua_push_json_mark(L, PG_JSON_ARRAY);
    pg_lua_push_json_mark(L, PG_JSON_OBJECT);
    lengths[0] = 0;
    for (const char *at = container.ptr;;) {
        const char *token = at++;

        if (*token <= ' ' || *token == ',' || *token == ':')
            continue;
        if (*token == '{' || *token == '[') {
            /* Edits can make a document deeper than it was when it was validated. */
            if (depth == PG_JSON_MAX_DEPTH || !lua_checkstack(L, 4))
                pg_lua_raise(L, "cannot decode JSON: nested too deeply");
            wants_key = *token == '{';
            lengths[++depth] = wants_key ? IN_OBJECT : 0;
            lua_newtable(L);
            lua_pushvalue(L, wants_key ? object_mark : array_mark);
            lua_setmetatable(L, -2);
            continue;
        }
        if (*token == '}' || *token == ']') {
            if (--depth <= 0)
                break;
        } else {
            at = pg_json_skip(token, end);
            push_scalar(L, (pg_str){token, (size_t)(at - token)});
            if (wants_key) {
                wants_key = false;
                continue;
            }
        }
        wants_key = lengths[depth] == IN_OBJECT;
        if (wants_key)
            lua_rawset(L, -3);
        else
            lua_rawseti(L, -2, ++lengths[depth]);
    }
    lua_replace(L, array_mark);
    lua_settop(L, array_mark);
}

static bool is_container(pg_json_type type)
{
    return type == PG_JSON_ARRAY || type == PG_JSON_OBJECT;
}

void pg_lua_push_json(lua_State *L, pg_str value)
{
    if (is_container(pg_json_type_of(value)))
        push_container(L, value);
    else
        push_scalar(L, value);
}

void pg_lua_push_json_len(lua_State *L, pg_str value)
{
    pg_json_type type = pg_json_type_of(value);

    if (is_container(type))
        lua_pushnumber(L, (double)pg_json_count(value));
    else if (type == PG_JSON_STRING)
        lua_pushnumber(L, (double)unescaped(L, content_of(value)).len);
    else
        lua_pushnil(L);
}

void pg_lua_push_json_start(lua_State *L, pg_str value, size_t count)
{
    if (pg_json_type_of(value) == PG_JSON_STRING)
        pg_lua_push_str(L, unescaped(L, pg_json_first_characters(content_of(value), count)));
    else
        lua_pushnil(L);
}

int pg_lua_push_members(lua_State *L, pg_str value, int first)
{
    enum { MAX_NAMES = 8 };
    pg_str names[MAX_NAMES], found[MAX_NAMES] = {0}, key, member;
    int count = lua_gettop(L) - first + 1;
    bool is_object = pg_json_type_of(value) == PG_JSON_OBJECT;

    luaL_argcheck(L, count <= MAX_NAMES, first, "too many names");
    for (int i = 0; i < count; i++)
        names[i] = pg_lua_check_str(L, first + i);
    for (pg_json_iter iter = pg_json_iterate(value);
         is_object && pg_json_next(&iter, &key, &member);) {
        bool is_escaped = memchr(key.ptr, '\\', key.len) != NULL;
        for (int i = 0; i < count; i++) {
            if (is_escaped ? pg_json_key_is(key, names[i]) : pg_str_eq(key, names[i]))
                found[i] = member;
        }
    }
    lua_pushboolean(L, is_object);
    for (int i = 0; i < count; i++)
        pg_lua_push_str(L, found[i]);
    return count + 1;
}
