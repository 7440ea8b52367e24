#include "net/sock.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "net/tls.h"

#define MAX_PARTS 8
/* Below this, one copy and send() is cheaper than sendmsg(). */
#define MAX_JOINED 4096
#define KEEPALIVE_IDLE_SECONDS 30
#define KEEPALIVE_INTERVAL_SECONDS 10
#define KEEPALIVE_PROBES 3

/* libc's wrappers are cancellation points, at two atomic operations a call, and no thread is ever
 * cancelled. The sanitizers need them, to see the buffers. */
#ifdef PG_SANITIZED
#define RECEIVE(fd, into, room) recv(fd, into, room, 0)
#define SEND(fd, text) send(fd, (text).ptr, (text).len, MSG_NOSIGNAL)
#else
#define RECEIVE(fd, into, room) syscall(SYS_recvfrom, fd, into, room, 0, NULL, NULL)
#define SEND(fd, text) syscall(SYS_sendto, fd, (text).ptr, (text).len, MSG_NOSIGNAL, NULL, 0)
#endif

static atomic_size_t outgoing_count;

static void on_poll(uv_poll_t *poll, int status, int ready);

static void poll_for(pg_sock *sock, int wanted)
{
    if (wanted == sock->polled)
        return;
    sock->polled = wanted;
    uv_poll_start(&sock->poll, wanted, on_poll);
}

static void update_poll(pg_sock *sock)
{
    if (sock->stage != PG_SOCK_OPEN)
        return;
    int reading = !sock->paused ? UV_READABLE : sock->watches_hangup ? UV_DISCONNECT : 0;
    poll_for(sock, reading | (sock->wants_room ? UV_WRITABLE : 0));
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static pg_sock *wrap(int fd, const pg_sock_events *events, void *owner)
{
    pg_sock *sock = PG_NEW(pg_sock);
    int error = uv_poll_init(&pg_this_loop->uv, &sock->poll, fd);

    if (error) {
        close(fd);
        free(sock);
        errno = -error;
        return NULL;
    }
    sock->fd = fd;
    sock->events = events;
    sock->owner = owner;
    return sock;
}

pg_sock *pg_sock_adopt(int fd, const pg_sock_events *events, void *owner)
{
    pg_sock *sock = wrap(fd, events, owner);

    if (sock) {
        sock->stage = PG_SOCK_OPEN;
        sock->watches_hangup = true;
        update_poll(sock);
    }
    return sock;
}

void pg_sock_secure(pg_sock *sock, SSL *ssl)
{
    sock->ssl = ssl;
    SSL_set_fd(ssl, sock->fd);
    sock->stage = PG_SOCK_HANDSHAKING;
    poll_for(sock, UV_READABLE);
}

static int open_socket(int family)
{
    pg_link *abandoned = &pg_this_loop->abandoned;

    for (;;) {
        int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd >= 0 || pg_list_empty(abandoned))
            return fd;
        pg_sock_close(PG_OWNER(abandoned->next, pg_sock, link)); /* for its descriptor */
    }
}

static int start_connecting(const pg_address *address)
{
    bool v6 = address->any.sa_family == AF_INET6;
    int fd = open_socket(address->any.sa_family);

    if (fd < 0)
        return -1;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* An answer that is not streamed has no timeout, so only this notices a vanished host. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    if (connect(fd, &address->any, v6 ? sizeof address->v6 : sizeof address->v4) == 0 ||
        errno == EINPROGRESS)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

pg_sock *pg_sock_connect(const pg_address *address, SSL *ssl, const pg_sock_events *events,
                         void *owner)
{
    int fd = start_connecting(address);
    pg_sock *sock = fd < 0 ? NULL : wrap(fd, events, owner);

    if (!sock) {
        int error = errno;
        SSL_free(ssl);
        errno = error;
        return NULL;
    }
    sock->outgoing = true;
    outgoing_count++;
    sock->ssl = ssl;
    if (ssl)
        SSL_set_fd(ssl, fd);
    poll_for(sock, UV_WRITABLE);
    return sock;
}

size_t pg_sock_outgoing_count(void)
{
    return outgoing_count;
}

static bool tls_would_block(const pg_sock *sock, int result)
{
    int error = SSL_get_error(sock->ssl, result);

    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static void continue_connecting(pg_sock *sock)
{
    int error = 0;

    pg_list_remove(&sock->link);
    getsockopt(sock->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error) {
        sock->events->failed(sock->owner, uv_strerror(-error));
        return;
    }
    if (sock->ssl) {
        sock->stage = PG_SOCK_HANDSHAKING;
        ERR_clear_error();
        int result = SSL_do_handshake(sock->ssl);
        if (result != 1) {
            if (tls_would_block(sock, result))
                poll_for(sock, SSL_want_write(sock->ssl) ? UV_WRITABLE : UV_READABLE);
            else
                sock->events->failed(sock->owner, pg_tls_failure(sock->ssl));
            return;
        }
    }
    sock->stage = PG_SOCK_OPEN;
    update_poll(sock);
    sock->events->writable(sock->owner);
}

ssize_t pg_sock_read(pg_sock *sock, char *into, size_t room)
{
    if (!sock->ssl) {
        ssize_t count = RECEIVE(sock->fd, into, room);
        if (count >= 0)
            return count;
        return errno == EAGAIN || errno == EINTR ? PG_SOCK_AGAIN : PG_SOCK_ERROR;
    }
    ERR_clear_error();
    int count = SSL_read(sock->ssl, into, (int)PG_MIN(room, INT_MAX));
    if (count > 0)
        return count;
    if (tls_would_block(sock, count))
        return PG_SOCK_AGAIN;
    return SSL_get_error(sock->ssl, count) == SSL_ERROR_ZERO_RETURN ? 0 : PG_SOCK_ERROR;
}

static size_t write_plain(pg_sock *sock, const pg_str *parts, int count)
{
    struct iovec vector[MAX_PARTS];
    ssize_t written;

    if (count == 1) {
        written = SEND(sock->fd, parts[0]);
    } else {
        for (int i = 0; i < count; i++)
            vector[i] = (struct iovec){(void *)parts[i].ptr, parts[i].len};
        struct msghdr message = {.msg_iov = vector, .msg_iovlen = (size_t)count};
        written = sendmsg(sock->fd, &message, MSG_NOSIGNAL);
    }
    if (written >= 0)
        return (size_t)written;
    sock->write_failed = errno != EAGAIN && errno != EINTR;
    return 0;
}

static size_t write_tls(pg_sock *sock, const pg_str *parts, int count)
{
    size_t total = 0;

    ERR_clear_error();
    for (int i = 0; i < count; i++) {
        for (pg_str rest = parts[i]; rest.len;) {
            int written = SSL_write(sock->ssl, rest.ptr, (int)PG_MIN(rest.len, INT_MAX));
            if (written <= 0) {
                sock->write_failed = !tls_would_block(sock, written);
                return total;
            }
            rest = pg_str_after(rest, (size_t)written);
            total += (size_t)written;
        }
    }
    return total;
}

static size_t total_size(const pg_str *parts, int count)
{
    size_t total = 0;

    for (int i = 0; i < count; i++)
        total += parts[i].len;
    return total;
}

size_t pg_sock_offer(pg_sock *sock, const pg_str *parts, int count)
{
    char joined[MAX_JOINED];
    pg_str whole = {joined, 0};
    size_t total = total_size(parts, count), written = 0;

    if (count > 1 && total <= sizeof joined) {
        for (int i = 0; i < count; whole.len += parts[i++].len) {
            if (parts[i].len)
                memcpy(joined + whole.len, parts[i].ptr, parts[i].len);
        }
        parts = &whole;
        count = 1;
    }
    if (total && !sock->write_failed) {
        written = sock->ssl ? write_tls(sock, parts, count) : write_plain(sock, parts, count);
        /* Makes sure that the read side reports it, whatever the cause. */
        if (sock->write_failed)
            shutdown(sock->fd, SHUT_RDWR);
    }
    sock->wants_room = written < total && !sock->write_failed;
    update_poll(sock);
    return written;
}

void pg_sock_send(pg_sock *sock, const pg_str *parts, int count, bool unhurried)
{
    size_t total = total_size(parts, count), skipped = 0;

    if (!pg_sock_unsent(sock)) {
        if (unhurried && total <= MAX_JOINED)
            pg_sock_ask_turn(sock);
        else
            skipped = pg_sock_offer(sock, parts, count);
    }
    if (skipped == total || sock->write_failed)
        return;
    if (sock->unsent_from > pg_sock_unsent(sock)) {
        pg_buf_splice(&sock->unsent, 0, sock->unsent_from, PG_STR(""));
        sock->unsent_from = 0;
    }
    pg_buf_reserve(&sock->unsent, total - skipped);
    for (int i = 0; i < count; i++) {
        size_t written = PG_MIN(skipped, parts[i].len);
        pg_buf_add(&sock->unsent, pg_str_after(parts[i], written));
        skipped -= written;
    }
    if (sock->unsent.failed) {
        sock->write_failed = true;
        shutdown(sock->fd, SHUT_RDWR);
    }
}

static void flush(pg_sock *sock)
{
    pg_str unsent = pg_str_after(pg_buf_str(&sock->unsent), sock->unsent_from);

    sock->wants_room = false;
    if (unsent.len)
        sock->unsent_from += pg_sock_offer(sock, &unsent, 1);
    if (!sock->wants_room) {
        pg_buf_free(&sock->unsent);
        sock->unsent_from = 0;
    }
    if (!sock->write_failed)
        sock->events->writable(sock->owner);
}

static void take_turn(pg_deferred *turn)
{
    flush(PG_OWNER(turn, pg_sock, turn));
}

void pg_sock_ask_turn(pg_sock *sock)
{
    pg_defer_last(&sock->turn, take_turn);
}

/* They connect in about the order in which they began, so the first that has not ends the search.
 */
static void take_connected(pg_deferred *turn PG_UNUSED)
{
    for (pg_link *hurried = &pg_this_loop->hurried; !pg_list_empty(hurried);) {
        pg_sock *sock = PG_OWNER(hurried->next, pg_sock, link);
        if (poll(&(struct pollfd){.fd = sock->fd, .events = POLLOUT}, 1, 0) != 1)
            return;
        continue_connecting(sock);
    }
}

void pg_sock_hurry(pg_sock *sock)
{
    bool is_open = sock->stage == PG_SOCK_OPEN;

    if (!is_open)
        pg_list_append(&pg_this_loop->hurried, &sock->link);
    pg_defer_first(&sock->turn, is_open ? take_turn : take_connected);
}

static void handle_ready(pg_sock *sock, int ready)
{
    if (ready & UV_WRITABLE && sock->wants_room)
        flush(sock);
    if (ready & UV_DISCONNECT && sock->events && sock->paused && sock->watches_hangup)
        sock->events->failed(sock->owner, "the peer left");
    /* The kernel knows nothing of what OpenSSL has decrypted already. */
    for (bool more = ready & UV_READABLE; more && sock->events && !sock->paused;) {
        sock->events->readable(sock->owner);
        more = sock->ssl && SSL_pending(sock->ssl) > 0;
    }
    if (sock->events)
        update_poll(sock);
}

static void on_poll(uv_poll_t *poll, int status, int ready)
{
    pg_sock *sock = PG_OWNER(poll, pg_sock, poll);

    if (status < 0) {
        /* libuv has stopped polling. The system calls will say what is wrong. */
        sock->polled = 0;
        ready = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
    }
    if (sock->stage == PG_SOCK_OPEN)
        handle_ready(sock, ready);
    else
        continue_connecting(sock);
}

void pg_sock_pause(pg_sock *sock, bool paused)
{
    sock->paused = paused;
    update_poll(sock);
}

void pg_sock_finish_writing(pg_sock *sock)
{
    if (sock->ssl && sock->stage == PG_SOCK_OPEN) {
        SSL_shutdown(sock->ssl);
        SSL_free(sock->ssl);
        sock->ssl = NULL;
    }
    shutdown(sock->fd, SHUT_WR);
}

static void on_closed(uv_handle_t *handle)
{
    free(PG_OWNER(handle, pg_sock, poll));
}

void pg_sock_close(pg_sock *sock)
{
    if (!sock)
        return;
    if (sock->outgoing)
        outgoing_count--;
    sock->events = NULL;
    pg_defer_cancel(&sock->turn);
    pg_list_remove(&sock->link);
    uv_close((uv_handle_t *)&sock->poll, on_closed);
    SSL_free(sock->ssl);
    sock->ssl = NULL;
    close(sock->fd);
    pg_buf_free(&sock->unsent);
}

static void close_abandoned(pg_deferred *turn)
{
    pg_sock_close(PG_OWNER(turn, pg_sock, turn));
}

void pg_sock_abandon(pg_sock *sock)
{
    sock->events = NULL;
    sock->wants_room = false;
    pg_list_append(&pg_this_loop->abandoned, &sock->link);
    pg_defer_cancel(&sock->turn);
    pg_defer_last(&sock->turn, close_abandoned);
}

void pg_sock_reset(pg_sock *sock)
{
    struct linger abortive = {.l_onoff = 1, .l_linger = 0};

    setsockopt(sock->fd, SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
    pg_sock_close(sock);
}
