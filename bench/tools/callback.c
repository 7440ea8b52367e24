#include "callback.h"

#include <llhttp.h>

#include "net/loop.h"
#include "util/buf.h"
#include "wire.h"

struct pg_callback {
    uv_tcp_t socket;
    uv_connect_t connect;
    llhttp_t parser;
    pg_buf request; /* empty unless an answer is due */
    pg_callback **slot;
    void (*on_answer)(pg_callback **);
};

static int on_message(llhttp_t *parser)
{
    pg_callback *call = PG_OWNER(parser, pg_callback, parser);

    if (parser->status_code != 200)
        pg_wire_fail("the router answered a callback with %d", parser->status_code);
    call->request.len = 0;
    call->on_answer(call->slot);
    return 0;
}

static void on_read(uv_stream_t *stream, ssize_t len, const uv_buf_t *buf)
{
    pg_callback *call = PG_OWNER(stream, pg_callback, socket);

    if (len < 0 && call->request.len)
        pg_wire_fail("the router did not answer a callback");
    if (len < 0)
        pg_callback_close(call->slot);
    else if (llhttp_execute(&call->parser, buf->base, (size_t)len) != HPE_OK)
        pg_wire_fail("a malformed answer: %s", llhttp_get_error_reason(&call->parser));
}

static void on_connected(uv_connect_t *connect, int status)
{
    pg_callback *call = PG_OWNER(connect, pg_callback, connect);

    if (status == UV_ECANCELED)
        return;
    if (status)
        pg_wire_fail("cannot call the router back: %s", uv_strerror(status));
    pg_wire_start(&call->socket, on_read);
    pg_wire_send(&call->socket, pg_buf_str(&call->request));
}

static pg_callback *dial(int port)
{
    static const llhttp_settings_t settings = {.on_message_complete = on_message};
    struct sockaddr_in address = pg_wire_loopback(port);
    pg_callback *call = PG_NEW(pg_callback);

    llhttp_init(&call->parser, HTTP_RESPONSE, &settings);
    uv_tcp_init(&pg_this_loop->uv, &call->socket);
    if (uv_tcp_connect(&call->connect, &call->socket, (struct sockaddr *)&address, on_connected))
        pg_wire_fail("cannot connect to port %d", port);
    return call;
}

void pg_callback_post(pg_callback **slot, int port, pg_str body, void (*on_answer)(pg_callback **))
{
    bool is_connected = *slot != NULL;
    pg_callback *call = is_connected ? *slot : dial(port);

    *slot = call;
    call->slot = slot;
    call->on_answer = on_answer;
    pg_buf_printf(&call->request,
                  "POST /v1/metaserver HTTP/1.1\r\nhost: 127.0.0.1:%d\r\n"
                  "content-type: application/json\r\ncontent-length: %zu\r\n\r\n",
                  port, body.len);
    pg_buf_add(&call->request, body);
    if (is_connected)
        pg_wire_send(&call->socket, pg_buf_str(&call->request));
}

static void on_closed(uv_handle_t *handle)
{
    pg_callback *call = PG_OWNER(handle, pg_callback, socket);

    pg_buf_free(&call->request);
    free(call);
}

void pg_callback_close(pg_callback **slot)
{
    if (*slot)
        uv_close((uv_handle_t *)&(*slot)->socket, on_closed);
    *slot = NULL;
}
