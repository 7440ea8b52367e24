/* bench-relay PORT ENGINE_PORT...: the least that a router could cost. Each connection gets one of
 * its own to the next engine, and bytes are copied between the two without a look at them.
 *
 * Connects and writes block. On loopback, to programs that always read, they do not block long. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "wire.h"

#define BACKLOG 4096
#define MAX_DESCRIPTORS 65536
#define MAX_EVENTS 512

static int poller;
static int partners[MAX_DESCRIPTORS]; /* 0 once the pair is closed */

static int must(int result, const char *what)
{
    if (result < 0)
        pg_wire_fail("cannot %s: %s", what, strerror(errno));
    return result;
}

static struct sockaddr_in address_of(const char *port)
{
    return pg_wire_loopback(pg_wire_argument(port, "a port", UINT16_MAX));
}

static void watch(int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

    must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "watch a socket");
}

static void attach(int fd, int partner)
{
    /* Close by reset, as in pg_wire_start. */
    struct linger reset = {.l_onoff = 1, .l_linger = 0};
    int on = 1;

    if (fd >= MAX_DESCRIPTORS)
        pg_wire_fail("more than %d sockets", MAX_DESCRIPTORS);
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set up a connection");
    must(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset), "set up a connection");
    partners[fd] = partner;
    watch(fd);
}

static void open_pair(int listener, struct sockaddr_in address)
{
    int client = must(accept(listener, NULL, NULL), "accept");
    int engine = must(socket(AF_INET, SOCK_STREAM, 0), "open a socket");

    must(connect(engine, (struct sockaddr *)&address, sizeof address), "connect");
    attach(client, engine);
    attach(engine, client);
}

static void relay(int from)
{
    static char bytes[256 * PG_KIB];
    int to = partners[from];

    if (!to)
        return;
    /* The event may be that of a closed socket whose number is in use again. */
    ssize_t len = recv(from, bytes, sizeof bytes, MSG_DONTWAIT);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len <= 0 || send(to, bytes, (size_t)len, MSG_NOSIGNAL) != len) {
        partners[from] = partners[to] = 0;
        close(from);
        close(to);
    }
}

int main(int argc, char **argv)
{
    if (argc < 3)
        pg_wire_fail("usage: bench-relay PORT ENGINE_PORT...");
    struct sockaddr_in address = address_of(argv[1]);
    int listener = must(socket(AF_INET, SOCK_STREAM, 0), "open a socket");

    must(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
    must(listen(listener, BACKLOG), "listen");
    poller = must(epoll_create1(0), "make a poller");
    watch(listener);
    for (unsigned turn = 0;;) {
        struct epoll_event events[MAX_EVENTS];
        int count = epoll_wait(poller, events, MAX_EVENTS, -1);

        if (count < 0 && errno != EINTR)
            pg_wire_fail("cannot poll: %s", strerror(errno));
        for (int i = 0; i < count; i++) {
            if (events[i].data.fd == listener)
                open_pair(listener, address_of(argv[2 + turn++ % (unsigned)(argc - 2)]));
            else
                relay(events[i].data.fd);
        }
    }
}
