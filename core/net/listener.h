/* Listening sockets: one for each worker on the same port, balanced by the kernel. */
#pragma once

#include "net/sock.h"

/* Opens `count` sockets into `fds`. A `*port` of 0 becomes the one that the kernel chose. It may
 * wait on DNS, so call it at start. Returns NULL, or the cause of a failure. */
const char *pg_listen(const char *host, uint16_t *port, int *fds, int count);

/* Takes the accepted descriptor. */
typedef void (*pg_accept_fn)(int fd, const pg_address *peer, int tag);

/* Takes `fd`, and accepts on it until this thread's loop closes. */
void pg_listener_start(int fd, pg_accept_fn accept, int tag);

/* Accepts the connections that are waiting, and closes this thread's listeners but for those with
 * the `spared_tag`. */
void pg_listener_close_all(int spared_tag);
