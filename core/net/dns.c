#include "net/dns.h"

#include <netdb.h>

#include "net/descriptors.h"

#define FRESH_MS 10000
#define FOR_EVER UINT64_MAX
#define DISTRUSTED 0

/* A running lookup cannot be cancelled, so it may outlive its host. */
struct pg_dns_lookup {
    uv_getaddrinfo_t request;
    pg_dns_host *host;
};

void pg_dns_init(pg_dns_host *host, const char *name, uint16_t port)
{
    *host = (pg_dns_host){.name = name, .port = port};
    pg_list_init(&host->waiters);
    if (uv_ip4_addr(name, port, &host->addresses[0].v4) == 0 ||
        uv_ip6_addr(name, port, &host->addresses[0].v6) == 0) {
        host->count = 1;
        host->fresh_until = FOR_EVER;
    }
}

void pg_dns_close(pg_dns_host *host)
{
    if (!host->lookup)
        return;
    host->lookup->host = NULL;
    uv_cancel((uv_req_t *)&host->lookup->request);
}

static void keep_addresses(pg_dns_host *host, const struct addrinfo *found)
{
    for (host->count = 0; found && host->count < PG_DNS_MAX_ADDRESSES; found = found->ai_next) {
        if (found->ai_family != AF_INET && found->ai_family != AF_INET6)
            continue;
        pg_address *address = &host->addresses[host->count++];
        memcpy(address, found->ai_addr, PG_MIN(found->ai_addrlen, sizeof *address));
        if (found->ai_family == AF_INET)
            address->v4.sin_port = htons(host->port);
        else
            address->v6.sin6_port = htons(host->port);
    }
}

/* With no descriptor for its files or its socket, libc may say that there is no such name. */
static const char *describe_failure(int status)
{
    if (status && pg_is_shortage(uv_strerror(status)))
        return uv_strerror(status);
    return pg_descriptors_make_room(PG_FOR_ROUTER) ? "cannot resolve the host name"
                                                   : uv_strerror(UV_EMFILE);
}

static void on_lookup(uv_getaddrinfo_t *request, int status, struct addrinfo *found)
{
    struct pg_dns_lookup *lookup = PG_OWNER(request, struct pg_dns_lookup, request);
    pg_dns_host *host = lookup->host;

    if (host) {
        host->lookup = NULL;
        /* While the resolver is down, the last known addresses are the best guess. */
        if (status == 0)
            keep_addresses(host, found);
        host->fresh_until = pg_loop_now() + FRESH_MS;
        const char *failure = host->count ? NULL : describe_failure(status);
        for (pg_link *link; (link = pg_list_shift(&host->waiters));) {
            pg_dns_waiter *waiter = PG_OWNER(link, pg_dns_waiter, link);
            waiter->done(waiter, failure);
        }
    }
    uv_freeaddrinfo(found);
    free(lookup);
}

bool pg_dns_resolve(pg_dns_host *host, pg_dns_waiter *waiter)
{
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};

    if (!host->lookup && (!host->count || pg_loop_now() >= host->fresh_until)) {
        host->lookup = PG_NEW(struct pg_dns_lookup);
        host->lookup->host = host;
        if (uv_getaddrinfo(&pg_this_loop->uv, &host->lookup->request, on_lookup, host->name, NULL,
                           &hints)) {
            /* A name that libuv refuses outright: the waiter's own timeout reports it. */
            free(host->lookup);
            host->lookup = NULL;
        }
    }
    if (host->count && host->fresh_until != DISTRUSTED)
        return true;
    pg_list_append(&host->waiters, &waiter->link);
    return false;
}

void pg_dns_distrust(pg_dns_host *host)
{
    if (host->fresh_until != FOR_EVER)
        host->fresh_until = DISTRUSTED;
}
