#include "util/str.h"

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

pg_str pg_str_trim(pg_str text)
{
    while (text.len && is_blank(text.ptr[0]))
        text = pg_str_after(text, 1);
    while (text.len && is_blank(text.ptr[text.len - 1]))
        text.len--;
    return text;
}

pg_str pg_str_split(pg_str *rest, char separator)
{
    const char *found = rest->len ? memchr(rest->ptr, separator, rest->len) : NULL;
    pg_str before = {rest->ptr, found ? (size_t)(found - rest->ptr) : rest->len};

    *rest = pg_str_after(*rest, before.len + (found != NULL));
    return before;
}

char *pg_str_dup(pg_str text)
{
    char *copy = pg_alloc(text.len + 1);

    if (text.len)
        memcpy(copy, text.ptr, text.len);
    return copy;
}

size_t pg_str_count(pg_str text, char byte)
{
    size_t count = 0;

    for (size_t i = 0; i < text.len; i++)
        count += text.ptr[i] == byte;
    return count;
}
