#include "json/scan.h"

#include "json/simd.h"
#include "json/text.h"

/* Left to itself, the compiler stops inlining these once they have two callers. */
#define HOT __attribute__((always_inline)) static inline

/* Each step returns the position after what it read, or NULL once it has filled in the error. */
typedef struct {
    const char *start, *end;
    pg_json_error *error;
    pg_json_strings *strings;
} scanner;

__attribute__((cold)) static const char *fail(const scanner *s, const char *at, const char *cause)
{
    s->error->cause = at == s->end ? "unexpected end of input" : cause;
    s->error->offset = (size_t)(at - s->start);
    return NULL;
}

/* NUL is valid nowhere, so it can stand for the end. */
static inline char peek(const scanner *s, const char *at)
{
    return (char)(at < s->end ? *at : '\0');
}

static inline const char *skip_space(const scanner *s, const char *at)
{
    while (pg_json_is_space(peek(s, at)))
        at++;
    return at;
}

static const char *scan_escape(const scanner *s, const char *at)
{
    char kind = peek(s, at + 1);

    if (kind != 'u')
        return kind && strchr("\"\\/bfnrt", kind) ? at + 2 : fail(s, at + 1, "invalid escape");
    for (int i = 2; i < 6; i++) {
        if (pg_json_hex_value(peek(s, at + i)) < 0)
            return fail(s, at + i, "invalid \\u escape");
    }
    return at + 6;
}

/* One character of a string that is neither plain nor the closing quote. */
static const char *scan_special(const scanner *s, const char *at)
{
    unsigned char c = (unsigned char)peek(s, at);

    if (c == '\\')
        return scan_escape(s, at);
    if (c < ' ')
        return fail(s, at, "control character in a string");
    int length = pg_utf8_length(at, s->end);
    return length > 0 ? at + length : fail(s, at, "invalid UTF-8");
}

static void note_string(const scanner *s, const char *content, const char *respelt,
                        const char *quote)
{
    pg_json_strings *strings = s->strings;

    if (strings && quote - content >= PG_JSON_LONG_STRING && strings->count < PG_JSON_MAX_STRINGS &&
        content - s->start >= PG_JSON_LOOKBEHIND)
        strings->list[strings->count++] =
            (pg_json_string){(uint32_t)(content - s->start), (uint32_t)(respelt - s->start),
                             (uint32_t)(quote - s->start)};
}

/* From `content` up to `at` it is plain. */
static const char *scan_string_rest(const scanner *s, const char *content, const char *at)
{
    const pg_json_simd *simd = pg_json_simd_in_use;

    /* The vector code looks behind it, which it cannot at the very start of the text. */
    while (at - s->start < PG_JSON_LOOKBEHIND && peek(s, at) != '"') {
        at = pg_json_is_plain(peek(s, at)) ? at + 1 : scan_special(s, at);
        if (!at)
            return NULL;
    }
    if (simd && s->end - at >= PG_JSON_BLOCK && *at != '"') {
        const char *respelt, *after = simd->check_string(at, s->end, &respelt);
        if (after) {
            note_string(s, content, respelt, after - 1);
            return after;
        }
    }
    while (at) {
        at = pg_json_skip_plain(at, s->end);
        if (peek(s, at) == '"')
            return at + 1;
        at = scan_special(s, at);
    }
    return NULL;
}

/* `at` is after the opening quote. Most strings are keys and other short words, which end here. */
HOT const char *scan_string(const scanner *s, const char *at)
{
    const char *content = at;

    for (int i = 0; i < PG_SHORT_STRING_SPANS && s->end - at >= PG_SPAN_SIZE;
         i++, at += PG_SPAN_SIZE) {
        uint64_t special = pg_span_find_special(at);
        if (special) {
            at += pg_span_first(special);
            if (*at == '"')
                return at + 1;
            break;
        }
    }
    return scan_string_rest(s, content, at);
}

HOT const char *scan_digits(const scanner *s, const char *at)
{
    if (!pg_json_is_digit(peek(s, at)))
        return fail(s, at, "invalid number");
    /* In a list of token ids, a branch on each digit would be mispredicted for most ids. */
    uint64_t others = s->end - at >= PG_WORD_SIZE ? pg_word_find_non_digit(pg_word_load(at)) : 0;
    if (others)
        return at + pg_word_first(others);
    while (pg_json_is_digit(peek(s, at)))
        at++;
    return at;
}

HOT const char *scan_number(const scanner *s, const char *at)
{
    at += *at == '-';
    if (peek(s, at) == '0' && pg_json_is_digit(peek(s, at + 1)))
        return fail(s, at, "leading zero in a number");
    at = scan_digits(s, at);
    if (at && peek(s, at) == '.')
        at = scan_digits(s, at + 1);
    if (at && (peek(s, at) == 'e' || peek(s, at) == 'E')) {
        char sign = peek(s, at + 1);
        at = scan_digits(s, at + 1 + (sign == '+' || sign == '-'));
    }
    return at;
}

HOT const char *scan_literal(const scanner *s, const char *at, pg_str literal)
{
    pg_str rest = pg_json_between(at, s->end);

    if (pg_str_starts(rest, literal))
        return at + literal.len;
    return fail(s, pg_str_starts(literal, rest) ? s->end : at, "expected a value");
}

HOT const char *scan_scalar(const scanner *s, const char *at)
{
    char first = peek(s, at);

    if (first == '"')
        return scan_string(s, at + 1);
    if (pg_json_is_digit(first) || first == '-')
        return scan_number(s, at);
    if (first == 'n')
        return scan_literal(s, at, PG_STR("null"));
    if (first == 't')
        return scan_literal(s, at, PG_STR("true"));
    return scan_literal(s, at, PG_STR("false"));
}

/* Reads up to the member's value, and notes all but that value's length. */
HOT const char *scan_key(const scanner *s, const char *at, pg_json_member *member)
{
    if (peek(s, at) != '"')
        return fail(s, at, "expected a key in double quotes");
    const char *key = at + 1;
    const char *after = scan_string(s, key);
    if (!after)
        return NULL;
    at = skip_space(s, after);
    if (peek(s, at) != ':')
        return fail(s, at, "expected ':' after a key");
    at = skip_space(s, at + 1);
    if (member) {
        member->key = (uint32_t)(key - s->start);
        member->key_len = (uint32_t)(after - 1 - key);
        member->value = (uint32_t)(at - s->start);
    }
    return at;
}

static inline void add_member(pg_json_index *index, pg_json_member member, ptrdiff_t value_end)
{
    member.value_len = (uint32_t)value_end - member.value;
    if (index->count < index->capacity)
        index->members[index->count] = member;
    index->count++;
}

/* Reads one value and the white space around it. Inlined into both callers, so that neither pays
 * for what the other does. */
HOT const char *scan_value(const scanner *s, int max_depth, pg_json_index *index,
                           pg_json_walker *walker)
{
    char outer_closers[PG_JSON_MAX_DEPTH];
    char closer = '\0';
    int depth = 0;
    pg_json_member member = {0};

    for (const char *at = s->start;; at++) {
        at = skip_space(s, at);
        if (closer == '}' && !(at = scan_key(s, at, walker || depth == 1 ? &member : NULL)))
            return NULL;
        if (walker && depth <= PG_JSON_WALK_DEPTH) {
            pg_str key = {s->start + member.key, member.key_len};
            walker->keys[depth] = closer == '}' ? key : PG_STR_NONE;
            walker->starts[depth] = at;
        }

        char first = peek(s, at);
        if (first == '{' || first == '[') {
            if (depth >= max_depth)
                return fail(s, at, "nested too deeply");
            char inner_closer = first == '{' ? '}' : ']';
            const char *inside = skip_space(s, at + 1);
            if (peek(s, inside) != inner_closer) {
                outer_closers[depth++] = closer;
                closer = inner_closer;
                continue;
            }
            at = inside + 1;
        } else if (!(at = scan_scalar(s, at))) {
            return NULL;
        }

        /* A value has ended, and perhaps the containers around it end too. */
        for (;; at++) {
            if (walker && depth && depth <= PG_JSON_WALK_DEPTH)
                walker->visit(walker, depth, pg_json_between(walker->starts[depth], at));
            else if (!walker && index && depth == 1 && closer == '}')
                add_member(index, member, at - s->start);
            at = skip_space(s, at);
            if (depth == 0)
                return at;
            if (peek(s, at) == ',')
                break;
            if (peek(s, at) != closer)
                return fail(s, at, closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
            closer = outer_closers[--depth];
        }
    }
}

bool pg_json_scan(pg_str text, int max_depth, pg_json_index *index, pg_json_error *error)
{
    return pg_json_scan_strings(text, max_depth, index, NULL, error);
}

bool pg_json_scan_strings(pg_str text, int max_depth, pg_json_index *index,
                          pg_json_strings *strings, pg_json_error *error)
{
    const char *start = text.ptr ? text.ptr : "";
    const scanner s = {start, start + text.len, error, strings};
    pg_json_index no_index = {0};

    if (!index)
        index = &no_index;
    index->count = 0;
    if (strings)
        strings->count = 0;
    if (text.len > PG_JSON_MAX_SIZE)
        return fail(&s, start, "larger than 4 GiB");
    const char *after = scan_value(&s, PG_MIN(max_depth, PG_JSON_MAX_DEPTH), index, NULL);
    if (after && after != s.end)
        return fail(&s, after, "unexpected text after the value");
    return after != NULL;
}

bool pg_json_walk(pg_str text, pg_json_walker *walker)
{
    pg_json_error error;
    const scanner s = {text.ptr, text.ptr + text.len, &error, NULL};

    return text.len && text.len <= PG_JSON_MAX_SIZE &&
           scan_value(&s, PG_JSON_MAX_DEPTH, NULL, walker) == s.end;
}
