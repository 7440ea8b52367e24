#include "net/listener.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "net/complaint.h"
#include "net/descriptors.h"
#include "util/log.h"

#define BACKLOG 65535
#define MAX_ACCEPTS_PER_TURN 64
#define EXHAUSTED_PAUSE_MS 100
/* Guests leave quickly, and those behind them are waiting for their refusal. */
#define CROWDED_PAUSE_MS 10

static socklen_t size_of(const pg_address *address)
{
    return address->any.sa_family == AF_INET6 ? sizeof address->v6 : sizeof address->v4;
}

static in_port_t *port_of(pg_address *address)
{
    return address->any.sa_family == AF_INET6 ? &address->v6.sin6_port : &address->v4.sin_port;
}

/* Prefers IPv4, which is what "localhost" means to most clients. */
static const char *resolve(const char *host, pg_address *address)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE};
    struct addrinfo *found;
    int error = getaddrinfo(*host ? host : NULL, "0", &hints, &found);

    if (error || !found)
        return gai_strerror(error);
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *each = found; each && chosen->ai_family != AF_INET;
         each = each->ai_next) {
        if (each->ai_family == AF_INET)
            chosen = each;
    }
    memcpy(address, chosen->ai_addr, PG_MIN(chosen->ai_addrlen, sizeof *address));
    freeaddrinfo(found);
    return NULL;
}

/* Returns the descriptor or a negated errno. Updates `address` to the one that was bound. */
static int open_bound(pg_address *address, int share_port, bool listening)
{
    const int on = 1;
    socklen_t size = size_of(address);
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &share_port, sizeof share_port);
    /* Accepted sockets inherit these. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    if (bind(fd, &address->any, size) == 0 && getsockname(fd, &address->any, &size) == 0 &&
        (!listening || listen(fd, BACKLOG) == 0))
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

const char *pg_listen(const char *host, uint16_t *port, int *fds, int count)
{
    pg_address address = {0};
    const char *failure = resolve(host, &address);

    if (failure)
        return failure;
    *port_of(&address) = htons(*port);

    /* Sharing from the start would silently split the traffic with another Perigee. The probe
     * stays bound meanwhile, so that nobody else is given the port that the kernel chose. */
    int probe = open_bound(&address, false, false);
    if (probe < 0)
        return uv_strerror(probe);
    for (int i = 0; i < count && !failure; i++) {
        fds[i] = open_bound(&address, count > 1, true);
        if (fds[i] < 0) {
            failure = uv_strerror(fds[i]);
            for (int opened = 0; opened < i; opened++)
                close(fds[opened]);
        }
    }
    close(probe);
    *port = ntohs(*port_of(&address));
    return failure;
}

typedef struct {
    uv_poll_t poll;
    pg_resource resource;
    pg_timer pause;
    pg_complaint complaint;
    int fd;
    pg_accept_fn accept;
    int tag;
    bool is_public;
    bool is_crowded; /* the last connection was a guest */
} listener;

static void on_pending(uv_poll_t *poll, int status, int ready);

static void on_pause_over(pg_timer *timer)
{
    uv_poll_start(&PG_OWNER(timer, listener, pause)->poll, UV_READABLE, on_pending);
}

static void complain(listener *self, const char *cause)
{
    if (pg_complaint_take_turn(&self->complaint))
        pg_log(PG_LOG_ERROR, "cannot accept connections: %s", cause);
}

/* The connection stays pending, so polling on would spin. */
static void pause_accepting(listener *self, uint64_t ms)
{
    uv_poll_stop(&self->poll);
    pg_timer_start(&self->pause, ms, on_pause_over);
}

static void hand_over(listener *self, int fd, const pg_address *peer)
{
    self->is_crowded = self->is_public && !pg_descriptors_admit(&fd, PG_FOR_CLIENTS);
    if (self->is_crowded) {
        complain(self, "too many open files (ulimit -n), so new clients get 503");
        int seated = pg_descriptors_seat_guest(fd);
        if (seated >= 0) {
            close(fd);
            fd = seated;
        }
    }
    self->accept(fd, peer, (pg_arrival){self->tag, self->is_public, self->is_crowded});
}

static bool can_take_another(const listener *self)
{
    int seat = pg_descriptors_seat_guest(self->fd);

    if (seat >= 0)
        close(seat);
    return seat >= 0 || pg_descriptors_make_room(PG_FOR_CLIENTS);
}

static void accept_up_to(listener *self, int most)
{
    for (int i = 0; i < most; i++) {
        if (self->is_crowded && !can_take_another(self)) {
            pause_accepting(self, CROWDED_PAUSE_MS);
            return;
        }
        pg_address peer = {0};
        int fd =
            accept4(self->fd, &peer.any, &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            hand_over(self, fd, &peer);
            continue;
        }
        int error = errno;
        if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
            complain(self, uv_strerror(-error));
            pause_accepting(self, EXHAUSTED_PAUSE_MS);
        }
        if (error != ECONNABORTED)
            return;
    }
}

static void on_pending(uv_poll_t *poll, int status PG_UNUSED, int ready PG_UNUSED)
{
    accept_up_to(PG_OWNER(poll, listener, poll), MAX_ACCEPTS_PER_TURN);
}

static void on_closed(uv_handle_t *handle)
{
    free(PG_OWNER(handle, listener, poll));
}

static void close_listener(pg_resource *resource)
{
    listener *self = PG_OWNER(resource, listener, resource);

    pg_timer_stop(&self->pause);
    uv_close((uv_handle_t *)&self->poll, on_closed);
    close(self->fd);
}

void pg_listener_start(int fd, pg_accept_fn accept, int tag, bool is_public)
{
    listener *self = PG_NEW(listener);

    *self = (listener){.fd = fd, .accept = accept, .tag = tag, .is_public = is_public};
    if (uv_poll_init(&pg_this_loop->uv, &self->poll, fd))
        pg_fatal("cannot poll a listening socket");
    pg_loop_own(&self->resource, close_listener);
    on_pause_over(&self->pause);
}

void pg_listener_close_all(int spared_tag)
{
    PG_LIST_EACH (link, &pg_this_loop->resources) {
        pg_resource *resource = PG_OWNER(link, pg_resource, link);
        if (resource->close != close_listener ||
            PG_OWNER(resource, listener, resource)->tag == spared_tag)
            continue;
        /* Closing resets those in the backlog, whose clients may have sent a request already. */
        accept_up_to(PG_OWNER(resource, listener, resource), BACKLOG);
        pg_list_remove(link);
        close_listener(resource);
    }
}
