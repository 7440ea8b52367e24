/* The validating pass over JSON text (RFC 8259, UTF-8). Lone surrogate escapes are accepted,
 * because clients that cut strings at a UTF-16 boundary really send them. */
#pragma once

#include "util/str.h"

/* The deepest nesting that any caller may allow. */
#define PG_JSON_MAX_DEPTH 1024
#define PG_JSON_MAX_SIZE UINT32_MAX

typedef struct {
    const char *cause; /* static text, such as "invalid UTF-8" */
    size_t offset;
} pg_json_error;

/* A member of the top-level object, as offsets into the text. The key excludes its quotes. */
typedef struct {
    uint32_t key, key_len;
    uint32_t value, value_len;
} pg_json_member;

/* Receives the first `capacity` members. `count` is of all of them, and 0 for a non-object. */
typedef struct {
    pg_json_member *members;
    size_t capacity;
    size_t count;
} pg_json_index;

/* A long string, as offsets: of its content, of that content's first \u or \/ escape or else its
 * end, and of its closing quote. */
typedef struct {
    uint32_t start, respelt, end;
} pg_json_string;

#define PG_JSON_LONG_STRING 256
#define PG_JSON_MAX_STRINGS 128

/* Some of a text's long strings, in their order, so that a later reader need not pass over them. */
typedef struct {
    size_t count;
    pg_json_string list[PG_JSON_MAX_STRINGS];
} pg_json_strings;

/* Validates `text`, which is under 4 GiB, as one value with optional white space around it.
 * `index` may be NULL. Reads no byte outside `text` and allocates nothing. */
bool pg_json_scan(pg_str text, int max_depth, pg_json_index *index, pg_json_error *error);

/* The same, and fills `strings`, which may be NULL. */
bool pg_json_scan_strings(pg_str text, int max_depth, pg_json_index *index,
                          pg_json_strings *strings, pg_json_error *error);

/* Editors put a byte order mark in front of a text. pg_json_scan does not accept one. */
static inline pg_str pg_json_without_bom(pg_str text)
{
    return pg_str_starts(text, PG_STR("\xEF\xBB\xBF")) ? pg_str_after(text, 3) : text;
}

#define PG_JSON_WALK_DEPTH 4

/* The root's members have depth 1. `keys[d]` is the still escaped key at depth d on the way to the
 * visited value, and is absent for an array's element. */
typedef struct pg_json_walker {
    void (*visit)(struct pg_json_walker *, int depth, pg_str value);
    pg_str keys[PG_JSON_WALK_DEPTH + 1];
    const char *starts[PG_JSON_WALK_DEPTH + 1];
} pg_json_walker;

/* Validates `text` and, in the same pass, visits each value down to PG_JSON_WALK_DEPTH as it ends:
 * so a container comes after what it holds. Invalid text is visited up to its fault. */
bool pg_json_walk(pg_str text, pg_json_walker *walker);
