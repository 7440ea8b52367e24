#include "http/request.h"

#include "http/headers.h"
#include "util/random.h"

pg_str pg_request_id(const pg_request *request)
{
    return pg_headers_get(&request->fields, PG_STR("x-request-id"));
}

void pg_request_identify(pg_request *request)
{
    pg_str given = pg_request_id(request);
    char id[PG_UUID_LEN];

    if (given.len)
        return;
    if (given.ptr)
        pg_headers_set(&request->fields, PG_STR("x-request-id"), PG_STR_NONE);
    pg_random_uuid(id);
    pg_headers_add(&request->fields, PG_STR("x-request-id"), (pg_str){id, sizeof id});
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
