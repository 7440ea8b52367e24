/* The client's side of the data path: HTTP/1.x connections, one request at a time on each. */
#pragma once

#include "http/request_reader.h"

/* Moves `request` out, and answers it through `sink`, now or later. */
typedef void (*pg_request_handler)(pg_request *request, pg_sink *sink, int tag);

/* Takes a listening socket and serves it until this thread's loop closes. A thread has one
 * handler; `tag` tells its listeners apart. The certificate, the keys and CORS, where they are set,
 * apply to a listener that `is_public`. */
void pg_server_start(int fd, pg_request_handler handler, int tag, bool is_public);

/* For this thread's public listeners. */
void pg_server_spool(pg_spooler given);

/* Closes this thread's listeners and idle connections. The others close after their answer. A
 * listener with the `spared_tag` stays, for calls that open requests depend on. */
void pg_server_drain(int spared_tag);

/* Ends a drain for the connections that have no whole request. */
void pg_server_give_up(void);

/* In a drain: whether any of this thread's connections still has something to send or receive. */
bool pg_server_is_busy(void);
