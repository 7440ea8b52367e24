#include "http/call.h"

#include "http/limits.h"

#define READ_SIZE (64 * PG_KIB)

static pg_call *call_of(llhttp_t *llhttp)
{
    return PG_OWNER(llhttp, pg_call, parser.llhttp);
}

static void forget_request(pg_call *call)
{
    pg_buf_free(&call->request_head);
    pg_body_unref(call->request_body);
    call->request_body = NULL;
}

void pg_call_stop(pg_call *call)
{
    if (!call->events)
        return;
    call->events = NULL;
    pg_dial_cancel(call->dial);
    if (call->reusable && call->all_sent)
        pg_pool_give(call->pool, call->sock);
    else
        pg_sock_close(call->sock);
    pg_pool_release(call->pool);
    call->dial = NULL;
    call->sock = NULL;
    forget_request(call);
}

void pg_call_free(pg_call *call)
{
    pg_call_stop(call);
    pg_buf_free(&call->fields);
}

static void fail(pg_call *call, pg_call_failure failure, const char *cause)
{
    const pg_call_events *events = call->events;

    pg_call_stop(call);
    events->failed(call, failure, cause);
}

static void send_request(void *owner)
{
    pg_call *call = owner;

    if (call->all_sent)
        return;
    pg_str own = pg_buf_str(&call->request_head), body = pg_body_text(call->request_body);
    size_t head_len = own.len - call->tail_len, skipped = call->sent;
    pg_str parts[] = {
        {own.ptr, head_len}, {body.ptr, body.len - call->body_cut}, pg_str_after(own, head_len)};

    for (size_t i = 0; i < PG_COUNT(parts); i++) {
        size_t part_sent = PG_MIN(skipped, parts[i].len);
        parts[i] = pg_str_after(parts[i], part_sent);
        skipped -= part_sent;
    }
    call->sent += pg_sock_offer(call->sock, parts, call->tail_len ? 3 : 2);
    call->all_sent = call->sent == own.len + body.len - call->body_cut;
}

static bool is_interim(const llhttp_t *llhttp)
{
    return llhttp->status_code < 200;
}

static int on_head(llhttp_t *llhttp)
{
    pg_call *call = call_of(llhttp);

    if (llhttp->status_code < 100 || llhttp->status_code == 101 || llhttp->status_code > 599)
        return -1;
    if (is_interim(llhttp)) {
        call->fields.len = call->parser.name_at = 0;
        return 0;
    }
    /* Only the chunks are undone, and the client would not be told of another coding. */
    if (llhttp->flags & F_TRANSFER_ENCODING &&
        !pg_str_ieq(pg_headers_get(&call->fields, PG_STR("transfer-encoding")), PG_STR("chunked")))
        return -1;
    if (pg_parser_may_have(&call->parser, PG_STR("connection")))
        pg_headers_drop_nominated(&call->fields);
    call->parser.fields = NULL;
    call->status = llhttp->status_code;
    call->length = llhttp->flags & F_CONTENT_LENGTH && llhttp->content_length <= INT64_MAX
                       ? (int64_t)llhttp->content_length
                       : PG_LENGTH_UNKNOWN;
    return call->status == 204 || call->status == 304; /* 1 means that there is no body */
}

/* Joins the chunks of one read in place, over their framing. */
static int on_body(llhttp_t *llhttp, const char *at, size_t len)
{
    pg_str *decoded = &call_of(llhttp)->decoded;

    if (decoded->len)
        memmove((char *)decoded->ptr + decoded->len, at, len);
    else
        decoded->ptr = at;
    decoded->len += len;
    return 0;
}

static int on_whole(llhttp_t *llhttp)
{
    if (is_interim(llhttp))
        return 0;
    call_of(llhttp)->complete = true;
    call_of(llhttp)->reusable = llhttp_should_keep_alive(llhttp);
    return HPE_PAUSED;
}

/* Reports what one read brought. Returns false if the call is over, and perhaps freed. */
static bool report(pg_call *call)
{
    const pg_call_events *events = call->events;
    pg_str data = call->decoded;

    call->decoded = PG_STR("");
    if (call->status && !call->announced) {
        call->announced = true;
        if (call->all_sent)
            forget_request(call);
        events->head(call);
        if (!call->events)
            return false;
    }
    if (call->complete) {
        pg_call_stop(call);
        events->data(call, data, true);
        return false;
    }
    if (data.len)
        events->data(call, data, false);
    return call->events != NULL;
}

static void parse(pg_call *call, pg_str data)
{
    llhttp_t *llhttp = &call->parser.llhttp;
    llhttp_errno_t error = llhttp_execute(llhttp, data.ptr, data.len);

    call->may_be_stale = false;
    /* Bytes after the answer would be taken for the next one. */
    if (call->complete && llhttp_get_error_pos(llhttp) != data.ptr + data.len)
        call->reusable = false;
    if (!call->status)
        call->parser.head_size += data.len;
    if (!report(call))
        return;
    if (error != HPE_OK)
        fail(call, PG_CALL_GARBLED, "the answer is not valid HTTP");
    else if (call->parser.head_size > pg_limits.max_head_size)
        fail(call, PG_CALL_GARBLED, "the answer's head is too large (--max-head-size)");
}

static void dial(pg_call *call);

static void on_closed(pg_call *call, bool cleanly)
{
    if (call->may_be_stale) {
        /* The engine closed the idle connection as the request went out. */
        pg_sock_close(call->sock);
        call->sock = NULL;
        call->sent = 0;
        call->was_taken = call->all_sent;
        call->may_be_stale = call->all_sent = false;
        dial(call);
        return;
    }
    if (cleanly && call->status)
        llhttp_finish(&call->parser.llhttp);
    call->reusable = false;
    call->ended_by_close = call->complete;
    /* When an engine dies, its streams go on before their old sockets are cleared away. */
    pg_sock_abandon(call->sock);
    call->sock = NULL;
    if (call->complete)
        report(call);
    else if (cleanly)
        fail(call, PG_CALL_CUT, "the connection was closed before the answer ended");
    else
        fail(call, PG_CALL_RESET, "the connection was reset");
}

static void on_readable(void *owner)
{
    pg_call *call = owner;
    static _Thread_local char buffer[READ_SIZE]; /* on the stack, each page would be probed */

    pg_prefetch(call, sizeof *call);
    if (call->events->prefetch)
        call->events->prefetch(call);
    ssize_t count = pg_sock_read(call->sock, buffer, sizeof buffer);
    if (count > 0)
        parse(call, (pg_str){buffer, (size_t)count});
    else if (count != PG_SOCK_AGAIN)
        on_closed(call, count == 0);
}

static void use(pg_call *call, pg_sock *sock)
{
    static const pg_sock_events events = {.readable = on_readable, .writable = send_request};

    call->sock = sock;
    sock->events = &events;
    sock->owner = call;
    if (call->is_urgent)
        pg_sock_hurry(sock);
    else
        pg_sock_ask_turn(sock);
}

static void on_dialled(void *owner, pg_sock *sock, const char *failure)
{
    pg_call *call = owner;

    call->dial = NULL;
    if (sock && call->was_taken && call->is_single_use) {
        pg_pool_give(call->pool, sock);
        fail(call, PG_CALL_STALE, "a kept-alive connection was closed without an answer");
    } else if (sock) {
        use(call, sock);
    } else if (call->was_taken) { /* so that was no idle connection's end, but the engine's */
        fail(call, PG_CALL_RESET, "the connection was closed, and no new one could be made");
    } else {
        fail(call, PG_CALL_UNREACHABLE, failure);
    }
}

static void dial(pg_call *call)
{
    call->dial = pg_dial_start(pg_pool_host(call->pool), pg_pool_uses_tls(call->pool),
                               pg_limits.connect_timeout, on_dialled, call);
    if (call->is_urgent)
        pg_dial_hurry(call->dial);
}

static void add_head(pg_buf *out, const pg_origin *origin, const pg_request *request, pg_str target,
                     size_t length)
{
    pg_buf_reserve(out, target.len + request->fields.len + 128);
    pg_buf_add(out, pg_str_of(request->method));
    pg_buf_add_char(out, ' ');
    pg_buf_add(out, pg_str_of(origin->prefix));
    pg_buf_add(out, target);
    pg_buf_add(out, PG_STR(" HTTP/1.1\r\n"));
    pg_headers_add(out, PG_STR("Host"), pg_str_of(origin->authority));
    pg_headers_forward_request(out, pg_buf_str(&request->fields));
    if (length || strcmp(request->method, "GET") != 0) {
        pg_buf_add(out, PG_STR("Content-Length: "));
        pg_buf_add_uint(out, length);
        pg_buf_add(out, PG_STR("\r\n"));
    }
    pg_buf_add(out, PG_STR("\r\n"));
}

bool pg_call_start(pg_call *call, pg_origin *origin, const pg_request *request, pg_str target,
                   pg_str added, const pg_call_events *events)
{
    static const llhttp_settings_t settings = {
        PG_PARSER_FIELD_CALLBACKS,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_whole,
    };

    pg_str body = pg_body_text(request->body);
    const char *brace =
        added.len && request->body->indexed ? memrchr(body.ptr, '}', body.len) : NULL;
    if (brace) {
        added = pg_str_after(added, request->body->doc.index.count == 0);
        call->body_cut = (uint32_t)(body.ptr + body.len - brace);
        call->tail_len = (uint32_t)added.len + 1;
    }
    add_head(&call->request_head, origin, request, target,
             body.len - call->body_cut + call->tail_len);
    if (brace) {
        pg_buf_add(&call->request_head, added);
        pg_buf_add_char(&call->request_head, '}');
    }
    if (call->request_head.failed) {
        pg_buf_free(&call->request_head);
        return false;
    }
    call->events = events;
    call->decoded = PG_STR("");
    call->request_body = pg_body_ref(request->body);
    call->pool = pg_pool_acquire(origin);
    pg_parser_begin(&call->parser, HTTP_RESPONSE, &settings, &call->fields);

    pg_sock *pooled = pg_pool_take(call->pool);
    call->may_be_stale = pooled != NULL;
    if (pooled)
        use(call, pooled);
    else
        dial(call);
    return true;
}

void pg_call_pause(pg_call *call, bool paused)
{
    if (call->sock)
        pg_sock_pause(call->sock, paused);
}
