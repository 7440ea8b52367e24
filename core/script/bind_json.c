/* perigee.core.json: JSON values, and reads and edits of JSON text. */
#include "script/arguments.h"
#include "script/bind.h"
#include "script/lua_json.h"

#define INVALID_JSON "invalid JSON: %s at offset %zu"

/* The value in `text`, or absent if that is invalid. */
static pg_str validate(pg_str text, pg_json_error *error)
{
    pg_str content = pg_json_without_bom(text);

    if (pg_json_scan(content, PG_JSON_MAX_DEPTH, NULL, error))
        return pg_json_root(content);
    error->offset += text.len - content.len;
    return PG_STR_NONE;
}

static pg_str check_json(lua_State *L, int index, const char *what)
{
    pg_json_error error;
    pg_str value = validate(pg_lua_check_str(L, index), &error);

    if (!value.ptr)
        pg_lua_raise(L, "the %s is " INVALID_JSON, what, error.cause, error.offset);
    return value;
}

static int l_decode(lua_State *L)
{
    pg_json_error error;
    pg_str value = validate(pg_lua_check_str(L, 1), &error);

    if (!value.ptr)
        return pg_lua_fail(L, INVALID_JSON, error.cause, error.offset);
    pg_lua_push_json(L, value);
    return 1;
}

static int l_validate(lua_State *L)
{
    pg_json_error error;
    pg_str text = pg_lua_check_str(L, 1);
    pg_str value = validate(text, &error);

    if (!value.ptr)
        return pg_lua_fail(L, INVALID_JSON, error.cause, error.offset);
    if (value.len == text.len)
        lua_settop(L, 1);
    else
        pg_lua_push_str(L, value);
    return 1;
}

static int l_encode(lua_State *L)
{
    luaL_checkany(L, 1);
    pg_lua_push_encoded(L, 1);
    return 1;
}

static int mark(lua_State *L, pg_json_type type)
{
    enum { TABLE = 1, ARRAY_MARK, OBJECT_MARK, OLD_METATABLE };

    if (lua_isnoneornil(L, TABLE)) {
        lua_settop(L, 0);
        lua_newtable(L);
    }
    luaL_checktype(L, TABLE, LUA_TTABLE);
    lua_settop(L, TABLE);
    pg_lua_push_json_mark(L, PG_JSON_ARRAY);
    pg_lua_push_json_mark(L, PG_JSON_OBJECT);
    /* Otherwise this would be a way to strip a protected metatable. */
    if (lua_getmetatable(L, TABLE) && !lua_rawequal(L, OLD_METATABLE, ARRAY_MARK) &&
        !lua_rawequal(L, OLD_METATABLE, OBJECT_MARK))
        pg_lua_raise(L, "cannot mark a table that has a metatable of its own");
    lua_settop(L, type == PG_JSON_ARRAY ? ARRAY_MARK : OBJECT_MARK);
    lua_setmetatable(L, TABLE);
    lua_settop(L, TABLE);
    return 1;
}

static int l_array(lua_State *L)
{
    return mark(L, PG_JSON_ARRAY);
}

static int l_object(lua_State *L)
{
    return mark(L, PG_JSON_OBJECT);
}

static int l_raw(lua_State *L)
{
    pg_str value = check_json(L, 1, "raw value");

    memcpy(pg_lua_new_object(L, PG_LUA_JSON_RAW, value.len), value.ptr, value.len);
    return 1;
}

static int l_raw_tostring(lua_State *L)
{
    const char *text = luaL_checkudata(L, 1, PG_LUA_JSON_RAW);

    lua_pushlstring(L, text, lua_objlen(L, 1));
    return 1;
}

/* Takes the arguments (text, place). */
static pg_str find(lua_State *L)
{
    pg_json_place place;

    pg_lua_check_place(L, 2, &place);
    return pg_json_find(check_json(L, 1, "text"), &place);
}

/* (text, name...) */
static int l_pick(lua_State *L)
{
    pg_json_error error;

    return pg_lua_push_members(L, validate(pg_lua_check_str(L, 1), &error), 2);
}

static int l_get(lua_State *L)
{
    pg_lua_push_json(L, find(L));
    return 1;
}

static int l_get_raw(lua_State *L)
{
    pg_lua_push_str(L, find(L));
    return 1;
}

static int l_get_start(lua_State *L)
{
    size_t count = pg_arg_integer(L, 3, "the number of characters", 0);

    pg_lua_push_json_start(L, find(L), count);
    return 1;
}

static int l_len(lua_State *L)
{
    pg_lua_push_json_len(L, find(L));
    return 1;
}

/* The upvalues are the text, which they keep alive, and a walk over it. */
static int next_raw(lua_State *L)
{
    pg_str value;

    if (!pg_json_next(lua_touserdata(L, lua_upvalueindex(2)), NULL, &value))
        return 0;
    pg_lua_push_str(L, value);
    return 1;
}

static int l_each_raw(lua_State *L)
{
    pg_json_error error;
    pg_str value = validate(pg_lua_check_str(L, 1), &error);

    if (!value.ptr)
        return pg_lua_fail(L, INVALID_JSON, error.cause, error.offset);
    if (pg_json_type_of(value) != PG_JSON_ARRAY)
        return pg_lua_fail(L, "not a JSON array");
    lua_settop(L, 1);
    pg_json_iter *walk = lua_newuserdata(L, sizeof *walk);
    *walk = pg_json_iterate(value);
    lua_pushcclosure(L, next_raw, 2);
    return 1;
}

typedef const char *editor(pg_json_doc *doc, const pg_json_place *place, pg_str value);

/* Takes the arguments (text, place). */
static int push_edited(lua_State *L, editor *edit, const char *verb, pg_str value)
{
    pg_str text = pg_lua_check_str(L, 1);
    pg_json_place place;
    pg_json_error error;

    pg_lua_check_place(L, 2, &place);

    /* The document borrows the scratch buffer's memory, and returns it before anything raises. */
    pg_buf *scratch = pg_lua_scratch();
    pg_buf_add(scratch, text);
    pg_json_doc doc = {.text = *scratch};
    bool valid = pg_json_doc_index(&doc, PG_JSON_MAX_DEPTH, &error);
    const char *refusal = valid ? edit(&doc, &place, value) : NULL;
    *scratch = doc.text;
    doc.text = (pg_buf){0};
    pg_json_doc_free(&doc);

    if (!valid && !scratch->failed)
        pg_lua_raise(L, "the text is " INVALID_JSON, error.cause, error.offset);
    if (refusal)
        pg_lua_raise(L, "cannot %s: %s", verb, refusal);
    pg_lua_push_buf(L, scratch);
    return 1;
}

static int l_set_raw(lua_State *L)
{
    pg_str value = lua_isnoneornil(L, 3) ? PG_STR_NONE : check_json(L, 3, "raw value");

    return push_edited(L, pg_json_doc_set, "set", value);
}

static int l_insert_raw(lua_State *L)
{
    return push_edited(L, pg_json_doc_insert, "insert", check_json(L, 3, "raw value"));
}

int pg_open_json(lua_State *L)
{
    static const luaL_Reg raw_methods[] = {{"__tostring", l_raw_tostring}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"decode", l_decode},
        {"encode", l_encode},
        {"validate", l_validate},
        {"array", l_array},
        {"object", l_object},
        {"raw", l_raw},
        {"get", l_get},
        {"pick", l_pick},
        {"get_raw", l_get_raw},
        {"each_raw", l_each_raw},
        {"len", l_len},
        {"get_start", l_get_start},
        {"set_raw", l_set_raw},
        {"insert_raw", l_insert_raw},
        {NULL, NULL},
    };

    pg_lua_class(L, PG_LUA_JSON_RAW, raw_methods);
    pg_lua_module(L, functions);
    lua_pushlightuserdata(L, NULL);
    lua_setfield(L, -2, "null");
    return 1;
}
