/* Listening sockets: one for each worker on the same port, balanced by the kernel. */
#pragma once

#include "net/sock.h"

/* Opens `count` sockets into `fds`. A `*port` of 0 becomes the one that the kernel chose. It may
 * wait on DNS, so call it at start. Returns NULL, or the cause of a failure. */
const char *pg_listen(const char *host, uint16_t *port, int *fds, int count);

typedef struct {
    int tag;
    bool is_public;
    bool is_guest; /* there is no room for it, so its descriptor must soon be given back */
} pg_arrival;

/* Takes the accepted descriptor. */
typedef void (*pg_accept_fn)(int fd, const pg_address *peer, pg_arrival arrival);

/* Takes `fd`, and accepts on it until this thread's loop closes. Only a public port's clients are
 * held to their share of the descriptors. */
void pg_listener_start(int fd, pg_accept_fn accept, int tag, bool is_public);

/* Accepts the connections that are waiting, and closes this thread's listeners but for those with
 * the `spared_tag`. */
void pg_listener_close_all(int spared_tag);
