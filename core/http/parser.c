#include "http/parser.h"

/* Most heads fit, with the request id that may be added. */
#define USUAL_FIELDS_SIZE 256

static pg_buf *fields_of(llhttp_t *llhttp)
{
    return PG_OWNER(llhttp, pg_parser, llhttp)->fields;
}

static inline int add(pg_buf *fields, pg_str text)
{
    if (!fields)
        return 0;
    if (pg_buf_reserve(fields, fields->cap ? text.len : PG_MAX(text.len, USUAL_FIELDS_SIZE))) {
        pg_copy_short(fields->ptr + fields->len, text);
        fields->len += text.len;
    }
    return fields->failed ? -1 : 0;
}

int pg_parser_on_field_part(llhttp_t *llhttp, const char *at, size_t len)
{
    return add(fields_of(llhttp), (pg_str){at, len});
}

/* llhttp 8 lets spaces follow a few names, such as "Content-Length :". Passed on, such a field
 * would escape the hop-by-hop filter. */
int pg_parser_on_name_end(llhttp_t *llhttp)
{
    pg_parser *parser = PG_OWNER(llhttp, pg_parser, llhttp);
    pg_buf *fields = parser->fields;

    if (!fields)
        return 0;
    pg_str name = pg_str_after(pg_buf_str(fields), parser->name_at);
    if (!name.len || name.ptr[name.len - 1] <= ' ')
        return -1;
    parser->seen_again |= parser->seen & pg_parser_name_bit(name);
    parser->seen |= pg_parser_name_bit(name);
    return add(fields, PG_STR(": "));
}

int pg_parser_on_value_end(llhttp_t *llhttp)
{
    size_t *name_at = &PG_OWNER(llhttp, pg_parser, llhttp)->name_at;
    pg_buf *fields = fields_of(llhttp);

    if (!fields)
        return 0;
    /* Drops trailing blanks. For an empty value that takes the separator's own space too. */
    size_t len = fields->len;
    while (fields->ptr[len - 1] == ' ' || fields->ptr[len - 1] == '\t')
        len--;
    if (len < fields->len && !memchr(fields->ptr + *name_at, ':', len - 1 - *name_at))
        len++;
    fields->len = len;
    *name_at = len + 2;
    return add(fields, PG_STR("\r\n"));
}

void pg_parser_begin(pg_parser *parser, llhttp_type_t type, const llhttp_settings_t *settings,
                     pg_buf *fields)
{
    llhttp_init(&parser->llhttp, type, settings);
    parser->fields = fields;
    parser->head_size = parser->name_at = 0;
    parser->seen = parser->seen_again = 0;
}
