#include "http/request_reader.h"

#include "http/keys.h"
#include "http/limits.h"

#define MIN_DIRECT_READ (4 * PG_KIB)

static const pg_refusal head_too_large = {431, "head_too_large",
                                          "the request head is too large (--max-head-size)", NULL};
static const pg_refusal trailers_too_large = {
    431, "head_too_large", "the trailers or chunk extensions are too large (--max-head-size)",
    NULL};
static const pg_refusal body_too_large = {413, "body_too_large",
                                          "the request body is too large (--max-body-size)", NULL};
static const pg_refusal overloaded = {
    503, "overloaded", "too many request bodies are buffered (--max-buffered-size)", NULL};
static const pg_refusal no_memory = {503, "overloaded", "the router is out of memory", NULL};
const pg_refusal pg_no_room_for_guest = {503, "overloaded",
                                         "the router has too many open files (ulimit -n)", NULL};

static const char other_version[] = "only HTTP/1.0 and HTTP/1.1 are spoken here";

static pg_request_reader *reader_of(llhttp_t *llhttp)
{
    return PG_OWNER(llhttp, pg_request_reader, parser.llhttp);
}

static int refuse(pg_request_reader *reader, pg_refusal refusal)
{
    reader->stage = PG_READ_REFUSED;
    reader->refusal = refusal;
    return -1;
}

static int refuse_malformed(pg_request_reader *reader, const char *detail)
{
    return refuse(reader, (pg_refusal){400, "malformed_http", "malformed HTTP request", detail});
}

static int on_target(llhttp_t *llhttp, const char *at, size_t len)
{
    pg_buf *target = &reader_of(llhttp)->request.target;

    pg_buf_add(target, (pg_str){at, len});
    return target->failed ? refuse(reader_of(llhttp), no_memory) : 0;
}

/* "http://host/path", as clients that are set up for a proxy send it, means "/path". */
static void drop_authority(pg_buf *target)
{
    if (!target->len || target->ptr[0] == '/')
        return;
    const char *scheme_end = memmem(target->ptr, target->len, "://", 3);
    if (!scheme_end)
        return;
    size_t end = (size_t)(scheme_end + 3 - target->ptr);
    while (end < target->len && target->ptr[end] != '/' && target->ptr[end] != '?')
        end++;
    bool has_path = end < target->len && target->ptr[end] == '/';
    pg_buf_splice(target, 0, end, has_path ? PG_STR("") : PG_STR("/"));
}

static int check_fields(pg_request_reader *reader)
{
    int hosts = 0, codings = 0;
    const pg_parser *parser = &reader->parser;
    pg_header header;

    if (!(parser->seen_again & pg_parser_name_bit(PG_STR("host"))) &&
        !pg_parser_may_have(parser, PG_STR("transfer-encoding")) &&
        !pg_parser_may_have(parser, PG_STR("expect")))
        return 0;
    for (pg_str rest = pg_buf_str(&reader->request.fields); pg_headers_next(&rest, &header);) {
        if (pg_str_ieq(header.name, PG_STR("host"))) {
            if (hosts++)
                return refuse_malformed(reader, "more than one Host header");
        } else if (pg_str_ieq(header.name, PG_STR("transfer-encoding"))) {
            if (codings++ || reader->old_client || !pg_str_ieq(header.value, PG_STR("chunked")))
                return refuse_malformed(reader,
                                        "Transfer-Encoding can only be chunked, in HTTP/1.1");
        } else if (pg_str_ieq(header.name, PG_STR("expect"))) {
            if (!pg_str_ieq(header.value, PG_STR("100-continue")))
                return refuse(reader, (pg_refusal){417, "expectation_failed",
                                                   "Expect can only be 100-continue", NULL});
            reader->wants_continue = !reader->old_client;
        }
    }
    return 0;
}

/* The body is never read, so the connection can carry no further request. */
static int end_at_head(pg_request_reader *reader)
{
    reader->request.body = pg_body_new();
    reader->stage = PG_READ_WHOLE;
    reader->keep_alive = false;
    return -1;
}

static int check_spool(pg_request_reader *reader)
{
    const pg_refusal *refusal = &reader->request.spool->refusal;

    return refusal->status ? refuse(reader, *refusal) : 0;
}

static int on_head(llhttp_t *llhttp)
{
    pg_request_reader *reader = reader_of(llhttp);
    pg_request *request = &reader->request;
    uint64_t length = llhttp->flags & F_CONTENT_LENGTH ? llhttp->content_length : 0;

    /* An offer to upgrade, such as Java's to h2c, is declined by ignoring it. */
    llhttp->upgrade = 0;
    reader->parser.fields = NULL;
    reader->stage = PG_READING_BODY;
    reader->old_client = llhttp->http_minor == 0;
    reader->head_only = llhttp->method == HTTP_HEAD;
    request->method = llhttp_method_name(llhttp->method);
    drop_authority(&request->target);
    if (pg_parser_may_have(&reader->parser, PG_STR("x-request-id")))
        pg_request_identify(request);
    else
        pg_request_add_id(request);

    if (llhttp->http_major != 1)
        return refuse_malformed(reader, other_version);
    if (check_fields(reader))
        return -1;
    if (pg_parser_may_have(&reader->parser, PG_STR("connection")))
        pg_headers_drop_nominated(&request->fields);
    if (reader->needs_key) {
        request->identity = pg_keys_take(&request->fields);
        if (!request->identity && (length || llhttp->flags & F_CHUNKED))
            return end_at_head(reader);
    }
    if (reader->is_guest && (length || llhttp->flags & F_CHUNKED))
        return refuse(reader, pg_no_room_for_guest);
    if (reader->spooler && (request->spool = reader->spooler(request, length))) {
        request->body = pg_body_new();
        return check_spool(reader);
    }
    if (length > pg_limits.max_body_size)
        return refuse(reader, body_too_large);
    if (length && length + pg_buffered_total() > pg_limits.max_buffered_size)
        return refuse(reader, overloaded);
    request->body = pg_body_new();
    if (length)
        pg_body_expect(request->body, length);
    return 0;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t len)
{
    pg_request_reader *reader = reader_of(llhttp);
    pg_buf *text = &reader->request.body->doc.text;
    pg_spool *spool = reader->request.spool;

    reader->body_size += len;
    if (spool) {
        spool->take(spool, (pg_str){at, len});
        return check_spool(reader);
    }
    if (len > pg_limits.max_body_size - text->len)
        return refuse(reader, body_too_large);
    if (text->cap && at == text->ptr + text->len)
        text->len += len;
    else
        pg_buf_add(text, (pg_str){at, len});
    if (pg_body_admit(reader->request.body))
        return 0;
    return refuse(reader, text->failed ? no_memory : overloaded);
}

static int on_whole(llhttp_t *llhttp)
{
    pg_request_reader *reader = reader_of(llhttp);

    pg_body_arrived(reader->request.body);
    reader->stage = PG_READ_WHOLE;
    reader->keep_alive = llhttp_should_keep_alive(llhttp) && !reader->is_guest;
    return HPE_PAUSED;
}

void pg_request_reader_begin(pg_request_reader *reader)
{
    static const llhttp_settings_t settings = {
        PG_PARSER_FIELD_CALLBACKS,       .on_url = on_target,
        .on_headers_complete = on_head,  .on_body = on_body,
        .on_message_complete = on_whole,
    };

    *reader = (pg_request_reader){0};
    pg_parser_begin(&reader->parser, HTTP_REQUEST, &settings, &reader->request.fields);
}

static size_t execute(pg_request_reader *reader, pg_str data)
{
    llhttp_t *llhttp = &reader->parser.llhttp;
    llhttp_errno_t error = llhttp_execute(llhttp, data.ptr, data.len);

    if (error == HPE_OK)
        return data.len;
    if (reader->stage == PG_READ_WHOLE)
        return (size_t)(llhttp_get_error_pos(llhttp) - data.ptr);
    if (reader->stage == PG_READ_REFUSED)
        return data.len;
    if (error == HPE_CB_HEADER_FIELD_COMPLETE)
        refuse_malformed(reader, "invalid header name");
    else if (error == HPE_PAUSED_H2_UPGRADE)
        refuse_malformed(reader, other_version);
    else if (error == HPE_INVALID_METHOD && data.ptr[0] == 0x16)
        refuse_malformed(reader, "this port speaks plain HTTP, not TLS");
    else
        refuse_malformed(reader, llhttp_get_error_reason(llhttp));
    return data.len;
}

/* Framing without end would hold the connection, and never meet the body's limits. */
static size_t feed_body(pg_request_reader *reader, pg_str data)
{
    size_t before = reader->body_size, used = execute(reader, data);

    reader->framing_size = reader->body_size > before ? 0 : reader->framing_size + used;
    if (reader->stage != PG_READ_REFUSED && reader->framing_size > pg_limits.max_head_size)
        refuse(reader, trailers_too_large);
    return used;
}

size_t pg_request_reader_feed(pg_request_reader *reader, pg_str data)
{
    size_t used = 0;

    if (reader->stage == PG_READING_HEAD) {
        size_t allowed = pg_limits.max_head_size - reader->parser.head_size;
        used = execute(reader, (pg_str){data.ptr, PG_MIN(data.len, allowed)});
        reader->parser.head_size += used;
        if (reader->stage == PG_READING_HEAD && used == allowed)
            refuse(reader, head_too_large);
    }
    if (reader->stage == PG_READING_BODY && used < data.len)
        used += feed_body(reader, pg_str_after(data, used));
    return used;
}

char *pg_request_reader_room(pg_request_reader *reader, size_t *room)
{
    const llhttp_t *llhttp = &reader->parser.llhttp;

    if (reader->stage != PG_READING_BODY || llhttp->flags & F_CHUNKED ||
        llhttp->content_length < MIN_DIRECT_READ || reader->request.spool)
        return NULL;
    /* llhttp counts the length down as the body goes by. */
    size_t remaining = (size_t)llhttp->content_length;
    pg_buf *text = &reader->request.body->doc.text;
    if (text->cap - text->len < MIN_DIRECT_READ &&
        !pg_buf_resize(text, text->len + PG_MIN(remaining, text->cap) + PG_BODY_EDIT_ROOM))
        return NULL;
    *room = PG_MIN(remaining, text->cap - text->len);
    return text->ptr + text->len;
}
