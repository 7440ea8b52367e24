/* What the fuzz targets share: checks, taking an input apart, and choices that follow from it. */
#pragma once

#include "util/buf.h"

/* Each target defines this. `input` ends where its allocation does. */
void fuzz_one(pg_str input);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim, pg_str got, pg_str wanted);

#define REQUIRE(claim) \
    ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim, PG_STR_NONE, PG_STR_NONE))

#define REQUIRE_SAME(got, wanted)     \
    (pg_str_eq(got, wanted) ? (void)0 \
                            : fuzz_fail(__FILE__, __LINE__, #got " is " #wanted, got, wanted))

/* Takes what comes before the next line that is only a tilde, as a fuzz_copy. */
pg_str fuzz_take_part(pg_str *input);

/* A copy with nothing readable on either side. It lasts until the input has been dealt with. */
pg_str fuzz_copy(pg_str text);

/* The same, and frees the buffer. */
pg_str fuzz_keep(pg_buf *buf);

/* These choices are random, but always the same for one input. */
size_t fuzz_below(size_t count);

typedef enum { FUZZ_WHOLE, FUZZ_BYTES, FUZZ_PIECES } fuzz_cut;

/* One that is not whole. */
fuzz_cut fuzz_choose_cut(void);

/* Takes the next read's worth off `rest`, which is not empty. It lasts until the next call. */
pg_str fuzz_take_piece(pg_str *rest, fuzz_cut cut);

static inline bool fuzz_has(pg_str text, const char *part)
{
    return text.len && memmem(text.ptr, text.len, part, strlen(part));
}

static inline bool fuzz_has_byte(pg_str text, char byte)
{
    return text.len && memchr(text.ptr, byte, text.len);
}
