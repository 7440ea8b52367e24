#include "util/buf.h"

#include <stdarg.h>
#include <stdio.h>

#define MIN_CAPACITY 64
#define MAX_KEPT_CAPACITY (512 * PG_KIB)

bool pg_buf_resize(pg_buf *buf, size_t cap)
{
    char *moved = buf->ptr ? realloc(buf->ptr, PG_MAX(cap, 1)) : malloc(PG_MAX(cap, 1));

    if (!moved) {
        buf->failed = true;
        return false;
    }
    buf->ptr = moved;
    buf->cap = cap;
    return true;
}

bool pg_buf_grow(pg_buf *buf, size_t extra)
{
    if (extra > SIZE_MAX / 4 - buf->len) {
        buf->failed = true;
        return false;
    }
    size_t needed = PG_MAX(buf->len + extra, MIN_CAPACITY);
    return pg_buf_resize(buf, PG_MAX(needed, buf->cap + buf->cap / 2));
}

void pg_buf_add_uint(pg_buf *buf, uint64_t number)
{
    char digits[20];
    size_t first = sizeof digits;

    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    pg_buf_add(buf, (pg_str){digits + first, sizeof digits - first});
}

void pg_buf_printf(pg_buf *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (len < 0 || !pg_buf_reserve(buf, (size_t)len + 1))
        return;
    va_start(args, format);
    vsnprintf(buf->ptr + buf->len, (size_t)len + 1, format, args);
    va_end(args);
    buf->len += (size_t)len;
}

bool pg_buf_splice(pg_buf *buf, size_t offset, size_t removed, pg_str text)
{
    if (text.len > removed && !pg_buf_reserve(buf, text.len - removed))
        return false;
    size_t tail = buf->len - offset - removed;
    if (tail && text.len != removed)
        memmove(buf->ptr + offset + text.len, buf->ptr + offset + removed, tail);
    if (text.len)
        memcpy(buf->ptr + offset, text.ptr, text.len);
    buf->len = offset + text.len + tail;
    return true;
}

void pg_buf_clear(pg_buf *buf)
{
    if (buf->cap > MAX_KEPT_CAPACITY)
        pg_buf_free(buf);
    buf->len = 0;
    buf->failed = false;
}
