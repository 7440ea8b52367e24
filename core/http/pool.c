#include "http/pool.h"

#include "net/descriptors.h"

#define MAX_IDLE 512
#define IDLE_MS 30000

struct pg_pool {
    pg_origin *origin;
    pg_dns_host host;
    pg_resource resource;
    pg_timer sweep;
    pg_link link; /* in `pools` */
    pg_link idle; /* oldest first */
    size_t idle_count;
    size_t users;
    bool closing;
};

typedef struct {
    pg_link link;
    pg_pool *pool;
    pg_sock *sock;
    uint64_t since;
} idle_connection;

static _Thread_local pg_link pools;

pg_origin *pg_origin_new(pg_str host, uint16_t port, bool tls, pg_str authority, pg_str prefix)
{
    pg_origin *origin = PG_NEW(pg_origin);

    origin->refs = 1;
    origin->host = pg_str_dup(host);
    origin->authority = pg_str_dup(authority);
    origin->prefix = pg_str_dup(prefix);
    origin->port = port;
    origin->tls = tls;
    return origin;
}

void pg_origin_unref(pg_origin *origin)
{
    if (atomic_fetch_sub(&origin->refs, 1) != 1)
        return;
    free(origin->host);
    free(origin->authority);
    free(origin->prefix);
    free(origin);
}

static pg_sock *unpark(idle_connection *idle)
{
    pg_sock *sock = idle->sock;

    idle->pool->idle_count--;
    pg_list_remove(&idle->link);
    free(idle);
    return sock;
}

static void close_idle_before(pg_pool *pool, uint64_t time)
{
    PG_LIST_EACH (link, &pool->idle) {
        idle_connection *idle = PG_OWNER(link, idle_connection, link);
        if (idle->since >= time)
            break;
        pg_sock_close(unpark(idle));
    }
}

static bool shed_idle_connection(void)
{
    pg_pool *fullest = NULL;

    PG_LIST_EACH (link, &pools) {
        pg_pool *pool = PG_OWNER(link, pg_pool, link);
        if (pool->idle_count > (fullest ? fullest->idle_count : 0))
            fullest = pool;
    }
    if (fullest)
        pg_sock_close(unpark(PG_OWNER(fullest->idle.next, idle_connection, link)));
    return fullest != NULL;
}

static void enlist(pg_pool *pool)
{
    if (!pg_descriptors_shed) {
        pg_list_init(&pools);
        pg_descriptors_shed = shed_idle_connection;
    }
    pg_list_append(&pools, &pool->link);
}

static void destroy(pg_pool *pool)
{
    pg_list_remove(&pool->link);
    close_idle_before(pool, UINT64_MAX);
    pg_timer_stop(&pool->sweep);
    pg_list_remove(&pool->resource.link);
    pg_dns_close(&pool->host);
    pool->origin->pools[pg_this_loop->index] = NULL;
    pg_origin_unref(pool->origin);
    free(pool);
}

static void on_sweep(pg_timer *timer)
{
    pg_pool *pool = PG_OWNER(timer, pg_pool, sweep);

    close_idle_before(pool, pg_loop_now() - IDLE_MS);
    if (pool->users || pool->idle_count)
        pg_timer_start(timer, IDLE_MS, on_sweep);
    else
        destroy(pool);
}

static void on_loop_close(pg_resource *resource)
{
    pg_pool *pool = PG_OWNER(resource, pg_pool, resource);

    pool->closing = true;
    if (!pool->users)
        destroy(pool);
}

pg_pool *pg_pool_acquire(pg_origin *origin)
{
    pg_pool *pool = origin->pools[pg_this_loop->index];

    if (!pool) {
        pool = origin->pools[pg_this_loop->index] = PG_NEW(pg_pool);
        pool->origin = origin;
        origin->refs++;
        pg_dns_init(&pool->host, origin->host, origin->port);
        pg_list_init(&pool->idle);
        enlist(pool);
        pg_loop_own(&pool->resource, on_loop_close);
        pg_timer_start(&pool->sweep, IDLE_MS, on_sweep);
    }
    pool->users++;
    return pool;
}

void pg_pool_release(pg_pool *pool)
{
    if (--pool->users == 0 && pool->closing)
        destroy(pool);
}

pg_dns_host *pg_pool_host(pg_pool *pool)
{
    return &pool->host;
}

bool pg_pool_uses_tls(const pg_pool *pool)
{
    return pool->origin->tls;
}

pg_sock *pg_pool_take(pg_pool *pool)
{
    return pool->idle_count ? unpark(PG_OWNER(pool->idle.prev, idle_connection, link)) : NULL;
}

/* An idle server has nothing to say, except for TLS's own messages. */
static void on_idle_readable(void *owner)
{
    idle_connection *idle = owner;
    char byte;

    if (pg_sock_read(idle->sock, &byte, 1) != PG_SOCK_AGAIN)
        pg_sock_close(unpark(idle));
}

void pg_pool_give(pg_pool *pool, pg_sock *sock)
{
    static const pg_sock_events events = {.readable = on_idle_readable};

    if (pool->idle_count == MAX_IDLE) {
        pg_sock_close(sock);
        return;
    }
    idle_connection *idle = PG_NEW(idle_connection);
    *idle = (idle_connection){.pool = pool, .sock = sock, .since = pg_loop_now()};
    pg_list_append(&pool->idle, &idle->link);
    pool->idle_count++;
    sock->events = &events;
    sock->owner = idle;
    pg_sock_pause(sock, false);
}
