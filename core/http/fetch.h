/* Side calls over HTTP or HTTPS, on this thread's loop. Certificates are verified, redirects are
 * not followed, and connections are reused. */
#pragma once

#include "util/buf.h"

typedef struct pg_fetch pg_fetch;

typedef struct {
    const char *error; /* NULL when a whole response arrived, whatever its status */
    int status;
    pg_buf headers; /* as in headers.h, with names in lower case */
    pg_buf body;
} pg_fetch_response;

/* Borrowed only during pg_fetch_start. */
typedef struct {
    pg_str url;
    pg_str method; /* if absent, POST when there is a body and else GET */
    pg_str
        headers; /* valid fields, as in headers.h; those about framing, and Expect, are dropped */
    pg_str body;
    uint64_t timeout_ms; /* for the whole call; 0 means none */
    size_t max_size;     /* of the body; with `on_data`, of one piece */
    const char *ca_file; /* trusted as well as the system's authorities; may be NULL */
    bool no_proxy;       /* ignore http_proxy and the like */

    /* Each is optional, and in PEM. */
    pg_str authorities; /* trusted in place of the system's and `ca_file` */
    pg_str certificate; /* the client's */
    pg_str private_key;
    bool insecure;     /* accept any certificate */
    pg_str connect_to; /* "HOST:PORT" to connect to, in place of the URL's */

    /* Both are deferred calls, and may close the fetch. */
    void (*on_done)(void *context);
    /* Optional: gets the body in pieces as it arrives, and the response keeps none. */
    void (*on_data)(void *context, pg_str piece);
    void *context;
} pg_fetch_request;

/* Why the request cannot be sent, or NULL. Never quotes the URL, which may hold a secret. */
const char *pg_fetch_check(const pg_fetch_request *request);

/* Never fails: every error arrives by `on_done`. Closing the loop ends the callbacks, but the
 * caller still closes the fetch. */
pg_fetch *pg_fetch_start(const pg_fetch_request *request);

/* Lives as long as the fetch. The status and headers are there from the first callback on. */
const pg_fetch_response *pg_fetch_result(const pg_fetch *fetch);

/* Frees the fetch. If it is unfinished, aborts it without waiting, and no callback follows. */
void pg_fetch_close(pg_fetch *fetch);
