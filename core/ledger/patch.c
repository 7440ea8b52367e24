#include "ledger/patch.h"

#include "json/text.h"

void pg_patch_replace(pg_patch *patch, pg_str value, pg_str json)
{
    int at = 0;

    if (!value.ptr)
        return;
    while (at < patch->count && patch->changes[at].old.ptr < value.ptr)
        at++;
    if (at == patch->count || patch->changes[at].old.ptr != value.ptr) {
        if (patch->count == PG_MAX_CHANGES)
            pg_fatal("too many changes to an event");
        for (int i = patch->count++; i > at; i--)
            patch->changes[i] = patch->changes[i - 1];
    }
    patch->changes[at].old = value;
    patch->changes[at].new = json;
}

void pg_patch_remove(pg_patch *patch, pg_str member)
{
    pg_patch_replace(patch, member, PG_STR_NONE);
}

const char *pg_patch_drop_comma(pg_buf *out, const char *after)
{
    size_t len = out->len;

    while (len && pg_json_is_space(out->ptr[len - 1]))
        len--;
    if (len && out->ptr[len - 1] == ',') {
        out->len = len - 1;
        return after;
    }
    const char *next = after;
    while (pg_json_is_space(*next)) /* the object's closing brace is still to come */
        next++;
    return *next == ',' ? next + 1 : after;
}

static void write_changed(const pg_patch *patch, pg_str text, pg_buf *out)
{
    const char *from = text.ptr;

    for (int i = 0; i < patch->count; i++) {
        pg_str old = patch->changes[i].old, new = patch->changes[i].new;
        pg_buf_add(out, pg_json_between(from, old.ptr));
        pg_buf_add(out, new);
        from = new.ptr ? old.ptr + old.len : pg_patch_drop_comma(out, old.ptr + old.len);
    }
    pg_buf_add(out, pg_json_between(from, text.ptr + text.len));
}

void pg_patch_write(const pg_patch *patch, pg_str event, pg_str data, pg_buf *out)
{
    if (!patch->count || (uintptr_t)data.ptr - (uintptr_t)event.ptr < event.len) {
        write_changed(patch, event, out);
        return;
    }
    /* The data was joined from several lines. In JSON a line break is only white space. */
    pg_buf_add(out, PG_STR("data: "));
    size_t start = out->len;
    write_changed(patch, data, out);
    for (size_t i = start; i < out->len; i++) {
        if (out->ptr[i] == '\n')
            out->ptr[i] = ' ';
    }
    pg_buf_add(out, PG_STR("\n\n"));
}
