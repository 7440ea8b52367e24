/* What is made of valid JSON: a prompt's canonical form, token ids, and Lua values. An input is one
 * JSON text. */
#include "lua_state.h"
#include "prefix/prompt.h"
#include "reference.h"
#include "script/lua_json.h"
#include "json/simd.h"

#define MAX_DEPTH 64

typedef struct {
    pg_str blocks;
    size_t size, fixed_tokens;
} canonical;

/* What the scan has noted of the long strings changes nothing. */
static void require_same_with_strings(pg_str value, const pg_prompt *wanted)
{
    pg_json_strings strings;
    pg_json_doc doc = {.text = {(char *)value.ptr, value.len, value.len, false},
                       .strings = &strings};
    pg_json_error error;
    pg_prompt prompt = {0};

    REQUIRE(pg_json_scan_strings(value, PG_JSON_MAX_DEPTH, NULL, &strings, &error));
    pg_prompt_read(&prompt, &doc, &PG_STR("\"model\""), 1, &value, 1);
    REQUIRE(prompt.size == wanted->size);
    REQUIRE(pg_str_eq(fuzz_keep(&prompt.blocks), pg_buf_str(&wanted->blocks)));
}

/* A block of text after the value, so that all of the value is in whole blocks. */
static canonical canonical_form(pg_str value, bool is_padded)
{
    char padding[PG_PROMPT_BLOCK + 2];
    pg_str parts[] = {value, {padding, sizeof padding}};
    pg_prompt prompt = {0};

    memset(padding, '.', sizeof padding);
    padding[0] = padding[sizeof padding - 1] = '"';
    pg_prompt_read(&prompt, NULL, &PG_STR("\"model\""), 1, parts, 1 + is_padded);
    if (!is_padded)
        require_same_with_strings(value, &prompt);
    REQUIRE(pg_prompt_block_count(&prompt) == prompt.size / PG_PROMPT_BLOCK);
    REQUIRE(prompt.fixed_tokens * sizeof(uint32_t) <= prompt.size);
    return (canonical){fuzz_keep(&prompt.blocks), prompt.size, prompt.fixed_tokens};
}

static void require_same_form(pg_str value, const canonical *wanted)
{
    canonical got = canonical_form(value, true);

    if (got.size != wanted->size || got.fixed_tokens != wanted->fixed_tokens ||
        !pg_str_eq(got.blocks, wanted->blocks))
        fuzz_fail(__FILE__, __LINE__, "this has the same canonical form", value, PG_STR_NONE);
}

/* A value at the end of a random path. */
static json_t *choose_leaf(json_t *tree)
{
    while (json_array_size(tree) || json_object_size(tree)) {
        void *member = json_object_iter(tree);
        for (size_t i = member ? fuzz_below(json_object_size(tree)) : 0; i; i--)
            member = json_object_iter_next(tree, member);
        tree = member ? json_object_iter_value(member)
                      : json_array_get(tree, fuzz_below(json_array_size(tree)));
    }
    return tree;
}

/* Spelling does not count, and meaning does. Changes `tree`. */
static void check_meaning(json_t *tree, const canonical *form)
{
    pg_str plain = reference_spell(tree, JSON_COMPACT);
    json_t *leaf = choose_leaf(tree);

    require_same_form(plain, form);
    require_same_form(reference_spell(tree, JSON_INDENT(1) | JSON_SORT_KEYS | JSON_ENSURE_ASCII |
                                                JSON_ESCAPE_SLASH),
                      form);
    if (fuzz_has(plain, "cache_control") || fuzz_has(plain, "datatype"))
        return; /* the first is left out, and so is a text beside the second */
    if (json_is_string(leaf) && !reference_is(leaf, "other"))
        json_string_set(leaf, "other");
    else if (json_is_real(leaf) && json_real_value(leaf) != 123456)
        json_real_set(leaf, 123456);
    else
        return;
    REQUIRE(!pg_str_eq(canonical_form(reference_spell(tree, 0), true).blocks, form->blocks));
}

static void check_prompt(pg_str value, json_t *tree)
{
    pg_json_simd_in_use = NULL;
    canonical form = canonical_form(value, true);

    REQUIRE(pg_str_starts(form.blocks, canonical_form(value, false).blocks));
    for (const pg_json_simd *const *simd = pg_json_simd_available(); *simd; simd++) {
        pg_json_simd_in_use = *simd;
        require_same_form(value, &form);
    }
    if (tree && reference_is_unambiguous(value))
        check_meaning(tree, &form);
}

static void check_tokens(pg_str value, const json_t *tree)
{
    size_t count = json_array_size(tree);
    bool are_ids = count > 0;
    pg_tokens *tokens = NULL;

    for (size_t i = 1; i + 1 < value.len; i++)
        are_ids &= fuzz_has_byte(PG_STR("0123456789, \t\r\n"), value.ptr[i]);
    for (size_t i = 0; i < count; i++)
        are_ids &= json_real_value(json_array_get(tree, i)) <= UINT32_MAX;
    pg_tokens_configure(PG_MIB);
    REQUIRE((pg_tokens_read(value, 1, &tokens) == PG_TOKENS_READ) == are_ids);
    REQUIRE(!are_ids || tokens->count == count);
    for (size_t i = 0; are_ids && i < count; i++) {
        uint64_t id = (uint64_t)json_real_value(json_array_get(tree, i));
        REQUIRE(tokens->chain[i + 1] == pg_tokens_follow(tokens->chain[i], id));
    }
    pg_tokens_unref(tokens);
    REQUIRE(pg_tokens_bytes() == 0);
}

/* Pops the value. */
// NOLINTNEXTLINE(misc-no-recursion)
static void require_in_lua(lua_State *L, json_t *wanted)
{
    size_t entries = 0;

    luaL_checkstack(L, 4, "a value");
    if (json_is_string(wanted)) {
        REQUIRE(lua_type(L, -1) == LUA_TSTRING);
        REQUIRE_SAME(((pg_str){lua_tostring(L, -1), lua_objlen(L, -1)}), reference_text(wanted));
    } else if (json_is_real(wanted)) {
        REQUIRE(lua_type(L, -1) == LUA_TNUMBER && lua_tonumber(L, -1) == json_real_value(wanted));
    } else if (json_is_boolean(wanted)) {
        REQUIRE(lua_isboolean(L, -1) && lua_toboolean(L, -1) == json_is_true(wanted));
    } else {
        REQUIRE(lua_type(L, -1) == (json_is_null(wanted) ? LUA_TLIGHTUSERDATA : LUA_TTABLE));
    }
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        lua_rawgeti(L, -1, (int)i + 1);
        require_in_lua(L, json_array_get(wanted, i));
    }
    for (void *at = json_object_iter(wanted); at; at = json_object_iter_next(wanted, at)) {
        lua_getfield(L, -1, json_object_iter_key(at));
        require_in_lua(L, json_object_iter_value(at));
    }
    if (lua_istable(L, -1)) {
        for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
            entries++;
    }
    REQUIRE(entries == json_array_size(wanted) + json_object_size(wanted));
    lua_pop(L, 1);
}

typedef struct {
    pg_str value;
    json_t *tree;
} conversion;

static int check_lua(lua_State *L)
{
    const conversion *json = lua_touserdata(L, 1);

    pg_lua_push_json(L, json->value);
    REQUIRE(lua_gettop(L) == 2);
    if (!json->tree)
        return 0;
    pg_lua_push_encoded(L, 2);
    json_t *encoded = reference_parse((pg_str){lua_tostring(L, 3), lua_objlen(L, 3)});
    REQUIRE(json_equal(encoded, json->tree));
    json_decref(encoded);
    lua_settop(L, 2);
    require_in_lua(L, json->tree);
    return 0;
}

void fuzz_one(pg_str input)
{
    pg_json_error error;

    if (!pg_json_scan(input, MAX_DEPTH, NULL, &error))
        return;
    conversion json = {fuzz_copy(pg_json_root(input)), reference_parse(input)};
    call_in_lua(check_lua, &json);
    if (json.tree)
        check_tokens(json.value, json.tree);
    check_prompt(json.value, json.tree);
    json_decref(json.tree);
}
