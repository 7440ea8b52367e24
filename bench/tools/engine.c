/* bench-engine PORT ADDRESSES [PROTOCOL ROLE]: looks like vLLM on the wire and does next to no
 * work, so that a benchmark measures the router in front of it. It serves the model "m" on that
 * many loopback addresses, from 127.0.0.1 up. With a role, it is that half of a split fleet.
 *
 * /v1/completions only continues a chat from its token ids. /arrivals lists when those came. */
#include <llhttp.h>
#include <signal.h>

#include "callback.h"
#include "net/loop.h"
#include "split.h"
#include "util/clock.h"
#include "vllm.h"
#include "wire.h"

#define TOKEN_INTERVAL_MS 10
#define BACKLOG 4096
#define MAX_ADDRESSES 10000
#define COMPLETIONS PG_STR("/v1/completions")
#define JSON "application/json"
#define TEXT "text/plain; charset=utf-8"
#define SERVER_HEADERS "\r\ndate: Thu, 01 Jan 2026 00:00:00 GMT\r\nserver: uvicorn\r\n"

typedef struct {
    uv_tcp_t socket;
    llhttp_t parser;
    pg_buf path;
    pg_chat_body body;
    pg_buf whole_body; /* of a completion, or of any request to a half */
    pg_buf header_name, request_id;
    pg_callback *callback;
    pg_vllm_answer answer;
    bool streaming;
    unsigned tokens_sent;
    pg_timer next_token;
    pg_link held;
    unsigned *running; /* the streams on its address */
} connection;

static llhttp_settings_t settings;
static bool is_half;
static pg_link held_streams;
static uv_tcp_t listeners[MAX_ADDRESSES];
static unsigned running_streams[MAX_ADDRESSES];
/* A body or an event is built in `payload`, then framed in `output`. */
static pg_buf payload, output;
static pg_buf arrivals;

static void flush(connection *conn)
{
    if (payload.failed || output.failed)
        pg_wire_fail("out of memory");
    pg_wire_send(&conn->socket, pg_buf_str(&output));
    output.len = 0;
}

static void respond(connection *conn, const char *status, const char *type)
{
    pg_buf_add(&output, PG_STR("HTTP/1.1 "));
    pg_buf_add(&output, pg_str_of(status));
    pg_buf_add(&output, PG_STR(SERVER_HEADERS "content-length: "));
    pg_buf_add_uint(&output, payload.len);
    pg_buf_add(&output, PG_STR("\r\ncontent-type: "));
    pg_buf_add(&output, pg_str_of(type));
    pg_buf_add(&output, PG_STR("\r\n\r\n"));
    pg_buf_add(&output, pg_buf_str(&payload));
    payload.len = 0;
    flush(conn);
}

static void frame_chunk(void)
{
    pg_buf_printf(&output, "%zx\r\n", payload.len);
    pg_buf_add(&output, pg_buf_str(&payload));
    pg_buf_add(&output, PG_STR("\r\n"));
    payload.len = 0;
}

static void frame_ending(const pg_vllm_answer *answer)
{
    pg_vllm_add_finish_event(&payload, answer);
    frame_chunk();
    if (answer->options.include_usage) {
        pg_vllm_add_usage_event(&payload, answer);
        frame_chunk();
    }
    pg_buf_add(&payload, PG_STR("data: [DONE]\n\n"));
    frame_chunk();
    pg_buf_add(&output, PG_STR("0\r\n\r\n"));
}

static void stop_stream(connection *conn)
{
    *conn->running -= conn->streaming;
    conn->streaming = false;
    pg_timer_stop(&conn->next_token);
    pg_list_remove(&conn->held);
}

static void send_token(pg_timer *timer)
{
    connection *conn = PG_OWNER(timer, connection, next_token);
    const pg_chat_options *options = &conn->answer.options;

    pg_vllm_add_token_event(&payload, &conn->answer, conn->tokens_sent++);
    frame_chunk();
    if (conn->tokens_sent == options->max_tokens) {
        frame_ending(&conn->answer);
        stop_stream(conn);
    } else if (options->hold && conn->tokens_sent == PG_CHAT_HELD_AFTER) {
        pg_list_append(&held_streams, &conn->held);
    } else {
        pg_timer_start(timer, TOKEN_INTERVAL_MS, send_token);
    }
    flush(conn);
}

static void start_stream(connection *conn)
{
    pg_buf_add(&output, PG_STR("HTTP/1.1 200 OK" SERVER_HEADERS
                               "content-type: text/event-stream; charset=utf-8\r\n"
                               "transfer-encoding: chunked\r\n\r\n"));
    if (!conn->answer.is_plain) {
        pg_vllm_add_role_event(&payload, &conn->answer);
        frame_chunk();
    }
    flush(conn);
    ++*conn->running;
    conn->streaming = true;
    conn->tokens_sent = 0;
    pg_timer_start(&conn->next_token, TOKEN_INTERVAL_MS, send_token);
}

static void answer_chat(connection *conn)
{
    if (conn->answer.options.stream) {
        start_stream(conn);
    } else {
        pg_vllm_add_completion(&payload, &conn->answer);
        respond(conn, "200 OK", JSON);
    }
}

static void on_called_back(pg_callback **slot)
{
    answer_chat(PG_OWNER(slot, connection, callback));
}

static void serve_chat(connection *conn)
{
    pg_split_call call = {0};

    conn->body.whole = pg_buf_str(&conn->whole_body);
    conn->answer = pg_vllm_begin(&conn->body);
    if (is_half)
        call = pg_split_take(&conn->answer, conn->body.whole, pg_buf_str(&conn->request_id));
    if (call.port)
        pg_callback_post(&conn->callback, call.port, call.body, on_called_back);
    else
        answer_chat(conn);
}

static void serve_completion(connection *conn)
{
    pg_buf_printf(&arrivals, "%.6f\n", pg_clock_wall());
    conn->answer = pg_vllm_begin(&conn->body);
    if (pg_vllm_continue(&conn->answer, pg_buf_str(&conn->whole_body))) {
        start_stream(conn);
    } else {
        pg_buf_add(&payload, PG_STR("{\"detail\":\"not a stream from the ids of a chat\"}"));
        respond(conn, "400 Bad Request", JSON);
    }
    pg_buf_free(&conn->whole_body);
}

static void release_streams(void)
{
    for (pg_link *link; (link = pg_list_shift(&held_streams));)
        pg_timer_start(&PG_OWNER(link, connection, held)->next_token, 0, send_token);
}

static void serve(connection *conn, pg_str path)
{
    if (pg_str_eq(path, PG_STR("/v1/chat/completions"))) {
        serve_chat(conn);
    } else if (pg_str_eq(path, COMPLETIONS)) {
        serve_completion(conn);
    } else if (pg_str_eq(path, PG_STR("/arrivals"))) {
        pg_buf_add(&payload, pg_buf_str(&arrivals));
        respond(conn, "200 OK", TEXT);
    } else if (pg_str_eq(path, PG_STR("/v1/models"))) {
        pg_vllm_add_models(&payload);
        respond(conn, "200 OK", JSON);
    } else if (pg_str_eq(path, PG_STR("/metrics"))) {
        pg_vllm_add_metrics(&payload, *conn->running);
        if (is_half)
            pg_split_add_metrics(&payload);
        respond(conn, "200 OK", TEXT);
    } else if (pg_str_eq(path, PG_STR("/health"))) {
        respond(conn, "200 OK", TEXT);
    } else if (pg_str_eq(path, PG_STR("/release"))) {
        release_streams();
        respond(conn, "200 OK", TEXT);
    } else {
        pg_buf_add(&payload, PG_STR("{\"detail\":\"Not Found\"}"));
        respond(conn, "404 Not Found", JSON);
    }
}

static int on_url(llhttp_t *parser, const char *at, size_t len)
{
    pg_buf_add(&PG_OWNER(parser, connection, parser)->path, (pg_str){at, len});
    return 0;
}

static int on_header_name(llhttp_t *parser, const char *at, size_t len)
{
    pg_buf_add(&PG_OWNER(parser, connection, parser)->header_name, (pg_str){at, len});
    return 0;
}

static int on_header_value(llhttp_t *parser, const char *at, size_t len)
{
    connection *conn = PG_OWNER(parser, connection, parser);

    if (pg_str_ieq(pg_buf_str(&conn->header_name), PG_STR("x-request-id")))
        pg_buf_add(&conn->request_id, (pg_str){at, len});
    return 0;
}

static int on_header_end(llhttp_t *parser)
{
    PG_OWNER(parser, connection, parser)->header_name.len = 0;
    return 0;
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
    connection *conn = PG_OWNER(parser, connection, parser);

    pg_chat_feed(&conn->body, (pg_str){at, len});
    if (is_half || pg_str_eq(pg_buf_str(&conn->path), COMPLETIONS))
        pg_buf_add(&conn->whole_body, (pg_str){at, len});
    return 0;
}

static int on_request(llhttp_t *parser)
{
    connection *conn = PG_OWNER(parser, connection, parser);

    if (conn->streaming)
        pg_wire_fail("a request came on a connection that is still streaming");
    serve(conn, pg_buf_str(&conn->path));
    conn->path.len = conn->whole_body.len = conn->request_id.len = 0;
    conn->body = (pg_chat_body){0};
    return 0;
}

static void on_closed(uv_handle_t *handle)
{
    connection *conn = PG_OWNER(handle, connection, socket);

    pg_buf_free(&conn->path);
    pg_buf_free(&conn->whole_body);
    pg_buf_free(&conn->header_name);
    pg_buf_free(&conn->request_id);
    free(conn);
}

static void on_read(uv_stream_t *stream, ssize_t len, const uv_buf_t *buf)
{
    connection *conn = PG_OWNER(stream, connection, socket);

    if (len < 0) {
        stop_stream(conn);
        pg_callback_close(&conn->callback);
        uv_close((uv_handle_t *)stream, on_closed);
    } else if (llhttp_execute(&conn->parser, buf->base, (size_t)len) != HPE_OK) {
        pg_wire_fail("a malformed request: %s", llhttp_get_error_reason(&conn->parser));
    }
}

static void on_connection(uv_stream_t *listener, int status)
{
    connection *conn = PG_NEW(connection);

    conn->running = &running_streams[(uv_tcp_t *)listener - listeners];
    uv_tcp_init(listener->loop, &conn->socket);
    if (!status)
        status = uv_accept(listener, (uv_stream_t *)&conn->socket);
    if (status)
        pg_wire_fail("cannot accept: %s", uv_strerror(status));
    llhttp_init(&conn->parser, HTTP_REQUEST, &settings);
    pg_wire_start(&conn->socket, on_read);
}

static void listen_on(uv_tcp_t *listener, struct sockaddr_in address)
{
    uv_tcp_init(&pg_this_loop->uv, listener);
    int error = uv_tcp_bind(listener, (struct sockaddr *)&address, 0);
    if (!error)
        error = uv_listen((uv_stream_t *)listener, BACKLOG, on_connection);
    if (error)
        pg_wire_fail("cannot listen on port %d: %s", ntohs(address.sin_port), uv_strerror(error));
}

int main(int argc, char **argv)
{
    static pg_loop loop;

    if (argc != 3 && argc != 5)
        pg_wire_fail("usage: bench-engine PORT ADDRESSES [PROTOCOL ROLE]");
    struct sockaddr_in address = pg_wire_loopback(pg_wire_argument(argv[1], "PORT", UINT16_MAX));
    int count = pg_wire_argument(argv[2], "ADDRESSES", MAX_ADDRESSES);

    signal(SIGPIPE, SIG_IGN);
    settings.on_url = on_url;
    settings.on_body = on_body;
    settings.on_message_complete = on_request;
    is_half = argc == 5;
    if (is_half) {
        pg_split_configure(argv[3], argv[4]);
        settings.on_header_field = on_header_name;
        settings.on_header_value = on_header_value;
        settings.on_header_value_complete = on_header_end;
    }
    pg_list_init(&held_streams);
    pg_loop_init(&loop, 0);
    for (int i = 0; i < count; i++) {
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + (uint32_t)i);
        listen_on(&listeners[i], address);
    }
    pg_loop_run();
    return 0;
}
