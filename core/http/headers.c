#include "http/headers.h"

/* Bounds the work that a long Connection header can ask for. */
#define MAX_NOMINATED 16

static inline bool next_field(pg_str *fields, pg_header *header)
{
    const char *end = fields->len ? memchr(fields->ptr, '\n', fields->len) : NULL;

    if (!end)
        return false;
    pg_str line = {fields->ptr, (size_t)(end + 1 - fields->ptr)};
    const char *colon = memchr(line.ptr, ':', line.len);
    header->line = line;
    header->name = (pg_str){line.ptr, (size_t)(colon - line.ptr)};
    header->value = (pg_str){colon + 2, line.len - header->name.len - 4};
    *fields = pg_str_after(*fields, line.len);
    return true;
}

bool pg_headers_next(pg_str *fields, pg_header *header)
{
    return next_field(fields, header);
}

pg_str pg_headers_get(const pg_buf *fields, pg_str name)
{
    for (pg_str rest = pg_buf_str(fields); rest.len > name.len;) {
        pg_str line = pg_str_split(&rest, '\n');
        if (line.len > name.len && line.ptr[name.len] == ':' &&
            pg_str_ieq((pg_str){line.ptr, name.len}, name))
            return (pg_str){line.ptr + name.len + 2, line.len - name.len - 3};
    }
    return PG_STR_NONE;
}

void pg_headers_add(pg_buf *fields, pg_str name, pg_str value)
{
    /* All or nothing: a part of a field would break the form that the readers rely on. */
    if (!pg_buf_reserve(fields, name.len + value.len + 4))
        return;
    pg_buf_add(fields, name);
    pg_buf_add(fields, PG_STR(": "));
    pg_buf_add(fields, value);
    pg_buf_add(fields, PG_STR("\r\n"));
}

void pg_headers_set(pg_buf *fields, pg_str name, pg_str value)
{
    pg_header header;
    size_t kept = 0;

    for (pg_str rest = pg_buf_str(fields); pg_headers_next(&rest, &header);) {
        if (pg_str_ieq(header.name, name))
            continue;
        memmove(fields->ptr + kept, header.line.ptr, header.line.len);
        kept += header.line.len;
    }
    fields->len = kept;
    if (value.ptr)
        pg_headers_add(fields, name, value);
}

bool pg_header_name_valid(pg_str name)
{
    for (size_t i = 0; i < name.len; i++) {
        int c = pg_ascii_lower(name.ptr[i]);
        if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9') &&
            !(c && strchr("!#$%&'*+-.^_`|~", c)))
            return false;
    }
    return name.len > 0;
}

bool pg_header_value_valid(pg_str value)
{
    for (size_t i = 0; i < value.len; i++) {
        unsigned char c = (unsigned char)value.ptr[i];
        if ((c < 0x20 && c != '\t') || c == 0x7f)
            return false;
    }
    return true;
}

#define IS(name, literal) pg_str_ieq(name, PG_STR(literal))

static bool ends_at_this_hop(pg_str name)
{
    return IS(name, "content-length") || IS(name, "connection") || IS(name, "keep-alive") ||
           IS(name, "transfer-encoding") || IS(name, "te") || IS(name, "trailer") ||
           IS(name, "upgrade") || IS(name, "proxy-connection") || IS(name, "proxy-authorization") ||
           IS(name, "proxy-authenticate");
}

/* Without Accept-Encoding the answer comes uncompressed, so that it can be read. */
static bool is_own_in_request(pg_str name)
{
    return IS(name, "host") || IS(name, "expect") || IS(name, "accept-encoding");
}

static bool is_own_in_response(pg_str name)
{
    return IS(name, "server") || IS(name, "x-request-id");
}

static bool may_be_nominated(pg_str name)
{
    return !ends_at_this_hop(name) && !IS(name, "close") && !IS(name, "host") &&
           !IS(name, "x-request-id");
}

void pg_headers_drop_nominated(pg_buf *fields)
{
    pg_buf names = {0}; /* a copy, since removing moves the fields */
    int count = 0;
    pg_header header;

    for (pg_str rest = pg_buf_str(fields); pg_headers_next(&rest, &header);) {
        while (IS(header.name, "connection") && header.value.len && count < MAX_NOMINATED) {
            pg_str name = pg_str_trim(pg_str_split(&header.value, ','));
            if (!may_be_nominated(name))
                continue;
            count++;
            pg_buf_add(&names, name);
            pg_buf_add_char(&names, ',');
        }
    }
    if (!count)
        return;
    for (pg_str rest = pg_buf_str(&names); rest.len;)
        pg_headers_set(fields, pg_str_split(&rest, ','), PG_STR_NONE);
    pg_buf_free(&names);
}

static inline void forward(pg_buf *out, pg_str fields, bool (*is_own)(pg_str))
{
    pg_str kept = {fields.ptr, 0};

    for (pg_header header; next_field(&fields, &header);) {
        if (ends_at_this_hop(header.name) || is_own(header.name)) {
            pg_buf_add(out, kept);
            kept = (pg_str){fields.ptr, 0};
        } else {
            kept.len += header.line.len;
        }
    }
    pg_buf_add(out, kept);
}

__attribute__((flatten)) void pg_headers_forward_request(pg_buf *out, pg_str fields)
{
    forward(out, fields, is_own_in_request);
}

__attribute__((flatten)) void pg_headers_forward_response(pg_buf *out, pg_str fields)
{
    forward(out, fields, is_own_in_response);
}
