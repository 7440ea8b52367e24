#include "net/dial.h"

#include "net/descriptors.h"
#include "net/tls.h"

struct pg_dial {
    pg_dns_host *host;
    pg_dns_waiter waiter;
    pg_deferred start;
    pg_timer timer;
    uint64_t deadline;
    pg_sock *sock;
    int next_address;
    bool tls, is_urgent;
    pg_dial_done done;
    void *owner;
};

void pg_dial_cancel(pg_dial *dial)
{
    if (!dial)
        return;
    pg_list_remove(&dial->waiter.link);
    pg_defer_cancel(&dial->start);
    pg_timer_stop(&dial->timer);
    pg_sock_close(dial->sock);
    free(dial);
}

static void conclude(pg_dial *dial, pg_sock *sock, const char *failure)
{
    pg_dial_done done = dial->done;
    void *owner = dial->owner;

    pg_dial_cancel(dial);
    done(owner, sock, failure);
}

static void on_connected(void *owner)
{
    pg_dial *dial = owner;
    pg_sock *sock = dial->sock;

    dial->sock = NULL;
    conclude(dial, sock, NULL);
}

static void try_next_address(void *owner, const char *failure);

static void on_timeout(pg_timer *timer)
{
    pg_dial *dial = PG_OWNER(timer, pg_dial, timer);

    if (dial->sock)
        try_next_address(dial, "timed out (--connect-timeout)");
    else
        conclude(dial, NULL, "cannot resolve the host name in time (--connect-timeout)");
}

static void try_next_address(void *owner, const char *failure)
{
    static const pg_sock_events events = {.writable = on_connected, .failed = try_next_address};
    pg_dial *dial = owner;
    pg_dns_host *host = dial->host;

    /* A refused certificate says more than the next address's "connection refused" would. */
    bool reached = dial->sock && dial->sock->stage == PG_SOCK_HANDSHAKING;
    pg_sock_close(dial->sock);
    dial->sock = NULL;

    while (!reached && dial->next_address < host->count && pg_loop_now() < dial->deadline) {
        /* An address that never answers must leave time for the others. */
        uint64_t share =
            (dial->deadline - pg_loop_now()) / (uint64_t)(host->count - dial->next_address);
        SSL *ssl = dial->tls ? pg_tls_client(host->name) : NULL;
        if (dial->tls && !ssl) {
            failure = "cannot set up TLS";
            break;
        }
        dial->sock = pg_sock_connect(&host->addresses[dial->next_address++], ssl, &events, dial);
        if (dial->sock) {
            pg_timer_start(&dial->timer, share, on_timeout);
            if (dial->is_urgent)
                pg_sock_hurry(dial->sock);
            return;
        }
        failure = uv_strerror(-errno);
    }
    if (!pg_is_shortage(failure))
        pg_dns_distrust(host);
    conclude(dial, NULL, failure);
}

static void on_resolved(pg_dns_waiter *waiter, const char *failure)
{
    pg_dial *dial = PG_OWNER(waiter, pg_dial, waiter);

    if (failure)
        conclude(dial, NULL, failure);
    else
        try_next_address(dial, "timed out (--connect-timeout)");
}

static void begin(pg_deferred *start)
{
    pg_dial *dial = PG_OWNER(start, pg_dial, start);
    bool is_routers = dial->is_urgent || pg_this_loop->index == 0;

    /* The router's own go on regardless: an abandoned socket may yet give up its descriptor. */
    if (!pg_descriptors_make_room(is_routers ? PG_FOR_ROUTER : PG_FOR_LEGS) && !is_routers)
        conclude(dial, NULL, uv_strerror(UV_EMFILE));
    else if (pg_dns_resolve(dial->host, &dial->waiter))
        on_resolved(&dial->waiter, NULL);
}

pg_dial *pg_dial_start(pg_dns_host *host, bool tls, uint64_t timeout_ms, pg_dial_done done,
                       void *owner)
{
    pg_dial *dial = PG_NEW(pg_dial);

    *dial = (pg_dial){.host = host, .tls = tls, .done = done, .owner = owner};
    dial->waiter.done = on_resolved;
    dial->deadline = pg_loop_now() + timeout_ms;
    pg_timer_start(&dial->timer, timeout_ms, on_timeout);
    pg_defer(&dial->start, begin);
    return dial;
}

void pg_dial_hurry(pg_dial *dial)
{
    dial->is_urgent = true;
    pg_defer_first(&dial->start, begin);
}
