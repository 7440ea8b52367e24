/* Finding the values within valid text. Nothing is checked again. */
#include "json/value.h"

#include "json/simd.h"
#include "json/text.h"

pg_json_type pg_json_type_of(pg_str value)
{
    if (!value.len)
        return PG_JSON_ABSENT;
    switch (value.ptr[0]) {
    case '{':
        return PG_JSON_OBJECT;
    case '[':
        return PG_JSON_ARRAY;
    case '"':
        return PG_JSON_STRING;
    case 'n':
        return PG_JSON_NULL;
    case 't':
    case 'f':
        return PG_JSON_BOOLEAN;
    default:
        return PG_JSON_NUMBER;
    }
}

pg_str pg_json_root(pg_str text)
{
    while (text.len && pg_json_is_space(text.ptr[0]))
        text = pg_str_after(text, 1);
    while (text.len && pg_json_is_space(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

static const char *skip_string_rest(const char *at, const char *end)
{
    if (pg_json_simd_in_use && end - at >= PG_JSON_BLOCK)
        return pg_json_simd_in_use->skip_string(at, end);
    while (*at != '"') {
        if (*at == '\\') {
            at += 2;
        } else if (end - at < PG_WORD_SIZE) {
            at++;
        } else {
            uint64_t found = pg_word_find_quote_or_backslash(pg_word_load(at));
            at += found ? pg_word_first(found) : PG_WORD_SIZE;
        }
    }
    return at + 1;
}

/* From after the opening quote to after the closing one. */
static inline const char *skip_string(const char *at, const char *end)
{
    for (int i = 0; i < PG_SHORT_STRING_SPANS && end - at >= PG_SPAN_SIZE;
         i++, at += PG_SPAN_SIZE) {
        uint64_t found = pg_span_find_quote_or_backslash(at);
        if (found) {
            at += pg_span_first(found);
            if (*at == '"')
                return at + 1;
            break;
        }
    }
    return skip_string_rest(at, end);
}

/* The end of a list that begins with a digit and has no string or list in it, or NULL. */
static const char *skip_numbers(const char *at, const char *end)
{
    if (*at != '[' || !pg_json_is_digit(at[1]))
        return NULL;
    const char *close = memchr(at, ']', (size_t)(end - at));
    size_t len = (size_t)(close - at) - 1;

    return memchr(at + 1, '"', len) || memchr(at + 1, '[', len) ? NULL : close + 1;
}

static const char *skip_container(const char *at, const char *end)
{
    static const signed char depth_change[256] = {['{'] = 1, ['['] = 1, ['}'] = -1, [']'] = -1};
    const char *after_numbers = skip_numbers(at, end);
    ptrdiff_t depth = 0;

    if (after_numbers)
        return after_numbers;
    do {
        unsigned char c = (unsigned char)*at++;
        if (c == '"')
            at = skip_string(at, end);
        else
            depth += depth_change[c];
    } while (depth);
    return at;
}

static inline const char *skip_value(const char *at, const char *end)
{
    if (*at == '"')
        return skip_string(at + 1, end);
    if (*at == '{' || *at == '[')
        return skip_container(at, end);
    while (at<end && * at> ' ' && *at != ',' && *at != '}' && *at != ']')
        at++;
    return at;
}

const char *pg_json_skip(const char *at, const char *end)
{
    return skip_value(at, end);
}

pg_json_iter pg_json_iterate(pg_str container)
{
    pg_json_type type = pg_json_type_of(container);

    if (type != PG_JSON_ARRAY && type != PG_JSON_OBJECT)
        return (pg_json_iter){0};
    return (pg_json_iter){container.ptr + 1, container.ptr + container.len - 1,
                          type == PG_JSON_OBJECT};
}

/* `iter->at` is after the opening bracket or a value, and `iter->end` is the closing bracket. */
__attribute__((always_inline)) static inline bool next_entry(pg_json_iter *iter, pg_str *key,
                                                             pg_str *value)
{
    const char *at = iter->at;

    while (at != iter->end && (*at == ',' || *at <= ' '))
        at++;
    if (at == iter->end)
        return false;
    *key = PG_STR_NONE;
    if (iter->in_object) {
        const char *after = skip_string(at + 1, iter->end);
        *key = pg_json_between(at + 1, after - 1);
        at = after;
        while (*at == ':' || *at <= ' ')
            at++;
    }
    iter->at = skip_value(at, iter->end);
    *value = pg_json_between(at, iter->at);
    return true;
}

bool pg_json_next(pg_json_iter *iter, pg_str *key, pg_str *value)
{
    pg_str unwanted;

    return next_entry(iter, key ? key : &unwanted, value);
}

size_t pg_json_count(pg_str container)
{
    pg_json_iter iter = pg_json_iterate(container);
    size_t count = 0;

    /* Token ids come by the thousand. An object among them would have a string. */
    if (iter.at && skip_numbers(container.ptr, container.ptr + container.len)) {
        for (size_t i = 0; i < container.len; i++)
            count += container.ptr[i] == ',';
        return count + 1;
    }
    for (pg_str value; pg_json_next(&iter, NULL, &value);)
        count++;
    return count;
}

pg_str pg_json_get(pg_str object, pg_str name)
{
    pg_json_iter iter = pg_json_iterate(object);
    pg_str found = PG_STR_NONE;

    for (pg_str key, value; iter.in_object && next_entry(&iter, &key, &value);) {
        if (pg_json_key_is(key, name))
            found = value;
    }
    return found;
}
