/* For legibility, the JSON here has single quotes. */
#include "check.h"
#include "ledger/amend.h"
#include "json/scan.h"
#include "json/value.h"

#define HIDDEN "kv room "
#define DETAILS "prompt_tokens_details"

static size_t random_below(size_t limit)
{
    static uint64_t state = 20261225;

    state = state * UINT64_C(6364136223846793005) + 1;
    return (size_t)(state >> 33) % limit;
}

static void add_json(pg_buf *out, const char *text)
{
    for (; *text; text++)
        pg_buf_add_char(out, (char)(*text == '\'' ? '"' : *text));
}

/* `prefill` is the answer that gives the details. */
static pg_amendment *new_amendment(const char *prefill)
{
    pg_amendment *amendment = PG_NEW(pg_amendment);
    pg_buf answer = {0};

    pg_buf_add(&amendment->hidden, PG_STR(HIDDEN));
    add_json(&answer, prefill);
    pg_amendment_take_details(amendment, pg_buf_str(&answer));
    pg_buf_free(&answer);
    return amendment;
}

static void check_json(const pg_buf *actual, const char *expected)
{
    pg_buf text = {0};

    add_json(&text, expected);
    check_text_at(pg_buf_str(actual), pg_buf_str(&text), __FILE__, __LINE__);
    pg_buf_free(&text);
}

static void check_details(const char *prefill, const char *expected)
{
    pg_amendment *amendment = new_amendment(prefill);

    check_json(&amendment->details, expected);
    pg_amendment_free(amendment);
}

static void test_details(void)
{
    check_details(" {'usage':{'" DETAILS "':{'a':\r\n1}}}", "{'a':  1}");
    check_details("{'usage':{'" DETAILS "':null}}", "{'cached_tokens':0}");
    check_details("{'usage':{'" DETAILS "':7}}", "");
    check_details("{'usage':[]}", "");
    check_details("[]", "");

    pg_buf large = {0};
    pg_buf_printf(&large, "{'usage':{'" DETAILS "':{'a':'%5000d'}}}%c", 0, '\0');
    check_details(large.ptr, "");
    pg_buf_free(&large);
}

static void check_amended(const char *answer, const char *expected)
{
    pg_amendment *amendment = new_amendment("{'usage':{'" DETAILS "':{'c':1}}}");
    pg_buf text = {0}, out = {0};

    add_json(&text, answer);
    pg_amend(amendment, pg_buf_str(&text), &out);
    check_json(&out, expected);
    pg_buf_free(&text);
    pg_buf_free(&out);
    pg_amendment_free(amendment);
}

static void test_the_rest_keeps_its_bytes(void)
{
    check_amended("{'kv':1,'room':{}}", "{}");
    check_amended("{ 'a' : 1.0e0 ,'kv':1, 'b':'\\u00e9' }", "{ 'a' : 1.0e0 , 'b':'\\u00e9' }");
    check_amended("{'choices':[{'kv':1,'a':{'kv':2}}]}", "{'choices':[{'a':{'kv':2}}]}");
    check_amended("{'usage':{'a':1}}", "{'usage':{'a':1,'" DETAILS "':{'c':1}}}");
    check_amended("{'usage':null,'a':'kv'}", "{'usage':null,'a':'kv'}");
}

static void add_space(pg_buf *out)
{
    static const char *const spaces[] = {"", "", "", " ", "\n", " \t\r"};

    add_json(out, spaces[random_below(PG_COUNT(spaces))]);
}

static void add_random_value(pg_buf *out, int depth)
{
    static const char *const scalars[] = {"null", "1", "'kv'", "'},'", "'\\','", "-0.5e3"};
    static const char *const keys[] = {"kv", "room", "usage", "choices", DETAILS, "kv2", ""};
    bool is_object = random_below(depth == 1 ? 2 : 8) > 0;

    add_space(out);
    if (depth == 5 || random_below(8) < (size_t)depth) {
        add_json(out, scalars[random_below(PG_COUNT(scalars))]);
    } else {
        add_json(out, is_object ? "{" : "[");
        for (size_t left = random_below(5); left > 0; left--) {
            add_space(out);
            if (is_object) {
                pg_buf_printf(out, "\"%s\"", keys[random_below(PG_COUNT(keys))]);
                add_space(out);
                add_json(out, ":");
            }
            add_random_value(out, depth + 1);
            add_json(out, left > 1 ? "," : "");
        }
        add_space(out);
        add_json(out, is_object ? "}" : "]");
    }
    add_space(out);
}

typedef enum { ELSEWHERE, ROOT, CHOICES, CHOICE, USAGE } position;

static position position_within(position outer, pg_str key)
{
    if (outer == ROOT && pg_str_eq(key, PG_STR("choices")))
        return CHOICES;
    if (outer == ROOT && pg_str_eq(key, PG_STR("usage")))
        return USAGE;
    return outer == CHOICES ? CHOICE : ELSEWHERE;
}

/* The oracle: takes the value apart, and writes it again with no white space and a comma after
 * each entry. From ELSEWHERE it edits nothing. */
static void rewrite(pg_str value, position at, pg_str details, pg_buf *out)
{
    pg_json_iter entries = pg_json_iterate(value);
    bool lacks_details = at == USAGE && details.len && value.ptr[0] == '{' && pg_json_count(value);

    if (pg_json_type_of(value) < PG_JSON_ARRAY) {
        pg_buf_add(out, value);
        return;
    }
    pg_buf_add_char(out, value.ptr[0]);
    for (pg_str key, entry; pg_json_next(&entries, &key, &entry);) {
        bool is_hidden = pg_str_eq(key, PG_STR("kv")) || pg_str_eq(key, PG_STR("room"));
        if (is_hidden && (at == ROOT || at == CHOICE))
            continue;
        if (at == USAGE && details.len && pg_str_eq(key, PG_STR(DETAILS))) {
            entry = details;
            lacks_details = false;
        }
        pg_buf_add(out, key);
        pg_buf_add_char(out, ':');
        rewrite(entry, position_within(at, key), details, out);
        pg_buf_add_char(out, ',');
    }
    if (lacks_details) {
        pg_buf_add(out, PG_STR(DETAILS ":"));
        rewrite(details, ELSEWHERE, details, out);
        pg_buf_add_char(out, ',');
    }
    pg_buf_add_char(out, value.ptr[value.len - 1]);
}

/* Returns whether the text was changed. */
static bool compare_with_oracle(const pg_amendment *amendment, pg_str text)
{
    pg_buf amended = {0}, expected = {0}, actual = {0};
    pg_json_error error;

    pg_amend(amendment, text, &amended);
    CHECK(pg_json_scan(pg_buf_str(&amended), PG_JSON_MAX_DEPTH, NULL, &error));
    rewrite(pg_json_root(text), ROOT, pg_buf_str(&amendment->details), &expected);
    rewrite(pg_json_root(pg_buf_str(&amended)), ELSEWHERE, PG_STR(""), &actual);
    check_text_at(pg_buf_str(&actual), pg_buf_str(&expected), __FILE__, __LINE__);

    bool is_changed = !pg_str_eq(pg_buf_str(&amended), text);
    bool has_usage = pg_json_get(pg_json_root(text), PG_STR("usage")).ptr != NULL;
    CHECK(!is_changed || pg_amend_may_apply(amendment, text, has_usage));
    pg_buf_free(&amended);
    pg_buf_free(&expected);
    pg_buf_free(&actual);
    return is_changed;
}

static void test_random_answers(const char *prefill)
{
    enum { ROUNDS = 10000 };
    pg_amendment *amendment = new_amendment(prefill);
    int changed = 0;

    for (int round = 0; round < ROUNDS; round++) {
        pg_buf text = {0};
        add_random_value(&text, 0);
        CHECK(pg_buf_resize(&text, text.len)); /* so that a sanitizer sees a read past its end */
        changed += compare_with_oracle(amendment, pg_buf_str(&text));
        pg_buf_free(&text);
    }
    CHECK(changed > ROUNDS / 4 && changed < ROUNDS);
    pg_amendment_free(amendment);
}

int main(void)
{
    test_details();
    test_the_rest_keeps_its_bytes();
    test_random_answers("{}");
    test_random_answers("{'usage':{'" DETAILS "':{'cached_tokens': 3}}}");
    return 0;
}
