#include "http/request.h"

#include "http/headers.h"
#include "util/random.h"

#define ID_NAME "x-request-id"

pg_str pg_request_id(const pg_request *request)
{
    const pg_str lead = PG_STR("\n" ID_NAME ": ");
    pg_str fields = pg_buf_str(&request->fields);
    size_t at = request->id_at;

    /* It is the last field, so a search would go through them all. */
    if (at >= lead.len && at + PG_UUID_LEN + 2 == fields.len &&
        pg_str_starts(pg_str_after(fields, at - lead.len), lead) &&
        !memchr(fields.ptr + at, '\r', PG_UUID_LEN))
        return (pg_str){fields.ptr + at, PG_UUID_LEN};
    return pg_headers_get(&request->fields, PG_STR(ID_NAME));
}

void pg_request_add_id(pg_request *request)
{
    char id[PG_UUID_LEN];

    pg_random_uuid(id);
    request->id_at = request->fields.len + PG_STR(ID_NAME ": ").len;
    pg_headers_add(&request->fields, PG_STR(ID_NAME), (pg_str){id, sizeof id});
}

void pg_request_identify(pg_request *request)
{
    pg_str given = pg_request_id(request);

    if (given.len)
        return;
    if (given.ptr)
        pg_headers_set(&request->fields, PG_STR(ID_NAME), PG_STR_NONE);
    pg_request_add_id(request);
}

void pg_request_free(pg_request *request)
{
    pg_buf_free(&request->target);
    pg_buf_free(&request->fields);
    pg_body_unref(request->body);
    if (request->spool)
        request->spool->free(request->spool);
    free(request->identity);
    *request = (pg_request){0};
}
