/* bench-client PORT BODIES CONNECTIONS MILLISECONDS [LEAD_IN]: posts chat requests to a loopback
 * port and checks every answer against what bench-engine sends. The first wrong, cut or missing one
 * ends the run with status 1.
 *
 * BODIES is a file with one body on each line, used in turn. Each connection repeats its request
 * until the time is up, then waits for its last answer, so the counts that it prints are exact.
 * If the bodies ask for held streams, it prints "held" once every connection has one.
 *
 * A lead-in is a run of that many milliseconds that is not counted. After it the client prints
 * "ready" and waits for a line of input, and after its counts it waits for another. So the router's
 * CPU can be read while nothing is under way, and no connection is being opened or closed.
 *
 * TURN_MARK in a body is new text in every request, and CHAT_MARK in every TURNS-th use of that
 * body. So a few bodies make conversations without end.
 *
 * Timed streams are not judged here, and may break. It prints "flowing" once every connection has
 * had some events, and after its counts a line for each event: the stream's number, the time of
 * its arrival, and its text. */
#include <errno.h>
#include <llhttp.h>
#include <signal.h>
#include <stdio.h>

#include "chat.h"
#include "net/loop.h"
#include "util/clock.h"
#include "util/random.h"
#include "wire.h"

#define MAX_BODIES 256
#define MAX_CONNECTIONS 50000
#define MAX_DURATION_MS 3600000
/* Connections that may wait for a first sign of life at once, so that no backlog overflows. */
#define MAX_OPENING 128
#define FLOWING_AFTER 20
#define STALL_MS 15000
#define CHAT_MARK "<<the chat's>>"
#define TURN_MARK "<<the turn's>>"
#define TURNS 4
#define EXCERPT(text) (int)PG_MIN((text).len, 600), (text).ptr

typedef struct {
    pg_buf bytes;
    pg_chat_options options;
    char *chat_mark, *turn_mark; /* in `bytes`, or NULL */
} request;

typedef struct {
    uv_tcp_t socket;
    uv_connect_t connect;
    llhttp_t parser;
    const request *asked; /* NULL once the connection has done its work */
    pg_buf received;      /* a whole answer, or an unfinished event */
    size_t number;        /* of the request, from 0 */
    double sent_at;
    unsigned events;
    bool opening;
} connection;

static llhttp_settings_t settings;
static struct sockaddr_in address;
static request requests[MAX_BODIES];
static size_t request_count, next_request;
static connection *connections;
static int connection_count, opened, held, flowing, finished;
static int duration_ms, lead_in_ms;
static double started_at, deadline;
static uint64_t patience_ms = STALL_MS;
static pg_timer stall;
static unsigned long long answers, tokens, reads;
static pg_buf record;
static pg_buf latencies; /* doubles */

static bool contains(pg_str text, pg_str part)
{
    return memmem(text.ptr, text.len, part.ptr, part.len) != NULL;
}

static bool has_tokens(pg_str text, unsigned first, unsigned count)
{
    static pg_buf expected;

    expected.len = 0;
    pg_chat_add_content(&expected, first, count);
    return contains(text, pg_buf_str(&expected));
}

/* A router that asks the engine for token ids must also pay for removing them. */
static bool is_object_as_asked(pg_str text, const pg_chat_options *options)
{
    return text.len && text.ptr[text.len - 1] == '}' &&
           (options->return_token_ids || !contains(text, PG_STR("token_ids\":[")));
}

static bool is_whole_completion(pg_str body, const pg_chat_options *options)
{
    return is_object_as_asked(body, options) && has_tokens(body, 0, options->max_tokens) &&
           contains(body, PG_STR("\"completion_tokens\":"));
}

/* The role, the tokens, the finish, usage if asked for, and [DONE]. */
static unsigned events_in_stream(const pg_chat_options *options)
{
    return options->max_tokens + 3 + options->include_usage;
}

static bool is_event(pg_str event, unsigned index, const pg_chat_options *options)
{
    unsigned last = events_in_stream(options) - 1;

    if (index >= last)
        return index == last && pg_str_eq(event, PG_STR("data: [DONE]"));
    if (!pg_str_starts(event, PG_STR("data: {")) || !is_object_as_asked(event, options))
        return false;
    if (index == 0)
        return contains(event, PG_STR("\"role\":\"assistant\""));
    if (index <= options->max_tokens)
        return has_tokens(event, index - 1, 1);
    if (index == options->max_tokens + 1)
        return contains(event, PG_STR("\"finish_reason\":\"length\""));
    return contains(event, PG_STR("\"completion_tokens\":"));
}

static void announce(const char *line)
{
    puts(line);
    fflush(stdout);
}

static void record_event(const connection *conn, pg_str event)
{
    pg_buf_printf(&record, "%zu %.6f %.*s\n", conn->number, pg_wire_received_at(),
                  PG_STR_ARG(event));
    if (conn->events == FLOWING_AFTER && ++flowing == connection_count)
        announce("flowing");
}

static void take_events(connection *conn)
{
    const pg_chat_options *options = &conn->asked->options;
    pg_str rest = pg_buf_str(&conn->received);

    for (const char *end; (end = memmem(rest.ptr, rest.len, "\n\n", 2)); conn->events++) {
        pg_str event = {rest.ptr, (size_t)(end - rest.ptr)};
        if (options->timed)
            record_event(conn, event);
        else if (!is_event(event, conn->events, options))
            pg_wire_fail("event %u of a stream is wrong: %.*s", conn->events + 1, EXCERPT(event));
        if (options->hold && conn->events == PG_CHAT_HELD_AFTER && ++held == connection_count)
            announce("held");
        rest = pg_str_after(rest, event.len + 2);
    }
    pg_buf_splice(&conn->received, 0, conn->received.len - rest.len, PG_STR(""));
}

static void renew(char *mark)
{
    uint64_t bits = pg_random();

    for (size_t i = 0; mark && i < sizeof TURN_MARK - 1; i++, bits /= 16)
        mark[i] = (char)('a' + bits % 16);
}

static void send_request(connection *conn)
{
    conn->number = next_request++;
    size_t position = conn->number % request_count, use = conn->number / request_count;

    conn->asked = &requests[position];
    /* Staggered, so that new conversations come evenly. */
    if ((use + position) % TURNS == 0)
        renew(conn->asked->chat_mark);
    renew(conn->asked->turn_mark);
    conn->received.len = 0;
    conn->events = 0;
    conn->sent_at = pg_clock_monotonic();
    pg_wire_send(&conn->socket, pg_buf_str(&conn->asked->bytes));
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
    connection *conn = PG_OWNER(parser, connection, parser);

    pg_buf_add(&conn->received, (pg_str){at, len});
    if (conn->asked->options.stream && parser->status_code == 200)
        take_events(conn);
    return 0;
}

static int on_answer_begin(llhttp_t *parser)
{
    if (!PG_OWNER(parser, connection, parser)->asked)
        pg_wire_fail("an answer came without a request");
    return 0;
}

static void start_counting(int milliseconds)
{
    answers = tokens = reads = latencies.len = 0;
    finished = 0;
    started_at = pg_clock_monotonic();
    deadline = started_at + milliseconds / 1e3;
}

static void end_lead_in(void)
{
    announce("ready");
    if (getchar() != '\n')
        pg_wire_fail("the input ended before the word to go");
    lead_in_ms = 0;
    start_counting(duration_ms);
    for (int i = 0; i < connection_count; i++)
        send_request(&connections[i]);
}

static void retire(connection *conn)
{
    conn->asked = NULL;
    if (++finished < connection_count)
        return;
    if (lead_in_ms)
        end_lead_in();
    else
        pg_loop_stop();
}

static int on_answer(llhttp_t *parser)
{
    connection *conn = PG_OWNER(parser, connection, parser);
    const pg_chat_options *options = &conn->asked->options;
    pg_str body = pg_buf_str(&conn->received);
    double now = pg_clock_monotonic(), latency = now - conn->sent_at;

    if (parser->status_code != 200)
        pg_wire_fail("status %d: %.*s", parser->status_code, EXCERPT(body));
    if (options->stream && !options->timed &&
        (conn->events != events_in_stream(options) || body.len))
        pg_wire_fail("a stream ended after %u of %u events, with %zu bytes left over", conn->events,
                     events_in_stream(options), body.len);
    if (!options->stream && !is_whole_completion(body, options))
        pg_wire_fail("an answer is wrong: %.*s", EXCERPT(body));
    if (!llhttp_should_keep_alive(parser))
        pg_wire_fail("an answer ended keep-alive");
    answers++;
    tokens += options->max_tokens;
    pg_buf_add(&latencies, (pg_str){(const char *)&latency, sizeof latency});
    if (now < deadline && !options->hold)
        send_request(conn);
    else
        retire(conn);
    return 0;
}

static void on_stall(pg_timer *timer PG_UNUSED)
{
    pg_wire_fail("nothing came for %d s, with %d of %d connections unfinished",
                 (int)(patience_ms / 1000), connection_count - finished, connection_count);
}

static void open_next(void);

static void on_read(uv_stream_t *stream, ssize_t len, const uv_buf_t *buf)
{
    connection *conn = PG_OWNER(stream, connection, socket);

    if (len < 0 && !requests[0].options.timed)
        pg_wire_fail("a connection was lost: %s", uv_strerror((int)len));
    if (len < 0 && conn->asked)
        retire(conn);
    if (len <= 0)
        return;
    reads++;
    pg_timer_start(&stall, patience_ms, on_stall);
    if (llhttp_execute(&conn->parser, buf->base, (size_t)len) != HPE_OK)
        pg_wire_fail("a malformed answer: %s", llhttp_get_error_reason(&conn->parser));
    if (conn->opening) {
        conn->opening = false;
        open_next();
    }
}

static void on_connected(uv_connect_t *connect, int status)
{
    connection *conn = PG_OWNER(connect, connection, connect);

    if (status)
        pg_wire_fail("cannot connect: %s", uv_strerror(status));
    llhttp_init(&conn->parser, HTTP_RESPONSE, &settings);
    pg_wire_start(&conn->socket, on_read);
    send_request(conn);
}

static void open_next(void)
{
    if (opened == connection_count)
        return;
    connection *conn = &connections[opened++];
    conn->opening = true;
    uv_tcp_init(&pg_this_loop->uv, &conn->socket);
    int error =
        uv_tcp_connect(&conn->connect, &conn->socket, (struct sockaddr *)&address, on_connected);
    if (error)
        pg_wire_fail("cannot connect: %s", uv_strerror(error));
}

static void add_request(pg_str body)
{
    pg_chat_body ends = {0};

    if (request_count == MAX_BODIES)
        pg_wire_fail("more than %d bodies", MAX_BODIES);
    request *added = &requests[request_count++];
    pg_chat_feed(&ends, body);
    added->options = pg_chat_read(&ends);
    pg_buf_printf(&added->bytes,
                  "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n"
                  "User-Agent: bench-client\r\nAccept: application/json\r\n"
                  "Authorization: Bearer bench\r\nContent-Type: application/json\r\n"
                  "Content-Length: %zu\r\n\r\n%.*s",
                  ntohs(address.sin_port), body.len, PG_STR_ARG(body));
    added->chat_mark = memmem(added->bytes.ptr, added->bytes.len, CHAT_MARK, sizeof CHAT_MARK - 1);
    added->turn_mark = memmem(added->bytes.ptr, added->bytes.len, TURN_MARK, sizeof TURN_MARK - 1);
}

static void load_requests(const char *path)
{
    FILE *file = fopen(path, "r");
    char *line = NULL;
    size_t capacity = 0;

    if (!file)
        pg_wire_fail("cannot read %s: %s", path, strerror(errno));
    while (getline(&line, &capacity, file) > 0) {
        pg_str body = {line, strcspn(line, "\r\n")};
        if (body.len)
            add_request(body);
    }
    free(line);
    fclose(file);
    if (!request_count)
        pg_wire_fail("%s holds no body", path);
}

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;

    return (left > right) - (left < right);
}

/* By nearest rank, once they are sorted. */
static double latency_percentile(size_t percent)
{
    return answers ? ((const double *)latencies.ptr)[(answers * percent + 99) / 100 - 1] : 0;
}

static void print_counts(void)
{
    double seconds = pg_clock_monotonic() - started_at;

    if (record.failed || latencies.failed)
        pg_wire_fail("out of memory");
    if (answers)
        qsort(latencies.ptr, answers, sizeof(double), ascending);
    printf("{\"answers\":%llu,\"tokens\":%llu,\"reads\":%llu,\"seconds\":%.6f,"
           "\"p50\":%.9f,\"p99\":%.9f}\n",
           answers, tokens, reads, seconds, latency_percentile(50), latency_percentile(99));
    if (record.len)
        fwrite(record.ptr, 1, record.len, stdout);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static pg_loop loop;

    if (argc != 5 && argc != 6)
        pg_wire_fail("usage: bench-client PORT BODIES CONNECTIONS MILLISECONDS [LEAD_IN]");
    address = pg_wire_loopback(pg_wire_argument(argv[1], "PORT", UINT16_MAX));
    load_requests(argv[2]);
    connection_count = pg_wire_argument(argv[3], "CONNECTIONS", MAX_CONNECTIONS);
    duration_ms = pg_wire_argument(argv[4], "MILLISECONDS", MAX_DURATION_MS);
    if (argc == 6)
        lead_in_ms = pg_wire_argument(argv[5], "LEAD_IN", MAX_DURATION_MS);

    signal(SIGPIPE, SIG_IGN);
    if (requests[0].options.timed)
        pg_wire_keep_time();
    if (requests[0].options.hold)
        patience_ms += (uint64_t)duration_ms;
    settings.on_message_begin = on_answer_begin;
    settings.on_body = on_body;
    settings.on_message_complete = on_answer;
    connections = pg_alloc((size_t)connection_count * sizeof *connections);
    pg_loop_init(&loop, 0);
    pg_timer_start(&stall, STALL_MS, on_stall);

    start_counting(lead_in_ms ? lead_in_ms : duration_ms);
    for (int i = 0; i < MAX_OPENING; i++)
        open_next();
    pg_loop_run();
    print_counts();
    if (argc == 6)
        (void)getchar();
    return 0;
}
