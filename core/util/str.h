/* A borrowed run of bytes, not NUL-terminated. A NULL `ptr` means "absent", unlike "empty". */
#pragma once

#include <string.h>

#include "util/base.h"

typedef struct {
    const char *ptr;
    size_t len;
} pg_str;

#define PG_STR(literal) ((pg_str){"" literal, sizeof(literal) - 1})
#define PG_STR_NONE ((pg_str){NULL, 0})
/* The arguments for a "%.*s" conversion. */
#define PG_STR_ARG(text) (int)(text).len, (text).ptr ? (text).ptr : ""

static inline pg_str pg_str_of(const char *text)
{
    return (pg_str){text, strlen(text)};
}

static inline bool pg_str_eq(pg_str a, pg_str b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool pg_str_starts(pg_str text, pg_str prefix)
{
    return text.len >= prefix.len && pg_str_eq((pg_str){text.ptr, prefix.len}, prefix);
}

/* What follows the first `count` bytes; `count` is at most the length. */
static inline pg_str pg_str_after(pg_str text, size_t count)
{
    return count ? (pg_str){text.ptr + count, text.len - count} : text;
}

/* At most the first `max` bytes. */
static inline pg_str pg_str_cut(pg_str text, size_t max)
{
    return (pg_str){text.ptr, PG_MIN(text.len, max)};
}

/* As memcpy, for some tens of bytes. Told that they are few, GCC would use a string instruction,
 * which is slow to start. */
static inline void pg_copy_short(char *to, pg_str text)
{
    if (text.len >= 16) {
        for (size_t at = 0; at < text.len - 16; at += 16)
            memcpy(to + at, text.ptr + at, 16);
        memcpy(to + text.len - 16, text.ptr + text.len - 16, 16);
    } else if (text.len >= 8) {
        memcpy(to, text.ptr, 8);
        memcpy(to + text.len - 8, text.ptr + text.len - 8, 8);
    } else if (text.len >= 4) {
        memcpy(to, text.ptr, 4);
        memcpy(to + text.len - 4, text.ptr + text.len - 4, 4);
    } else if (text.len) {
        to[0] = text.ptr[0];
        to[text.len / 2] = text.ptr[text.len / 2];
        to[text.len - 1] = text.ptr[text.len - 1];
    }
}

static inline int pg_ascii_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c | 0x20 : (unsigned char)c;
}

/* The eight bytes at `at`, with their ASCII letters in lower case. */
static inline uint64_t pg_ascii_lower_word(const char *at)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t word;

    memcpy(&word, at, sizeof word);
    uint64_t ascii = word & 0x7F * ones;
    uint64_t is_upper = (ascii + (0x80 - 'A') * ones) & ~(ascii + (0x7F - 'Z') * ones) & ~word;
    return word | (is_upper & 0x80 * ones) >> 2;
}

/* Equal, ignoring ASCII case. */
static inline bool pg_str_ieq(pg_str a, pg_str b)
{
    if (a.len != b.len)
        return false;
    if (b.len >= 8) {
        for (size_t i = 0; i < b.len - 8; i += 8) {
            if (pg_ascii_lower_word(a.ptr + i) != pg_ascii_lower_word(b.ptr + i))
                return false;
        }
        return pg_ascii_lower_word(a.ptr + b.len - 8) == pg_ascii_lower_word(b.ptr + b.len - 8);
    }
    for (size_t i = 0; i < a.len; i++) {
        if (pg_ascii_lower(a.ptr[i]) != pg_ascii_lower(b.ptr[i]))
            return false;
    }
    return true;
}

/* Without leading and trailing spaces and tabs. */
pg_str pg_str_trim(pg_str text);

/* Returns what comes before the first `separator` (all, if there is none), and leaves what comes
 * after it in `rest`. */
pg_str pg_str_split(pg_str *rest, char separator);

size_t pg_str_count(pg_str text, char byte);

/* A NUL-terminated copy that the caller frees. */
char *pg_str_dup(pg_str text);
