/* Every vector version that this processor can run must agree with the portable code. Each text is
 * tried against an unreadable page on either side. */
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "json/scan.h"
#include "json/simd.h"
#include "json/value.h"

#define OPENING "[ \""
#define OPENING_LEN (sizeof OPENING - 1)
#define PLACES (2 * PG_JSON_BLOCK + 8)

// clang-format off
static const char *const good_pieces[] = {
    "a", "u", " ", "0", "\x7F", "]}", "\\n", "\\\"", "\\\\", "\\/", "\\b", "\\f", "\\r", "\\t",
    "\\\\u", "\\\\\\\"", "\\u00e9", "\\uABCD", "\\ud83d\\ude00", "\xC2\x80", "\xDF\xBF",
    "\xE0\xA0\x80", "\xED\x9F\xBF", "\xEF\xBF\xBF", "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF",
};

static const char *const bad_pieces[] = {
    "\x01", "\n", "\x1F", "\\x", "\\U0041", "\\\xC3\xA9", "\\u", "\\ug000", "\\u0g00", "\\u00g0",
    "\\u000g", "\\u123", "\\u\\u0041", "\\u0\\u0041", "\\u00\\u0041", "\\u000\\u0041",
    /* stray continuations */
    "\x80", "\xBF", "\xC3\xA9\x80", "\xE6\x97\xA5\x80", "\xF0\x9F\x98\x80\x80",
    /* cut short */
    "\xC3", "\xE6", "\xE6\x97", "\xF0", "\xF0\x9F", "\xF0\x9F\x98", "\xE6\x97\xC3\xA9",
    /* overlong */
    "\xC0\x80", "\xC1\xBF", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF",
    /* surrogates, and past U+10FFFF */
    "\xED\xA0\x80", "\xED\xBF\xBF", "\xF4\x90\x80\x80", "\xF5\x80\x80\x80", "\xFF",
};
// clang-format on

static char *page;
static size_t page_size;
static size_t direct_checks;
static pg_buf text;

static size_t random_below(size_t limit)
{
    static uint64_t state = 20240229;

    state = state * UINT64_C(6364136223846793005) + 1;
    return (size_t)(state >> 33) % limit;
}

static void map_guarded_page(void)
{
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3 * page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED);
    page = pages + page_size;
    CHECK(mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0);
}

/* Or the closing quote, of a valid string. */
static const char *first_respelling(const char *at)
{
    while (*at != '"' && !(at[0] == '\\' && (at[1] == 'u' || at[1] == '/')))
        at += 1 + (*at == '\\');
    return at;
}

/* A scan falls back to the portable code, which would hide a version that refuses too much. */
static void compare_directly(pg_str json)
{
    const char *content = json.ptr + OPENING_LEN, *end = json.ptr + json.len;
    pg_str from_quote = pg_str_after(json, OPENING_LEN - 1);
    pg_json_error error;

    pg_json_simd_in_use = NULL;
    bool valid = pg_json_scan(from_quote, 1, NULL, &error) ||
                 strcmp(error.cause, "unexpected text after the value") == 0;
    const char *after = valid ? pg_json_skip(from_quote.ptr, end) : NULL;

    for (const pg_json_simd *const *simd = pg_json_simd_available(); *simd; simd++) {
        const char *respelt = NULL;
        CHECK((*simd)->check_string(content, end, &respelt) == after);
        CHECK(!valid || respelt == first_respelling(content));
        CHECK(!valid || (*simd)->skip_string(content, end) == after);
    }
    direct_checks++;
}

static bool compare_at(char *start)
{
    pg_str json = {memcpy(start, text.ptr, text.len), text.len};
    pg_json_error expected, error;

    if (json.len >= OPENING_LEN + PG_JSON_BLOCK && pg_str_starts(json, PG_STR(OPENING)))
        compare_directly(json);
    pg_json_simd_in_use = NULL;
    bool valid = pg_json_scan(json, 8, NULL, &expected);

    for (const pg_json_simd *const *simd = pg_json_simd_available(); *simd; simd++) {
        pg_json_simd_in_use = *simd;
        CHECK(pg_json_scan(json, 8, NULL, &error) == valid);
        if (valid)
            CHECK(pg_json_skip(start, start + json.len) == start + pg_json_root(json).len);
        else
            CHECK(error.cause == expected.cause && error.offset == expected.offset);
    }
    return valid;
}

/* Returns whether `text` is valid. Its length decides its alignment at the end of the page. */
static bool compare(void)
{
    CHECK(text.len <= page_size);
    compare_at(page);
    return compare_at(page + page_size - text.len);
}

static void add_repeated(char c, size_t count)
{
    while (count--)
        pg_buf_add_char(&text, c);
}

static void start_text(const char *opening, size_t filler)
{
    pg_buf_clear(&text);
    pg_buf_add(&text, pg_str_of(opening));
    add_repeated('x', filler);
}

/* The piece falls in a middle block, in a last block, and in one that overlaps the one before. */
static void check_piece_everywhere(const char *piece, bool valid)
{
    static const size_t gaps[] = {0, 1, 2, 3, 30, PG_JSON_BLOCK + 1};

    for (size_t place = 0; place < PLACES; place++) {
        for (size_t i = 0; i < 2 * PG_COUNT(gaps); i++) {
            start_text(OPENING, place);
            pg_buf_add(&text, pg_str_of(piece));
            add_repeated('x', gaps[i / 2]);
            pg_buf_add(&text, PG_STR("\"]"));
            add_repeated('\n', i % 2 * PG_JSON_BLOCK);
            CHECK(compare() == valid);
        }
    }
}

static void pieces_at_every_place(void)
{
    for (size_t i = 0; i < PG_COUNT(good_pieces); i++)
        check_piece_everywhere(good_pieces[i], true);
    for (size_t i = 0; i < PG_COUNT(bad_pieces); i++)
        check_piece_everywhere(bad_pieces[i], false);
}

static void backslash_runs_at_every_place(void)
{
    for (size_t place = 0; place <= PG_JSON_BLOCK; place++) {
        for (size_t run = 0; run < PLACES; run++) {
            start_text(OPENING, place);
            add_repeated('\\', run);
            pg_buf_add(&text, PG_STR("\"]"));
            add_repeated(' ', random_below(2) * PG_JSON_BLOCK);
            CHECK(compare() == (run % 2 == 0));
        }
    }
}

static void check_bytes(const char *before, pg_str bytes, size_t continuations)
{
    start_text(OPENING, PG_JSON_BLOCK - random_below(8));
    pg_buf_add(&text, pg_str_of(before));
    pg_buf_add(&text, bytes);
    add_repeated('\x80', continuations);
    pg_buf_add(&text, PG_STR("xxxxxxxx\"]"));
    compare_at(page);
}

static void every_entry_of_the_tables(void)
{
    for (int first = 0; first < 256; first++) {
        pg_str byte = {(char[]){(char)first}, 1};

        check_bytes("", byte, 0);
        check_bytes("\\", byte, 0);
        check_bytes("\\u000", byte, 0);
        for (int second = 0; second < 256; second++) {
            for (size_t continuations = 0; continuations <= 2; continuations++)
                check_bytes("", (pg_str){(char[]){(char)first, (char)second}, 2}, continuations);
        }
    }
}

static void strings_at_the_start_of_the_text(void)
{
    static const char *const openings[] = {"\"", "[\"", "[\"\",\""};

    for (size_t i = 0; i < PG_COUNT(openings); i++) {
        for (size_t piece = 0; piece < PG_COUNT(good_pieces); piece++) {
            start_text(openings[i], 0);
            pg_buf_add(&text, pg_str_of(good_pieces[piece]));
            add_repeated('x', PLACES);
            pg_buf_add(&text, i ? PG_STR("\"]") : PG_STR("\""));
            CHECK(compare());
        }
    }
}

static void random_texts(void)
{
    for (int round = 0; round < 20000; round++) {
        start_text(OPENING, 0);
        for (size_t count = random_below(150); count > 0; count--) {
            const char *piece = good_pieces[random_below(PG_COUNT(good_pieces))];
            pg_buf_add(&text, pg_str_of(random_below(80) ? piece : "\",\n\""));
        }
        pg_buf_add(&text, PG_STR("\"]"));
        CHECK(compare());

        size_t spot = OPENING_LEN + random_below(text.len - OPENING_LEN);
        if (round % 4) {
            text.ptr[spot] = (char)random_below(256);
            compare();
        } else {
            text.len = spot;
            CHECK(!compare());
        }
    }
}

/* The usual spelling is the one that the encoder gives the unescaped bytes. */
static void check_usual_at(char *start, pg_str expected)
{
    const pg_json_simd *const *simd = pg_json_simd_available();
    char spare[PG_JSON_MAX_PIECE];

    do {
        pg_str content = {memcpy(start, text.ptr, text.len), text.len}, rest = expected;
        for (pg_json_simd_in_use = *simd; content.len;) {
            pg_str piece = pg_json_take_usual(&content, spare);
            CHECK(piece.len && pg_str_starts(rest, piece));
            rest = pg_str_after(rest, piece.len);
        }
        CHECK(!rest.len);
    } while (*simd++);
}

static void check_usual(void)
{
    pg_buf bytes = {0}, encoded = {0};

    pg_json_unescape(&bytes, pg_buf_str(&text));
    pg_json_add_string(&encoded, pg_buf_str(&bytes));
    check_usual_at(page, (pg_str){encoded.ptr + 1, encoded.len - 2});
    check_usual_at(page + page_size - text.len, (pg_str){encoded.ptr + 1, encoded.len - 2});
    pg_buf_free(&bytes);
    pg_buf_free(&encoded);
}

static void usual_spellings(void)
{
    static const char *const odd_pieces[] = {"/",       "\\u0000", "\\u001F", "\\u000a", "\\u0022",
                                             "\\u005C", "\\u007f", "\\u0075", "\\ud83d", "\\ude00"};

    for (size_t place = 0; place < PLACES; place++) {
        for (size_t run = 0; run < PLACES; run++) {
            start_text("", place);
            add_repeated('\\', run);
            pg_buf_add(&text, place % 2 ? PG_STR("u0041") : PG_STR("/"));
            add_repeated('x', random_below(2) * random_below(PLACES));
            check_usual();
        }
    }
    for (int round = 0; round < 20000; round++) {
        size_t plain = random_below(40);
        start_text("", 1);
        for (size_t count = random_below(50); count > 0; count--) {
            const char *piece = random_below(4) ? good_pieces[random_below(PG_COUNT(good_pieces))]
                                                : odd_pieces[random_below(PG_COUNT(odd_pieces))];
            add_repeated('x', random_below(2) * plain);
            pg_buf_add(&text, pg_str_of(piece));
        }
        check_usual();
    }
}

int main(void)
{
    const pg_json_simd *chosen = pg_json_simd_in_use;

    CHECK(chosen == pg_json_simd_available()[0]);
    map_guarded_page();
    pieces_at_every_place();
    backslash_runs_at_every_place();
    every_entry_of_the_tables();
    strings_at_the_start_of_the_text();
    random_texts();
    usual_spellings();
    pg_buf_free(&text);

    /* tests/neon.sh looks for these lines. */
    for (const pg_json_simd *const *simd = pg_json_simd_available(); *simd; simd++)
        printf("%s agrees with the portable code on %zu strings\n", (*simd)->name, direct_checks);
    return 0;
}
