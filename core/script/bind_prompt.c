/* perigee.core.prompt: a request's prompt, and where its prefixes are cached. The prompt is the
 * running job's, or one of its own. A direct function takes NULL for the first, and its caller
 * checks that the job is running. */
#include "script/bind.h"
#include "script/lua_backend.h"
#include "script/lua_prompt.h"
#include "json/value.h"

#define LAYOUT_CLASS "perigee.prompt_layout"
#define MAX_NAMES 16
#define MAX_NAME_SIZE 32
#define INITIALS 32

/* The top-level members that a dialect keeps its prompt in: first those of its identity. */
typedef struct {
    size_t identity_count, count;
    uint16_t by_initial[INITIALS]; /* a bit for each name that may begin with that byte */
    struct {
        char bytes[MAX_NAME_SIZE];
        size_t len;
    } names[MAX_NAMES];
} layout;

static void add_names(lua_State *L, int index, layout *made)
{
    luaL_checktype(L, index, LUA_TTABLE);
    for (int i = 1; i <= (int)lua_objlen(L, index); i++) {
        lua_rawgeti(L, index, i);
        pg_str name = pg_lua_check_str(L, -1);
        luaL_argcheck(L, made->count < MAX_NAMES && name.len <= MAX_NAME_SIZE, index, "too long");
        memcpy(made->names[made->count].bytes, name.ptr, name.len);
        made->by_initial[(unsigned char)*name.ptr % INITIALS] |= (uint16_t)(1 << made->count);
        made->names[made->count++].len = name.len;
        lua_pop(L, 1);
    }
}

static int l_layout(lua_State *L)
{
    layout *made = pg_lua_new_object(L, LAYOUT_CLASS, sizeof *made);

    add_names(L, 1, made);
    made->identity_count = made->count;
    add_names(L, 2, made);
    return 1;
}

static void take_member(const layout *names, pg_str key, pg_str value, pg_str *values)
{
    uint32_t alike = *key.ptr == '\\' ? ((uint32_t)1 << names->count) - 1
                                      : names->by_initial[(unsigned char)*key.ptr % INITIALS];

    for (; alike; alike &= alike - 1) {
        int i = __builtin_ctz(alike);
        if (pg_json_key_is(key, (pg_str){names->names[i].bytes, names->names[i].len}))
            values[i] = value;
    }
}

static void find_in_body(const pg_body *body, const layout *names, pg_str *values)
{
    const pg_json_index *index = &body->doc.index;

    if (!body->indexed)
        return;
    if (index->count > index->capacity) {
        for (size_t i = 0; i < names->count; i++)
            values[i] = pg_json_doc_member(
                &body->doc, (pg_str){names->names[i].bytes, names->names[i].len}, NULL);
        return;
    }
    for (const pg_json_member *at = index->members; at < index->members + index->count; at++) {
        const char *text = body->doc.text.ptr;
        take_member(names, (pg_str){text + at->key, at->key_len},
                    (pg_str){text + at->value, at->value_len}, values);
    }
}

static void find_in_text(lua_State *L, const layout *names, pg_str text, pg_str *values)
{
    pg_json_error error;

    if (!pg_json_scan(text, PG_JSON_MAX_DEPTH, NULL, &error))
        pg_lua_raise(L, "invalid JSON: %s at byte %zu", error.cause, error.offset);
    pg_json_iter iter = pg_json_iterate(pg_json_root(text));
    for (pg_str key, value; iter.in_object && pg_json_next(&iter, &key, &value);)
        take_member(names, key, value, values);
}

static void read_values(pg_prompt *prompt, const pg_json_doc *doc, const layout *names,
                        const pg_lua_meter *meter, const pg_str *values)
{
    pg_prompt_read(prompt, doc, values, names->identity_count, values + names->identity_count,
                   names->count - names->identity_count);
    pg_prompt_estimate(prompt, meter ? pg_scale_tokens_per_byte(meter->meter->scale)
                                     : PG_USUAL_TOKENS_PER_BYTE);
}

/* (prompt, layout, meter, body) */
static int l_read_text(lua_State *L)
{
    pg_prompt *prompt = luaL_checkudata(L, 1, PG_PROMPT_CLASS);
    const layout *names = luaL_checkudata(L, 2, LAYOUT_CLASS);
    pg_str values[MAX_NAMES] = {0};

    find_in_text(L, names, pg_lua_check_str(L, 4), values);
    read_values(prompt, NULL, names, lua_isuserdata(L, 3) ? pg_lua_check_meter(L, 3) : NULL,
                values);
    lua_pushnumber(L, prompt->tokens);
    return 1;
}

PG_DIRECT(double, read_running, (const void *names, const void *meter))
{
    pg_exchange *exchange = &pg_job_current()->exchange;
    pg_str values[MAX_NAMES] = {0};

    find_in_body(exchange->request.body, names, values);
    read_values(&exchange->prompt, &exchange->request.body->doc, names, meter, values);
    return exchange->prompt.tokens;
}

PG_DIRECT(double, match, (const void *own, uint32_t *matched, size_t slots))
{
    const pg_prompt *prompt = own ? own : &pg_job_current()->exchange.prompt;

    pg_prefix_match(pg_prompt_blocks(prompt), pg_prompt_block_count(prompt), matched, slots);
    return pg_prompt_block_tokens(prompt);
}

static int l_blocks(lua_State *L)
{
    pg_lua_push_str(L, pg_buf_str(&pg_lua_check_prompt(L, 1)->blocks));
    return 1;
}

static int l_new(lua_State *L)
{
    pg_lua_new_object(L, PG_PROMPT_CLASS, sizeof(pg_prompt));
    return 1;
}

static int l_close(lua_State *L)
{
    pg_buf_free(&pg_lua_check_prompt(L, 1)->blocks);
    return 0;
}

static int l_index_bytes(lua_State *L)
{
    lua_pushnumber(L, (double)pg_prefix_bytes());
    return 1;
}

int pg_open_prompt(lua_State *L)
{
    static const luaL_Reg no_methods[] = {{NULL, NULL}};
    static const luaL_Reg methods[] = {{"__gc", l_close}, {"close", l_close}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"layout", l_layout},           {"new", l_new},
        {"read_text", l_read_text},     {"blocks", l_blocks},
        {"index_bytes", l_index_bytes}, {NULL, NULL},
    };

    pg_lua_class(L, LAYOUT_CLASS, no_methods);
    pg_lua_class(L, PG_PROMPT_CLASS, methods);
    pg_lua_module(L, functions);
    PG_LUA_SET_DIRECT(L, read_running);
    PG_LUA_SET_DIRECT(L, match);
    return 1;
}
