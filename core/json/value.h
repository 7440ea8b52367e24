/* Reading JSON that pg_json_scan has accepted. A "value" is the exact text of one value, with no
 * white space around it. Every function also takes an absent value, and then finds nothing. */
#pragma once

#include "util/buf.h"

typedef enum {
    PG_JSON_ABSENT,
    PG_JSON_NULL,
    PG_JSON_BOOLEAN,
    PG_JSON_NUMBER,
    PG_JSON_STRING,
    PG_JSON_ARRAY,
    PG_JSON_OBJECT,
} pg_json_type;

pg_json_type pg_json_type_of(pg_str value);

/* The value in a whole valid text: the text without the white space around it. */
pg_str pg_json_root(pg_str text);

typedef struct {
    const char *at, *end;
    bool in_object;
} pg_json_iter;

/* Walks an array or an object; anything else has no entries. */
pg_json_iter pg_json_iterate(pg_str container);

/* `key` is still escaped, excludes its quotes, and is absent in an array. It may be NULL. */
bool pg_json_next(pg_json_iter *iter, pg_str *key, pg_str *value);

/* The end of the value that starts at `at` and lies before `end`. */
const char *pg_json_skip(const char *at, const char *end);

/* The number of entries of an array or an object; otherwise 0. */
size_t pg_json_count(pg_str container);

/* For pg_json_key_is. */
bool pg_json_key_spells(pg_str key, pg_str name);

/* Whether the still escaped `key` spells `name`. An escape is longer than what it stands for, so
 * most keys are told by their length or their first byte. */
static inline bool pg_json_key_is(pg_str key, pg_str name)
{
    if (key.len <= name.len)
        return key.ptr && pg_str_eq(key, name) && !(name.len && memchr(name.ptr, '\\', name.len));
    return name.len && (key.ptr[0] == name.ptr[0] || key.ptr[0] == '\\') &&
           pg_json_key_spells(key, name);
}

/* The last member called `name`, which is the one that engines read; or absent. */
pg_str pg_json_get(pg_str object, pg_str name);

/* Appends the bytes that a string's content (without its quotes) stands for. A lone surrogate
 * becomes U+FFFD. */
void pg_json_unescape(pg_buf *out, pg_str content);

/* The part of a string's content that spells its first `count` characters. */
pg_str pg_json_first_characters(pg_str content, size_t count);

#define PG_JSON_MAX_PIECE 8

/* Takes a piece from the front of a string's content, which is not empty, and returns it as it is
 * usually spelt: escaped only where JSON demands that, and then as briefly as can be. The piece
 * lies in the content or in `spare`. This is far cheaper than unescaping, since most text is one
 * piece. */
pg_str pg_json_take_usual(pg_str *content, char spare[PG_JSON_MAX_PIECE]);

/* Appends `bytes` as a JSON string. Invalid UTF-8 becomes U+FFFD. */
void pg_json_add_string(pg_buf *out, pg_str bytes);

/* False unless `value` is a number. One too large for a double gives an infinity. */
bool pg_json_number(pg_str value, double *number);

/* Appends a finite number in the fewest digits that read back as the same number. */
void pg_json_add_number(pg_buf *out, double number);
