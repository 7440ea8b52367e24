#include "http/server.h"

#include <stdio.h>

#include "http/cors.h"
#include "http/keys.h"
#include "http/limits.h"
#include "http/request_reader.h"
#include "http/response.h"
#include "http/tally.h"
#include "net/certificate.h"
#include "net/complaint.h"
#include "net/hello.h"
#include "net/listener.h"
#include "util/log.h"

/* Small, because what follows the head of a large body is read into place without a copy. */
#define READ_SIZE (16 * PG_KIB)
#define MAX_READS_PER_TURN 16
#define MAX_PIPELINED (64 * PG_KIB)
/* Closing with input unread makes the kernel reset, which can destroy the answer on its way. */
#define LINGER_MS 5000
/* In a drain, a connection this new is taken to have its first request on the way. */
#define NEWCOMER_MS 1000
/* For each wait on a guest, whose descriptor others need to get their answer. */
#define GUEST_MS 2000

typedef struct {
    pg_sock *sock;
    pg_resource resource;
    pg_sink sink;
    pg_request_reader *reader; /* while it is READING; an open stream needs none */
    pg_buf pipelined;
    pg_timer timer;
    pg_deferred advance;
    pg_address peer;
    uint64_t accepted_at;       /* 0 once it has had a request */
    const char *allowed_origin; /* from pg_cors_match */
    int tag;
    pg_framing framing;
    enum {
        IDLE,
        READING,
        ANSWERING, /* a producer holds the sink */
        ANSWERED,  /* waiting for the output to drain */
        LINGERING,
    } state;
    enum { SETTLED, AWAITS_HELLO, HANDSHAKING } tls; /* it is IDLE until this is settled */
    uint16_t hello_size;                             /* for pg_hello_peek */
    bool is_public, is_guest;
    bool keep_alive, old_client, head_only; /* as the last reader found */
    bool cut;                               /* the answer was aborted */
} client;

static _Thread_local pg_request_handler handle_request;
static _Thread_local pg_spooler spooler;
static _Thread_local bool is_draining;

static void begin_reading(client *self)
{
    self->reader = pg_realloc(NULL, sizeof *self->reader);
    pg_request_reader_begin(self->reader);
    self->reader->needs_key = self->is_public && pg_keys_required();
    self->reader->is_guest = self->is_guest;
    self->reader->spooler = self->is_public ? spooler : NULL;
    self->state = READING;
}

static void end_reading(client *self)
{
    pg_request_reader *reader = self->reader;

    if (!reader)
        return;
    self->keep_alive = reader->keep_alive;
    self->old_client = reader->old_client;
    self->head_only = reader->head_only;
    pg_request_free(&reader->request);
    free(reader);
    self->reader = NULL;
}

static void destroy(client *self)
{
    if (self->state == ANSWERING)
        self->sink.on_gone(self->sink.producer);
    pg_tally_closed();
    pg_sock_close(self->sock);
    pg_list_remove(&self->resource.link);
    pg_timer_stop(&self->timer);
    pg_defer_cancel(&self->advance);
    end_reading(self);
    pg_buf_free(&self->pipelined);
    free(self);
}

static void destroy_with_reset(client *self)
{
    pg_sock_reset(self->sock);
    self->sock = NULL;
    destroy(self);
}

/* For an idle one. A TLS client would take a bare close for an error. */
static void dismiss(client *self)
{
    if (self->sock->ssl)
        pg_sock_finish_writing(self->sock);
    destroy(self);
}

static void on_timeout(pg_timer *timer);
static void on_advance(pg_deferred *call);

static void set_timeout(client *self, uint64_t timeout_ms)
{
    if (timeout_ms)
        pg_timer_start(&self->timer, self->is_guest ? PG_MIN(timeout_ms, GUEST_MS) : timeout_ms,
                       on_timeout);
    else
        pg_timer_stop(&self->timer);
}

/* While it is answered, a client is timed only for not reading. */
static void watch_output(client *self)
{
    set_timeout(self, pg_sock_unsent(self->sock) ? pg_limits.send_timeout : 0);
}

static void conclude_answer(client *self)
{
    self->state = ANSWERED;
    if (!pg_sock_unsent(self->sock))
        pg_defer(&self->advance, on_advance);
}

static pg_str chunk_header(char out[static 18], size_t len)
{
    char *first = out + 16;

    first[0] = '\r';
    first[1] = '\n';
    for (; len; len >>= 4)
        *--first = "0123456789abcdef"[len & 15];
    return (pg_str){first, (size_t)(out + 18 - first)};
}

static void add_head(client *self, pg_buf *out, pg_response_head head)
{
    pg_buf fields = {0};

    if (self->allowed_origin) {
        pg_cors_add_fields(&fields, head.fields, self->allowed_origin);
        head.fields = pg_buf_str(&fields);
    }
    pg_buf_reserve(out, head.fields.len + 128);
    self->framing = pg_response_add_head(out, &head, self->old_client, self->head_only,
                                         self->keep_alive && !is_draining);
    self->cut = out->failed || fields.failed;
    if (self->allowed_origin)
        pg_buf_free(&fields);
}

static void write_answer(pg_sink *sink, const pg_response_head *head, pg_str data, bool last)
{
    client *self = PG_OWNER(sink, client, sink);
    pg_buf head_text = {0};
    pg_str parts[5];
    char size_line[18];
    int count = 0;

    if (head) {
        add_head(self, &head_text, *head);
        parts[count++] = pg_buf_str(&head_text);
    }
    if (data.len && !self->framing.bodiless) {
        if (self->framing.chunked)
            parts[count++] = chunk_header(size_line, data.len);
        parts[count++] = data;
        if (self->framing.chunked)
            parts[count++] = PG_STR("\r\n");
    }
    if (last && self->framing.chunked)
        parts[count++] = PG_STR("0\r\n\r\n");

    bool was_stalled = self->sock->wants_room;
    /* A stream's events go at once. */
    if (!self->cut)
        pg_sock_send(self->sock, parts, count, head && last);
    pg_buf_free(&head_text);
    sink->congested = pg_sock_unsent(self->sock) > pg_limits.max_unsent_size;
    if (!was_stalled && self->sock->wants_room)
        set_timeout(self, pg_limits.send_timeout);
    if (last)
        conclude_answer(self);
}

static void abort_answer(pg_sink *sink)
{
    client *self = PG_OWNER(sink, client, sink);

    self->cut = true;
    conclude_answer(self);
}

static void prefetch(const pg_sink *sink)
{
    const client *self = PG_OWNER(sink, client, sink);

    __builtin_prefetch(&self->framing);
    pg_prefetch(&self->sock->fd, sizeof *self->sock - offsetof(pg_sock, fd));
}

static void match_origin(client *self)
{
    if (self->is_public)
        self->allowed_origin = pg_cors_match(&self->reader->request.fields);
}

static void refuse(client *self, const pg_refusal *refusal)
{
    pg_buf body = {0}, fields = {0};
    char message[256];
    const char *opening = refusal->status < 500    ? "Invalid request: "
                          : refusal->status == 503 ? "Cannot take the request: "
                                                   : "";

    if (!self->reader)
        begin_reading(self);
    pg_tally_refusal(refusal->code);
    snprintf(message, sizeof message, "%s%s%s%s.", opening, refusal->message,
             refusal->detail ? ": " : "", refusal->detail ? refusal->detail : "");
    pg_response_add_error(&body, refusal->status, refusal->code, pg_str_of(message));
    pg_response_add_date(&fields);
    pg_headers_add(&fields, PG_STR("content-type"), PG_STR("application/json"));
    if (refusal->status == 503)
        pg_headers_add(&fields, PG_STR("retry-after"), PG_STR("1"));
    pg_str id = pg_request_id(&self->reader->request);
    if (id.len)
        pg_headers_add(&fields, PG_STR("x-request-id"), id);

    match_origin(self);
    pg_response_head head = {refusal->status, pg_buf_str(&fields), (int64_t)body.len};
    end_reading(self); /* which may own `refusal` */
    self->keep_alive = false;
    write_answer(&self->sink, &head, pg_buf_str(&body), true);
    pg_buf_free(&body);
    pg_buf_free(&fields);
}

static void dispatch(client *self)
{
    self->state = ANSWERING;
    self->accepted_at = 0;
    self->framing = (pg_framing){0};
    self->sink = (pg_sink){.write = write_answer, .abort = abort_answer, .prefetch = prefetch};
    self->reader->request.peer = self->peer;
    if (self->reader->request.spool) {
        self->reader->request.spool->on_drained = NULL;
        pg_sock_pause(self->sock, false);
    }
    match_origin(self);
    watch_output(self); /* a 100 Continue may be unsent */
    handle_request(&self->reader->request, &self->sink, self->tag);
    end_reading(self);
}

static bool is_blank_lines(pg_str data)
{
    for (size_t i = 0; i < data.len; i++) {
        if (data.ptr[i] != '\r' && data.ptr[i] != '\n')
            return false;
    }
    return true;
}

static void on_spool_drained(void *connection)
{
    client *self = connection;

    pg_sock_pause(self->sock, false);
    set_timeout(self, pg_limits.body_timeout);
}

/* The client is not timed while the disk is behind. */
static void await_body(client *self)
{
    pg_spool *spool = self->reader->request.spool;

    if (!spool || !spool->congested) {
        set_timeout(self, pg_limits.body_timeout);
        return;
    }
    spool->on_drained = on_spool_drained;
    spool->connection = self;
    pg_sock_pause(self->sock, true);
    set_timeout(self, 0);
}

/* Returns the bytes used. The rest belongs to the next request. */
static size_t parse(client *self, pg_str data)
{
    bool was_idle = self->state == IDLE;

    /* Some clients end a body with a line ending. That must not start the head's timer. */
    if (was_idle && is_blank_lines(data))
        return data.len;
    if (was_idle)
        begin_reading(self);
    pg_request_reader *reader = self->reader;
    size_t used = pg_request_reader_feed(reader, data);
    if (reader->stage == PG_READ_WHOLE) {
        dispatch(self);
    } else if (reader->stage == PG_READ_REFUSED) {
        refuse(self, &reader->refusal);
    } else if (reader->stage == PG_READING_BODY) {
        await_body(self);
        if (reader->wants_continue)
            pg_sock_send(self->sock, &PG_STR("HTTP/1.1 100 Continue\r\n\r\n"), 1, false);
        reader->wants_continue = false;
    } else if (was_idle) {
        set_timeout(self, pg_limits.head_timeout);
    }
    return used;
}

static void take_input(client *self, pg_str data)
{
    if (self->state == IDLE || self->state == READING)
        data = pg_str_after(data, parse(self, data));
    if (!data.len || !self->keep_alive || self->state == LINGERING)
        return;
    pg_buf_add(&self->pipelined, data);
    if (self->pipelined.failed)
        self->keep_alive = self->framing.keep_alive = false;
    if (self->pipelined.len >= MAX_PIPELINED)
        pg_sock_pause(self->sock, true);
}

/* Anyone can cause these, so only some reach the usual log. */
static void complain_of_handshake(const client *self, const char *cause)
{
    static _Thread_local pg_complaint complaint;
    pg_log_level level = pg_complaint_take_turn(&complaint) ? PG_LOG_INFO : PG_LOG_DEBUG;
    char host[INET6_ADDRSTRLEN] = "";

    uv_ip_name(&self->peer.any, host, sizeof host);
    pg_log(level, "no handshake with the client %s: %s", host, cause);
}

static bool has_begun_handshake(const client *self)
{
    return self->tls == HANDSHAKING || (self->tls == AWAITS_HELLO && self->hello_size);
}

static void fail_handshake(client *self, const char *cause)
{
    pg_tally_refusal("tls_handshake");
    complain_of_handshake(self, cause);
    destroy(self);
}

/* The first byte tells TLS from plain HTTP, whose client gets an answer that it can read. */
static void greet(client *self)
{
    static const pg_refusal plain = {400, "plain_http", "this port speaks TLS; use https://", NULL};
    pg_hello hello = pg_hello_peek(self->sock->fd, &self->hello_size);

    if (hello == PG_HELLO_PENDING)
        return;
    if (hello == PG_HELLO_PLAIN) {
        self->tls = SETTLED;
        complain_of_handshake(self, "it sent plain HTTP to a TLS port");
        refuse(self, &plain);
        return;
    }
    SSL *ssl = hello == PG_HELLO_READY ? pg_certificate_session() : NULL;
    if (!ssl) {
        destroy(self);
        return;
    }
    self->tls = HANDSHAKING;
    pg_sock_secure(self->sock, ssl);
}

static void on_readable(void *owner)
{
    client *self = owner;
    static _Thread_local char buffer[READ_SIZE]; /* on the stack, each page would be probed */

    if (self->tls == AWAITS_HELLO) {
        greet(self);
        return;
    }
    for (int reads = 0; reads < MAX_READS_PER_TURN; reads++) {
        size_t room = sizeof buffer;
        char *into = self->state == READING ? pg_request_reader_room(self->reader, &room) : NULL;
        into = into ? into : buffer;
        ssize_t count = pg_sock_read(self->sock, into, room);
        if (count == PG_SOCK_AGAIN)
            return;
        if (count <= 0) {
            destroy(self);
            return;
        }
        take_input(self, (pg_str){into, (size_t)count});
        if ((size_t)count < room || self->state != READING || self->sock->paused)
            return;
    }
}

static void await_request(client *self)
{
    self->state = IDLE;
    set_timeout(self, pg_limits.keepalive_timeout);
    if (!self->pipelined.len)
        return;
    pg_buf_splice(&self->pipelined, 0, parse(self, pg_buf_str(&self->pipelined)), PG_STR(""));
    if (self->pipelined.len < MAX_PIPELINED)
        pg_sock_pause(self->sock, false);
    if (!self->pipelined.len)
        pg_buf_free(&self->pipelined);
}

static void on_advance(pg_deferred *call)
{
    client *self = PG_OWNER(call, client, advance);

    if (self->state != ANSWERED || pg_sock_unsent(self->sock))
        return;
    if (self->cut && self->old_client) {
        destroy_with_reset(self); /* for it, a plain close is how a whole answer ends */
    } else if (self->framing.keep_alive && !self->cut && !is_draining) {
        await_request(self);
    } else {
        self->state = LINGERING;
        pg_sock_finish_writing(self->sock);
        pg_sock_pause(self->sock, false);
        set_timeout(self, LINGER_MS);
    }
}

static void on_writable(void *owner)
{
    client *self = owner;
    size_t unsent = pg_sock_unsent(self->sock);

    if (self->tls == HANDSHAKING) {
        self->tls = SETTLED;
        set_timeout(self, is_draining ? NEWCOMER_MS : pg_limits.keepalive_timeout);
    }
    if (self->state != ANSWERING && self->state != ANSWERED)
        return;
    watch_output(self);
    if (self->state == ANSWERED) {
        pg_defer(&self->advance, on_advance);
    } else if (self->sink.congested && unsent <= pg_limits.max_unsent_size / 2) {
        self->sink.congested = false;
        self->sink.on_drained(self->sink.producer);
    }
}

static void on_timeout(pg_timer *timer)
{
    static const pg_refusal slow_head = {
        408, "head_timeout", "the request head did not arrive in time (--head-timeout)", NULL};
    static const pg_refusal slow_body = {
        408, "body_timeout", "the request body stopped arriving (--body-timeout)", NULL};
    client *self = PG_OWNER(timer, client, timer);

    if (self->is_guest && self->tls == SETTLED && (self->state == IDLE || self->state == READING))
        refuse(self, &pg_no_room_for_guest);
    else if (self->state == READING)
        refuse(self, self->reader->stage == PG_READING_HEAD ? &slow_head : &slow_body);
    else if (pg_sock_unsent(self->sock))
        destroy_with_reset(self);
    else if (has_begun_handshake(self))
        fail_handshake(self, "it took too long (--head-timeout)");
    else
        dismiss(self);
}

static void on_hangup(void *owner, const char *cause)
{
    client *self = owner;

    if (has_begun_handshake(self))
        fail_handshake(self, cause);
    else
        destroy(self);
}

static void on_loop_close(pg_resource *resource)
{
    client *self = PG_OWNER(resource, client, resource);

    if (self->state == ANSWERING)
        destroy_with_reset(self);
    else
        destroy(self);
}

static void welcome(int fd, const pg_address *peer, pg_arrival arrival)
{
    static const pg_sock_events events = {on_readable, on_writable, on_hangup};
    client *self = PG_NEW(client);

    self->sock = pg_sock_adopt(fd, &events, self);
    if (!self->sock) {
        free(self);
        return;
    }
    pg_tally_accepted();
    self->peer = *peer;
    self->accepted_at = pg_loop_now();
    self->tag = arrival.tag;
    self->is_public = arrival.is_public;
    self->is_guest = arrival.is_guest;
    pg_loop_own(&self->resource, on_loop_close);
    await_request(self);
    if (self->is_public && pg_certificate_exists()) {
        self->tls = AWAITS_HELLO;
        set_timeout(self, pg_limits.head_timeout);
    }
}

void pg_server_start(int fd, pg_request_handler handler, int tag, bool is_public)
{
    handle_request = handler;
    pg_listener_start(fd, welcome, tag, is_public);
}

void pg_server_spool(pg_spooler given)
{
    spooler = given;
}

static client *client_at(pg_link *link)
{
    pg_resource *resource = PG_OWNER(link, pg_resource, link);

    return resource->close == on_loop_close ? PG_OWNER(resource, client, resource) : NULL;
}

static bool has_input(const client *self)
{
    char byte;

    return recv(self->sock->fd, &byte, 1, MSG_PEEK) > 0;
}

void pg_server_drain(int spared_tag)
{
    is_draining = true;
    pg_listener_close_all(spared_tag);
    PG_LIST_EACH (link, &pg_this_loop->resources) {
        client *self = client_at(link);
        if (!self || self->state != IDLE)
            continue;
        if (has_input(self) || self->tls == HANDSHAKING ||
            (self->accepted_at && pg_loop_now() < self->accepted_at + NEWCOMER_MS))
            set_timeout(self, NEWCOMER_MS);
        else
            dismiss(self);
    }
}

void pg_server_give_up(void)
{
    static const pg_refusal stopping = {503, "shutting_down",
                                        "the router stopped before it arrived whole", NULL};

    PG_LIST_EACH (link, &pg_this_loop->resources) {
        client *self = client_at(link);
        if (self && self->state == READING)
            refuse(self, &stopping);
        else if (self && self->state == IDLE)
            dismiss(self);
    }
}

bool pg_server_is_busy(void)
{
    PG_LIST_EACH (link, &pg_this_loop->resources) {
        const client *self = client_at(link);
        if (self && self->state != LINGERING)
            return true;
    }
    return false;
}
