/* A connection to Redis. hiredis speaks the protocol over our own socket, because its own would
 * wait for DNS, and before version 1 has no TLS. */
#pragma once

#include <hiredis/hiredis.h>

#include "net/dial.h"

typedef struct pg_redis pg_redis;

/* Connects in the background. `on_news` is called from the loop once that is done, when bytes have
 * come, and on a failure. It may not close the connection. */
pg_redis *pg_redis_open(pg_str host, uint16_t port, bool tls, uint64_t timeout_ms,
                        void (*on_news)(void *owner), void *owner);

/* Takes NULL too. */
void pg_redis_close(pg_redis *redis);

/* Why the connection is of no more use, or NULL. */
const char *pg_redis_failure(const pg_redis *redis);

/* Only once it is connected. */
void pg_redis_send(pg_redis *redis, int count, const char **words, const size_t *lengths);

/* The next whole reply, for freeReplyObject; or NULL. */
redisReply *pg_redis_reply(pg_redis *redis);
