/* The canonical form: what JSON's spelling cannot change, and what must change it. */
#include "check.h"
#include "prefix/chain.h"
#include "json/scan.h"
#include "json/simd.h"
#include "json/value.h"

/* A body is written twice, with the same stream of meaning and different streams of spelling. */
static uint64_t meaning, spelling = 11;
static pg_buf body;
static size_t strings_noted;

static size_t below(uint64_t *state, size_t limit)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (size_t)(*state >> 33) % limit;
}

static void put(const char *text)
{
    static const char *const spaces[] = {"", "", " ", "\n\t", "\r\n  "};

    pg_buf_add(&body, pg_str_of(text));
    pg_buf_add(&body, pg_str_of(spaces[below(&spelling, PG_COUNT(spaces))]));
}

static void put_either(const char *one, const char *other)
{
    put(below(&spelling, 2) ? one : other);
}

static void put_name(const char *name)
{
    pg_buf_add_char(&body, '"');
    for (; *name; name++)
        pg_buf_printf(&body, below(&spelling, 8) ? "%c" : "\\u%04x", *name);
    put("\"");
}

static void put_text(size_t most)
{
    // clang-format off
    static const char *const characters[][3] = {
        {"a", "a", "\\u0061"}, {"u", "u", "\\u0075"}, {"word ", "word ", "word\\u0020"},
        {"/", "\\/", "\\u002F"}, {"\\\\", "\\u005c", "\\u005C"}, {"\\\"", "\\\"", "\\u0022"},
        {"\\n", "\\u000a", "\\u000A"}, {"\\u001f", "\\u001F", "\\u001f"}, {"é", "\\u00e9", "é"},
        {"\x7F", "\\u007f", "\x7F"}, {"日", "\\u65e5", "日"}, {"😀", "\\ud83d\\uDE00", "😀"},
    };
    // clang-format on

    pg_buf_add_char(&body, '"');
    for (size_t count = below(&meaning, most); count; count--) {
        size_t which = below(&meaning, PG_COUNT(characters));
        pg_buf_add(&body, pg_str_of(characters[which][below(&spelling, 3)]));
    }
    put("\"");
}

typedef struct {
    const char *name;
    void (*put_value)(void);
} member;

/* In any order, and perhaps with one more that is unset. */
static void put_object(const member *members, size_t count)
{
    size_t first = below(&spelling, count);
    uint64_t base = meaning;

    put("{");
    if (below(&spelling, 3) == 0)
        put_either("\"refusal\":null,", "\"annotations\" : [ ] ,");
    for (size_t i = 0; i < count; i++) {
        size_t which = (first + i) % count;
        meaning = base + which * UINT64_C(0x9E3779B97F4A7C15);
        put_name(members[which].name);
        put(":");
        members[which].put_value();
        put(i + 1 < count ? "," : "}");
    }
    meaning = base * 31 + 7;
}

static void put_list(void (*put_element)(void), size_t count)
{
    put("[");
    for (size_t i = 0; i < count; i++) {
        put(i ? "," : "");
        put_element();
    }
    put("]");
}

static void put_short_text(void)
{
    put_text(20);
}

static void put_long_text(void)
{
    put_text(400);
}

static void put_text_type(void)
{
    put_name("text");
}

static void put_image_type(void)
{
    put_name("image_url");
}

static void put_role(void)
{
    put_name(below(&meaning, 2) ? "user" : "assistant");
}

static void put_number(void)
{
    put_either(below(&spelling, 2) ? "100" : "100.0", "1e2");
}

static void put_image(void)
{
    put_object((member[]){{"url", put_long_text}, {"detail", put_short_text}}, 2);
}

static void put_content(void)
{
    size_t kind = below(&meaning, 4);
    bool is_list = kind == 0 || below(&spelling, 2);
    uint64_t after = meaning + 1;

    if (is_list) {
        uint64_t before = meaning;
        put("[");
        put_object((member[]){{"text", put_long_text}, {"type", put_text_type}}, 2);
        meaning = before;
        if (kind == 0) {
            put(",");
            put_object((member[]){{"type", put_image_type}, {"image_url", put_image}}, 2);
        }
        put("]");
    } else {
        put_long_text();
    }
    meaning = after;
}

static void put_message(void)
{
    put_object((member[]){{"role", put_role}, {"content", put_content}, {"name", put_short_text}},
               2 + below(&meaning, 2));
}

static void put_function(void)
{
    put_object(
        (member[]){{"name", put_short_text}, {"description", put_long_text}, {"max", put_number}},
        3);
}

static void put_tool(void)
{
    put_object((member[]){{"type", put_short_text}, {"function", put_function}}, 2);
}

static void write_body(uint64_t seed, size_t messages)
{
    meaning = seed;
    pg_buf_clear(&body);
    put("{\"model\":");
    put_name("m");
    put(",\"cache_salt\":");
    put_short_text();
    put_either(",\"tools\":", ",\"lora_path\":null,\"tools\":");
    put_list(put_tool, below(&meaning, 3));
    put(",\"messages\":");
    put_list(put_message, messages);
    put("}");
}

static pg_prompt read_text(pg_str text)
{
    static const char *const names[] = {"model", "lora_path", "cache_salt",
                                        "tools", "messages",  "prompt"};
    /* Of the exact size, for a sanitizer to see a read past it. */
    char *copy = memcpy(pg_alloc(text.len), text.ptr, text.len);
    pg_str json = {copy, text.len}, values[PG_COUNT(names)];
    pg_prompt prompt = {0};
    pg_json_error error;

    CHECK(pg_json_scan(json, PG_JSON_MAX_DEPTH, NULL, &error));
    for (size_t i = 0; i < PG_COUNT(names); i++)
        values[i] = pg_json_get(pg_json_root(json), pg_str_of(names[i]));
    pg_prompt_read(&prompt, NULL, values, 3, values + 3, 3);

    /* What the scan has noted of the long strings changes nothing. */
    pg_json_strings strings;
    pg_json_doc doc = {.text = {copy, text.len, text.len, false}, .strings = &strings};
    pg_prompt helped = {0};
    CHECK(pg_json_scan_strings(json, PG_JSON_MAX_DEPTH, NULL, &strings, &error));
    pg_prompt_read(&helped, &doc, values, 3, values + 3, 3);
    CHECK(helped.size == prompt.size &&
          pg_str_eq(pg_buf_str(&helped.blocks), pg_buf_str(&prompt.blocks)));
    pg_buf_free(&helped.blocks);
    strings_noted += strings.count;

    pg_prompt_estimate(&prompt, 0.25);
    free(copy);
    return prompt;
}

/* Frees both. */
static uint32_t shared_blocks(pg_prompt a, pg_prompt b)
{
    uint32_t most = PG_MIN(pg_prompt_block_count(&a), pg_prompt_block_count(&b)), same = 0;

    while (same < most && pg_prompt_blocks(&a)[same] == pg_prompt_blocks(&b)[same])
        same++;
    /* Once two prompts differ they never agree again, on which the index's search relies. */
    for (uint32_t i = same; i < most; i++)
        CHECK(pg_prompt_blocks(&a)[i] != pg_prompt_blocks(&b)[i]);
    pg_buf_free(&a.blocks);
    pg_buf_free(&b.blocks);
    return same;
}

static pg_prompt read_random(uint64_t seed, size_t messages)
{
    write_body(seed, messages);
    return read_text(pg_buf_str(&body));
}

static void spelling_does_not_count_and_conversations_extend(void)
{
    size_t blocks = 0;

    for (uint64_t seed = 1; seed <= 400; seed++) {
        size_t messages = seed % 6;
        pg_prompt one = read_random(seed, messages), other = read_random(seed, messages);
        uint32_t count = pg_prompt_block_count(&one);

        CHECK(one.size == other.size && one.tokens == other.tokens);
        CHECK(count == one.size / PG_PROMPT_BLOCK && shared_blocks(one, other) == count);
        CHECK(shared_blocks(read_random(seed, messages), read_random(seed, messages + 2)) == count);
        blocks += count;
    }
    CHECK(blocks > 4000);
}

/* With ' for a quote, and ~ for ten blocks of text. */
static pg_prompt read_example(const char *example)
{
    pg_buf_clear(&body);
    for (; *example; example++) {
        if (*example == '~')
            pg_buf_printf(&body, "%0*d", 10 * PG_PROMPT_BLOCK, 0);
        else
            pg_buf_add_char(&body, (char)(*example == '\'' ? '"' : *example));
    }
    return read_text(pg_buf_str(&body));
}

#define USER "{'role':'user','content':'~'}"
#define AFTER_TEXT(message) "{'messages':[" USER "," message "," USER "]}"
#define WITH(members) "{" members ",'messages':[" USER "]}"
#define IMAGE(url) "{'role':'user','content':[{'type':'image_url','image_url':{'url':'" url "'}}]}"

static void meaning_counts(void)
{
    static const struct {
        const char *one, *other;
        uint32_t shared;
    } cases[] = {
        {WITH("'model':'a'"), WITH("'model':'a','temperature':1"), 10},
        {WITH("'model':'a'"), WITH("'model':'b'"), 0},
        {WITH("'model':'a'"), WITH("'model':'a','lora_path':'b'"), 0},
        {WITH("'model':'a'"), WITH("'model':'a','cache_salt':''"), 0},
        {WITH("'cache_salt':'a'"), WITH("'cache_salt':'b'"), 0},
        {WITH("'cache_salt':'a'"), WITH("'lora_path':'a'"), 0},
        {WITH("'tools':[]"), WITH("'tools':null"), 10},
        {WITH("'tools':[]"), WITH("'tools':[{'name':'f'}]"), 0},
        {WITH("'tools':[{'a':'x','b':'y'}]"), WITH("'tools':[{'a':'y','b':'x'}]"), 0},
        {WITH("'tools':[{'enum':[1,2]}]"), WITH("'tools':[{'enum':[2,1]}]"), 0},
        {WITH("'tools':[{'strict':true}]"), WITH("'tools':[{'strict':false}]"), 0},
        {WITH("'tools':[{'max':1}]"), WITH("'tools':[{'max':'1'}]"), 0},
        {WITH("'tools':[{'items':{}}]"), WITH("'tools':[{'items':''}]"), 0},
        {AFTER_TEXT("{'role':'user','content':'x'}"), AFTER_TEXT("{'role':'tool','content':'x'}"),
         10},
        {AFTER_TEXT("{'content':'a\\n'}"), AFTER_TEXT("{'content':'a\\\\n'}"), 10},
        {AFTER_TEXT("{'content':['a','b']}"), AFTER_TEXT("{'content':'a\\nb'}"), 10},
        {AFTER_TEXT("{'tool_calls':[{'id':'1'}]}"), AFTER_TEXT("{'tool_calls':[{'id':'2'}]}"), 10},
        {AFTER_TEXT("{'content':'x'}"), AFTER_TEXT("{'content':'x','cache_control':{'a':1}}"), 20},
        {AFTER_TEXT(IMAGE("~1")), AFTER_TEXT(IMAGE("~2")), 10},
        {AFTER_TEXT(IMAGE("~1")), AFTER_TEXT(IMAGE("~1")), 10 + 16 + 10},
        {"{'prompt':'~a~'}", "{'prompt':'~b~'}", 10},
        {"{'prompt':['~',0,7,131071,9999999,12345678,5,'~']}",
         "{'prompt':['~',0.0,7 ,131071.0,9999999e0, 12345678 ,5e0,'~']}", 20},
        {"{'prompt':['~',1,2,'~']}", "{'prompt':['~',2,1,'~']}", 10},
    };

    for (size_t i = 0; i < PG_COUNT(cases); i++) {
        if (shared_blocks(read_example(cases[i].one), read_example(cases[i].other)) !=
            cases[i].shared)
            check_at(false, cases[i].other, __FILE__, __LINE__);
    }
}

static double tokens_of(const char *example)
{
    pg_prompt prompt = read_example(example);

    pg_buf_free(&prompt.blocks);
    return prompt.tokens;
}

static void tokens_are_estimated(void)
{
    CHECK(tokens_of("{}") == 0);
    CHECK(tokens_of("{'prompt':'~'}") == 321);
    CHECK(tokens_of("{'prompt':[[1,52,9],[731]]}") == 4);
    CHECK(tokens_of("{'messages':[" IMAGE("x") "]}") ==
          tokens_of("{'messages':[" IMAGE("~~") "]}"));
}

static void put_repeated(const char *text, size_t count)
{
    while (count--)
        pg_buf_add(&body, pg_str_of(text));
}

static void extreme_bodies_are_bounded(void)
{
    enum { IMAGES = 100000, DEPTH = PG_JSON_MAX_DEPTH / 2 - 1 };

    pg_buf_clear(&body);
    put_repeated("{\"messages\":[", 1);
    put_repeated("{\"type\":\"image\"},", IMAGES);
    put_repeated("null]}", 1);
    pg_prompt prompt = read_text(pg_buf_str(&body));
    CHECK(pg_prompt_block_count(&prompt) == PG_PROMPT_MAX_BLOCKS && prompt.tokens == IMAGES * 512);
    pg_buf_free(&prompt.blocks);

    pg_buf_clear(&body);
    put_repeated("{\"messages\":", 1);
    put_repeated("[{\"content\":", DEPTH);
    put_repeated("1", 1);
    put_repeated("}]", DEPTH);
    put_repeated("}", 1);
    prompt = read_text(pg_buf_str(&body));
    CHECK(prompt.size > DEPTH && prompt.size < body.len * 2);
    pg_buf_free(&prompt.blocks);
}

static void a_chain_ignores_its_pieces(void)
{
    char bytes[5 * PG_PROMPT_BLOCK + 9];
    pg_chain whole, pieces;

    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)below(&spelling, 256);
    pg_chain_init(&whole, 1, NULL);
    pg_chain_add(&whole, (pg_str){bytes, sizeof bytes});
    for (int round = 0; round < 1000; round++) {
        pg_chain_init(&pieces, 1, NULL);
        while (pieces.size < sizeof bytes) {
            size_t len = below(&spelling, (size_t)3 * PG_PROMPT_BLOCK);
            pg_chain_add(&pieces,
                         (pg_str){bytes + pieces.size, PG_MIN(len, sizeof bytes - pieces.size)});
        }
        CHECK(pg_chain_result(&pieces) == pg_chain_result(&whole));
    }
}

int main(void)
{
    a_chain_ignores_its_pieces();
    spelling_does_not_count_and_conversations_extend();
    meaning_counts();
    tokens_are_estimated();
    extreme_bodies_are_bounded();
    pg_buf_free(&body);
    CHECK(strings_noted > 100 || !pg_json_simd_in_use);
    return 0;
}
