#include "replica/redis.h"

#include <stdio.h>

#define MAX_REPLY_BYTES (64 * PG_MIB)
#define READ_BYTES 65536

struct pg_redis {
    pg_dns_host host;
    char *name;
    pg_dial *dial;
    pg_sock *sock;
    redisReader *reader;
    size_t received; /* since the last whole reply */
    char failure[192];
    void (*on_news)(void *owner);
    void *owner;
};

static void fail(pg_redis *redis, const char *cause)
{
    snprintf(redis->failure, sizeof redis->failure, "%s", cause);
    pg_sock_close(redis->sock);
    redis->sock = NULL;
}

static void on_failed(void *owner, const char *cause)
{
    pg_redis *redis = owner;

    fail(redis, cause);
    redis->on_news(redis->owner);
}

static void on_readable(void *owner)
{
    pg_redis *redis = owner;
    char bytes[READ_BYTES];
    ssize_t count = pg_sock_read(redis->sock, bytes, sizeof bytes);

    if (count == PG_SOCK_AGAIN)
        return;
    if (count <= 0)
        fail(redis, "the connection was closed");
    else if ((redis->received += (size_t)count) > MAX_REPLY_BYTES)
        fail(redis, "a reply is too large");
    else if (redisReaderFeed(redis->reader, bytes, (size_t)count) != REDIS_OK)
        fail(redis, "not enough memory");
    redis->on_news(redis->owner);
}

static void on_writable(void *owner)
{
    (void)owner;
}

static void on_dialled(void *owner, pg_sock *sock, const char *failure)
{
    static const pg_sock_events events = {on_readable, on_writable, on_failed};
    pg_redis *redis = owner;

    redis->dial = NULL;
    if (!sock) {
        on_failed(redis, failure);
        return;
    }
    redis->sock = sock;
    sock->events = &events;
    sock->owner = redis;
    redis->on_news(redis->owner);
}

pg_redis *pg_redis_open(pg_str host, uint16_t port, bool tls, uint64_t timeout_ms,
                        void (*on_news)(void *owner), void *owner)
{
    pg_redis *redis = PG_NEW(pg_redis);

    redis->name = pg_str_dup(host);
    redis->on_news = on_news;
    redis->owner = owner;
    redis->reader = redisReaderCreate();
    if (!redis->reader)
        abort(); /* as pg_alloc does, for a size that no peer chooses */
    pg_dns_init(&redis->host, redis->name, port);
    redis->dial = pg_dial_start(&redis->host, tls, timeout_ms, on_dialled, redis);
    return redis;
}

void pg_redis_close(pg_redis *redis)
{
    if (!redis)
        return;
    pg_dial_cancel(redis->dial);
    pg_sock_close(redis->sock);
    pg_dns_close(&redis->host);
    redisReaderFree(redis->reader);
    free(redis->name);
    free(redis);
}

const char *pg_redis_failure(const pg_redis *redis)
{
    return redis->failure[0] ? redis->failure : NULL;
}

void pg_redis_send(pg_redis *redis, int count, const char **words, const size_t *lengths)
{
    char *command;

    if (!redis->sock)
        return;
    long long length = redisFormatCommandArgv(&command, count, words, lengths);
    if (length < 0) {
        fail(redis, "not enough memory");
        return;
    }
    pg_sock_send(redis->sock, &(pg_str){command, (size_t)length}, 1, true);
    redisFreeCommand(command);
}

redisReply *pg_redis_reply(pg_redis *redis)
{
    void *reply = NULL;

    if (redisReaderGetReply(redis->reader, &reply) != REDIS_OK)
        fail(redis, "the answer is not in Redis's protocol");
    if (reply)
        redis->received = 0;
    return reply;
}
