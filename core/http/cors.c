#include "http/cors.h"

#include "http/headers.h"

static char **origins;
static size_t origin_count;

void pg_cors_allow(pg_str origin)
{
    origins = (char **)pg_realloc((void *)origins, (origin_count + 1) * sizeof *origins);
    origins[origin_count++] = pg_str_dup(origin);
}

const char *pg_cors_match(const pg_buf *request_fields)
{
    if (!origin_count)
        return NULL;
    pg_str origin = pg_headers_get(request_fields, PG_STR("origin"));
    for (size_t i = 0; origin.len && i < origin_count; i++) {
        if (origins[i][0] == '*' || pg_str_eq(origin, pg_str_of(origins[i])))
            return origins[i];
    }
    return "";
}

static bool is_verdict(pg_str name)
{
    return pg_str_ieq(name, PG_STR("access-control-allow-origin")) ||
           pg_str_ieq(name, PG_STR("access-control-allow-credentials")) ||
           pg_str_ieq(name, PG_STR("access-control-expose-headers"));
}

void pg_cors_add_fields(pg_buf *out, pg_str fields, const char *allowed)
{
    for (pg_header header; pg_headers_next(&fields, &header);) {
        if (!is_verdict(header.name))
            pg_buf_add(out, header.line);
    }
    pg_headers_add(out, PG_STR("vary"), PG_STR("Origin"));
    if (!*allowed)
        return;
    pg_headers_add(out, PG_STR("access-control-allow-origin"), pg_str_of(allowed));
    pg_headers_add(out, PG_STR("access-control-expose-headers"), PG_STR("*"));
}
