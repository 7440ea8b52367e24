/* The scanner, the readers of values, and splicing. An input is a text, and then edits to it. */
#include <math.h>

#include "json_edits.h"
#include "reference.h"
#include "json/scan.h"
#include "json/simd.h"
#include "json/value.h"

#define INDEXED 8
/* Reading every value takes a pass for each level. */
#define MAX_READ_DEPTH 48

typedef struct {
    bool is_valid;
    pg_json_error error;
    size_t count;
    pg_json_member members[INDEXED];
} scan;

static scan scan_with(const pg_json_simd *simd, pg_str text)
{
    scan result = {0};
    pg_json_index index = {result.members, INDEXED, 0};

    pg_json_simd_in_use = simd;
    result.is_valid = pg_json_scan(text, PG_JSON_MAX_DEPTH, &index, &result.error);
    result.count = index.count;
    return result;
}

static int depth_of(pg_str text)
{
    int depth = 0, deepest = 0;
    bool is_in_string = false;

    for (size_t i = 0; i < text.len; i++) {
        char c = text.ptr[i];
        i += c == '\\';
        is_in_string ^= c == '"';
        depth += is_in_string ? 0 : (c == '[' || c == '{') - (c == ']' || c == '}');
        deepest = PG_MAX(deepest, depth);
    }
    return deepest;
}

static pg_str unescape(pg_str content)
{
    pg_buf bytes = {0};

    pg_json_unescape(&bytes, content);
    return fuzz_keep(&bytes);
}

/* The usual spelling depends on the meaning alone, and is the one that Perigee writes. */
static json_t *read_string(pg_str content)
{
    pg_str bytes = unescape(content), start = pg_json_first_characters(content, 3);
    pg_buf usual = {0}, written = {0};
    char spare[PG_JSON_MAX_PIECE];
    size_t len = 0;

    pg_buf_add_char(&usual, '"');
    for (pg_str rest = fuzz_copy(content); rest.len;)
        pg_buf_add(&usual, pg_json_take_usual(&rest, spare));
    pg_buf_add_char(&usual, '"');
    pg_json_add_string(&written, bytes);
    REQUIRE_SAME(pg_buf_str(&usual), pg_buf_str(&written));
    pg_buf_free(&usual);
    pg_buf_free(&written);

    for (int begun = 0; len < bytes.len && (begun += (bytes.ptr[len] & 0xC0) != 0x80) <= 3;)
        len++;
    REQUIRE_SAME(unescape(start), pg_str_cut(bytes, len));
    REQUIRE(pg_json_key_is(content, bytes));
    REQUIRE(!bytes.len || !pg_json_key_is(content, pg_str_cut(bytes, bytes.len - 1)));
    return json_stringn(bytes.ptr, bytes.len);
}

static json_t *read_number(pg_str value)
{
    pg_buf written = {0};
    double number;

    REQUIRE(pg_json_number(value, &number));
    json_t *read = json_real(isfinite(number) ? number : 0);
    pg_json_add_number(&written, json_real_value(read));
    reference_require(pg_buf_str(&written), read);
    pg_buf_free(&written);
    return read;
}

/* Builds Jansson's kind of tree with Perigee's readers. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_t *read_value(pg_str value)
{
    pg_json_type type = pg_json_type_of(value);

    if (type == PG_JSON_STRING)
        return read_string((pg_str){value.ptr + 1, value.len - 2});
    if (type == PG_JSON_NUMBER)
        return read_number(value);
    if (type == PG_JSON_NULL || type == PG_JSON_BOOLEAN)
        return type == PG_JSON_NULL ? json_null() : json_boolean(pg_str_eq(value, PG_STR("true")));

    json_t *container = type == PG_JSON_OBJECT ? json_object() : json_array();
    pg_json_iter iter = pg_json_iterate(value);
    size_t count = 0;
    for (pg_str key, entry; pg_json_next(&iter, &key, &entry); count++) {
        pg_str name = key.ptr ? unescape(key) : key;
        if (key.ptr)
            json_object_setn_new(container, name.ptr, name.len, read_value(entry));
        else
            json_array_append_new(container, read_value(entry));
    }
    REQUIRE(pg_json_count(value) == count);
    return container;
}

typedef struct {
    pg_json_walker walker;
    pg_buf visits;
} recorder;

static void note_visit(pg_buf *visits, int depth, pg_str key, pg_str value)
{
    pg_str visit[] = {{NULL, (size_t)depth}, key, value};

    pg_buf_add(visits, (pg_str){(const char *)visit, sizeof visit});
}

static void visit(pg_json_walker *walker, int depth, pg_str value)
{
    note_visit(&PG_OWNER(walker, recorder, walker)->visits, depth, walker->keys[depth], value);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void note_entries(pg_buf *visits, pg_str container, int depth)
{
    pg_json_iter iter = pg_json_iterate(container);

    for (pg_str key, value; depth <= PG_JSON_WALK_DEPTH && pg_json_next(&iter, &key, &value);) {
        note_entries(visits, value, depth + 1);
        note_visit(visits, depth, key, value);
    }
}

static void check_walk(pg_str text, bool is_valid)
{
    recorder walk = {.walker.visit = visit};
    pg_buf wanted = {0};

    REQUIRE(pg_json_walk(text, &walk.walker) == is_valid);
    if (is_valid) {
        note_entries(&wanted, pg_json_root(text), 1);
        REQUIRE(pg_str_eq(pg_buf_str(&walk.visits), pg_buf_str(&wanted)));
    }
    pg_buf_free(&walk.visits);
    pg_buf_free(&wanted);
}

static void check_members(pg_str text, const scan *scanned)
{
    pg_json_iter iter = pg_json_iterate(pg_json_root(text));
    size_t count = 0;

    for (pg_str key, value; iter.in_object && pg_json_next(&iter, &key, &value); count++) {
        if (count >= INDEXED)
            continue;
        pg_json_member member = scanned->members[count];
        REQUIRE(text.ptr + member.key == key.ptr && member.key_len == key.len);
        REQUIRE(text.ptr + member.value == value.ptr && member.value_len == value.len);
    }
    REQUIRE(scanned->count == count);
}

/* Any bytes can be written as a string, and text stays as it is. */
static void check_writing(pg_str bytes)
{
    json_t *text = json_stringn(bytes.ptr, bytes.len);
    pg_buf written = {0};

    pg_json_add_string(&written, bytes);
    json_t *read = reference_parse(fuzz_keep(&written));
    REQUIRE(text ? json_equal(read, text) : fuzz_has(reference_text(read), "\uFFFD"));
    json_decref(text);
    json_decref(read);
}

static void check_version(const pg_json_simd *simd, pg_str text, const scan *portable,
                          const json_t *wanted)
{
    scan scanned = scan_with(simd, text);

    REQUIRE(scanned.is_valid == portable->is_valid);
    REQUIRE(scanned.error.cause == portable->error.cause);
    REQUIRE(scanned.error.offset == portable->error.offset && scanned.error.offset <= text.len);
    check_walk(text, scanned.is_valid);
    if (!scanned.is_valid)
        return;
    check_members(text, &scanned);
    if (depth_of(text) > MAX_READ_DEPTH)
        return;
    json_t *read = read_value(pg_json_root(text));
    REQUIRE(!wanted || json_equal(read, wanted));
    json_decref(read);
}

void fuzz_one(pg_str input)
{
    pg_str text = fuzz_take_part(&input);
    scan portable = scan_with(NULL, text);
    int depth = depth_of(text);
    json_t *wanted;
    pg_json_error error;
    reference_verdict verdict = reference_judge(text, &wanted);

    if (verdict != REFERENCE_UNSURE)
        REQUIRE(portable.is_valid == (verdict == REFERENCE_VALID && depth <= PG_JSON_MAX_DEPTH));
    check_version(NULL, text, &portable, wanted);
    for (const pg_json_simd *const *simd = pg_json_simd_available(); *simd; simd++)
        check_version(*simd, text, &portable, wanted);
    json_decref(wanted);
    check_writing(text);
    if (!portable.is_valid)
        return;
    REQUIRE(pg_json_scan(text, depth, NULL, &error));
    REQUIRE(!depth || !pg_json_scan(text, depth - 1, NULL, &error));
    check_edits(text, input);
}
