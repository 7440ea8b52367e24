/* A growable byte buffer. All zeroes is a valid empty one.
 *
 * Running out of memory sets `failed`, which stays set until the buffer is cleared or freed. So a
 * caller can append many times and check once. */
#pragma once

#include "util/str.h"

typedef struct {
    char *ptr;
    size_t len;
    size_t cap;
    bool failed;
} pg_buf;

/* Sets the capacity to exactly `cap`, which is at least the length. */
bool pg_buf_resize(pg_buf *buf, size_t cap);
bool pg_buf_grow(pg_buf *buf, size_t extra);

/* Makes room for `extra` more bytes. */
static inline bool pg_buf_reserve(pg_buf *buf, size_t extra)
{
    return buf->cap - buf->len >= extra || pg_buf_grow(buf, extra);
}

/* `text` must not point into `buf`. */
static inline void pg_buf_add(pg_buf *buf, pg_str text)
{
    if (text.len && pg_buf_reserve(buf, text.len)) {
        memcpy(buf->ptr + buf->len, text.ptr, text.len);
        buf->len += text.len;
    }
}

static inline void pg_buf_add_char(pg_buf *buf, char c)
{
    if (pg_buf_reserve(buf, 1))
        buf->ptr[buf->len++] = c;
}

void pg_buf_add_uint(pg_buf *buf, uint64_t number);
void pg_buf_printf(pg_buf *buf, const char *format, ...) PG_PRINTF(2, 3);

/* Replaces `removed` bytes at `offset` by `text`, which must not point into `buf`.
 * On failure the contents are unchanged. */
bool pg_buf_splice(pg_buf *buf, size_t offset, size_t removed, pg_str text);

/* Valid until the buffer next changes. Never absent. */
static inline pg_str pg_buf_str(const pg_buf *buf)
{
    return (pg_str){buf->ptr ? buf->ptr : "", buf->len};
}

/* Empties the buffer for reuse. It keeps its memory, unless that has grown large. */
void pg_buf_clear(pg_buf *buf);

/* Most of a request's buffers are never used. */
static inline void pg_buf_free(pg_buf *buf)
{
    if (buf->ptr)
        free(buf->ptr);
    *buf = (pg_buf){0};
}
