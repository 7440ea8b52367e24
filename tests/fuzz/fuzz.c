#include "fuzz.h"

#include <stdio.h>
#include <sys/random.h>

#include "util/hash.h"

#define SEPARATOR "\n~\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static uint64_t random_state;
static pg_buf copies; /* of pointers */

/* In place of the C library's, so that the core's secrets are the same in every run. */
ssize_t getrandom(void *buffer, size_t length, unsigned flags PG_UNUSED)
{
    memset(buffer, 0x5A, length);
    return (ssize_t)length;
}

void fuzz_fail(const char *file, int line, const char *claim, pg_str got, pg_str wanted)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, claim);
    if (got.ptr || wanted.ptr)
        fprintf(stderr, "got:\n%.*s\nwanted:\n%.*s\n", PG_STR_ARG(got), PG_STR_ARG(wanted));
    abort();
}

pg_str fuzz_copy(pg_str text)
{
    char *memory = pg_realloc(NULL, PG_MAX(text.len, 1));

    if (text.len)
        memcpy(memory, text.ptr, text.len);
    pg_buf_add(&copies, (pg_str){(const char *)&memory, sizeof memory});
    return (pg_str){memory + !text.len, text.len};
}

pg_str fuzz_keep(pg_buf *buf)
{
    pg_str copy = fuzz_copy(pg_buf_str(buf));

    REQUIRE(!buf->failed);
    pg_buf_free(buf);
    return copy;
}

pg_str fuzz_take_part(pg_str *input)
{
    const char *end = memmem(input->ptr, input->len, SEPARATOR, strlen(SEPARATOR));
    pg_str part = {input->ptr, end ? (size_t)(end - input->ptr) : input->len};

    *input = pg_str_after(*input, part.len + (end ? strlen(SEPARATOR) : 0));
    return fuzz_copy(part);
}

size_t fuzz_below(size_t count)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(random_state >> 33) % count;
}

fuzz_cut fuzz_choose_cut(void)
{
    return fuzz_below(4) ? FUZZ_PIECES : FUZZ_BYTES;
}

pg_str fuzz_take_piece(pg_str *rest, fuzz_cut cut)
{
    static char room[1024];
    size_t most = cut == FUZZ_WHOLE   ? rest->len
                  : cut == FUZZ_BYTES ? 1
                                      : 1 + fuzz_below((size_t)2 << fuzz_below(10));
    pg_str piece = pg_str_cut(*rest, most);

    *rest = pg_str_after(*rest, piece.len);
    if (cut == FUZZ_WHOLE)
        return fuzz_copy(piece);
    return (pg_str){memcpy(room + sizeof room - piece.len, piece.ptr, piece.len), piece.len};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    pg_str input = {(const char *)data, size};

    random_state = pg_hash_xxh64(input, 0);
    fuzz_one(input);
    for (size_t at = 0; at < copies.len; at += sizeof(char *))
        free(*(char **)(copies.ptr + at));
    pg_buf_free(&copies);
    return 0;
}
