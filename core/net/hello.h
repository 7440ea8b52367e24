/* Looks at the first bytes on a TLS port, without taking them. A session costs tens of KiB from its
 * start, so none begins before the client's first record is whole. */
#pragma once

#include "util/base.h"

typedef enum {
    PG_HELLO_PENDING, /* the socket will not be readable until there is more to say */
    PG_HELLO_READY,   /* the rest is for OpenSSL to judge */
    PG_HELLO_PLAIN,   /* it is not TLS */
    PG_HELLO_GONE,
} pg_hello;

/* Call when `fd` is readable. `*awaited` starts at 0, and is kept between calls. */
pg_hello pg_hello_peek(int fd, uint16_t *awaited);
