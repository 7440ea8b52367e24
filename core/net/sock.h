/* A non-blocking TCP connection, plain or TLS.
 *
 * It sits on uv_poll rather than a libuv stream, so that the owner reads straight into place,
 * OpenSSL needs no second buffer, and a peer that leaves is noticed while reading is paused. */
#pragma once

#include <netinet/in.h>
#include <openssl/ssl.h>

#include "net/loop.h"
#include "util/buf.h"

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} pg_address;

/* Each is called from the loop, never from inside a pg_sock function, and may close the socket. */
typedef struct {
    void (*readable)(void *owner);
    /* The connection was made, or the kernel has taken more bytes or has room for some. */
    void (*writable)(void *owner);
    /* Connecting failed, or the peer left a paused socket that watches for that. Any other
     * failure, a write's too, shows in pg_sock_read, after what the peer had sent. */
    void (*failed)(void *owner, const char *cause);
} pg_sock_events;

typedef struct {
    uv_poll_t poll;
    int fd;
    int polled;
    const pg_sock_events *events; /* NULL once closed */
    void *owner;
    SSL *ssl;
    pg_buf unsent;
    size_t unsent_from;
    pg_deferred turn;
    pg_link link; /* among the hurried or the abandoned */
    enum { PG_SOCK_CONNECTING, PG_SOCK_HANDSHAKING, PG_SOCK_OPEN } stage;
    bool paused;
    bool watches_hangup;
    bool wants_room;
    bool write_failed;
    bool outgoing;
} pg_sock;

enum { PG_SOCK_AGAIN = -1, PG_SOCK_ERROR = -2 };

/* Takes an accepted descriptor. Returns NULL, having closed it, if it cannot be polled. */
pg_sock *pg_sock_adopt(int fd, const pg_sock_events *events, void *owner);

/* Takes a server's `ssl`, for an adopted socket from which nothing was read. `writable` follows
 * the handshake, or `failed`. */
void pg_sock_secure(pg_sock *sock, SSL *ssl);

/* Takes `ssl`, which may be NULL. Returns NULL and sets errno if connecting fails at once. */
pg_sock *pg_sock_connect(const pg_address *address, SSL *ssl, const pg_sock_events *events,
                         void *owner);

/* Those of all threads that pg_sock_connect has made, and that are not closed. */
size_t pg_sock_outgoing_count(void);

/* Returns the bytes read, 0 at the end, PG_SOCK_AGAIN or PG_SOCK_ERROR. */
ssize_t pg_sock_read(pg_sock *sock, char *into, size_t room);

/* Writes what the kernel takes now, and returns how much. If that is not all, `writable` follows,
 * and the next offer must begin with the same unwritten bytes. */
size_t pg_sock_offer(pg_sock *sock, const pg_str *parts, int count);

/* Borrows the parts; copies whatever the kernel cannot take now. A little that is `unhurried` may
 * wait for this turn's other writes. */
void pg_sock_send(pg_sock *sock, const pg_str *parts, int count, bool unhurried);

/* Calls `writable` with this turn's other writes: see pg_defer. */
void pg_sock_ask_turn(pg_sock *sock);

/* The same, but before the rest of this turn's work. For a socket that is still connecting, that
 * happens if it is found to be connected, now or when a later one is hurried. */
void pg_sock_hurry(pg_sock *sock);

static inline size_t pg_sock_unsent(const pg_sock *sock)
{
    return sock->unsent.len - sock->unsent_from;
}

void pg_sock_pause(pg_sock *sock, bool paused);

/* Tells the peer that nothing more will be written. What is read after that is not decrypted. */
void pg_sock_finish_writing(pg_sock *sock);

/* Closes at once and drops what is unsent. No event follows. Takes NULL too. */
void pg_sock_close(pg_sock *sock);

/* The same for one that the peer has closed, but after this turn's other work. */
void pg_sock_abandon(pg_sock *sock);

/* Closes at once, and the peer sees an error rather than an end. */
void pg_sock_reset(pg_sock *sock);
