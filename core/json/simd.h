/* The vector code for long strings, and the choice among its versions. */
#pragma once

#include "util/base.h"

#if defined(__x86_64__)
#define PG_JSON_X86
#elif defined(__aarch64__) && defined(__linux__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define PG_JSON_NEON
#endif

#define PG_JSON_BLOCK 64
#define PG_JSON_LOOKBEHIND 3

/* The first two functions start between two characters of a string, at least PG_JSON_BLOCK bytes
 * before `end`, and return the position after its closing quote. They read nothing from `end` on.
 */
typedef struct {
    const char *name;
    /* NULL if the string is invalid; the portable code then finds the cause. Also reads the
     * PG_JSON_LOOKBEHIND bytes before `at`, which must be valid text. Sets `*respelt` to the first
     * \u or \/ escape, or to the closing quote. */
    const char *(*check_string)(const char *at, const char *end, const char **respelt);
    const char *(*skip_string)(const char *at, const char *end);
    /* Unlike those: the first backslash before a u or a slash, or else a position within a block
     * of `end`, up to which there is none. It may start anywhere. */
    const char *(*find_respelling)(const char *at, const char *end);
} pg_json_simd;

extern const pg_json_simd pg_json_avx512, pg_json_avx2, pg_json_neon;

/* The versions that this processor can run, best first, and then NULL. */
const pg_json_simd *const *pg_json_simd_available(void);

/* The best of them, or NULL for the portable code alone. Set before main; only tests change it. */
extern const pg_json_simd *pg_json_simd_in_use;
