/* The engine's side of the data path: one HTTP/1.1 request over a pooled connection. */
#pragma once

#include "http/parser.h"
#include "http/pool.h"
#include "http/request.h"
#include "net/dial.h"

typedef struct pg_call pg_call;

typedef enum {
    PG_CALL_UNREACHABLE, /* no connection was made */
    PG_CALL_RESET,
    PG_CALL_CUT, /* closed before the end of the answer */
    PG_CALL_GARBLED,
    PG_CALL_STALE, /* a pooled connection ended unanswered, and the engine takes new ones */
} pg_call_failure;

/* Each is called from the loop, never from inside a pg_call function. A callback may stop the
 * call, but only `failed` and the last `data` may free it. */
typedef struct {
    void (*head)(pg_call *);
    /* All the body bytes of one read, without their chunk framing. */
    void (*data)(pg_call *, pg_str data, bool last);
    void (*failed)(pg_call *, pg_call_failure failure, const char *cause);
    /* May be NULL. A read follows, whose time can hide the cache misses that `data` would have. */
    void (*prefetch)(const pg_call *);
} pg_call_events;

struct pg_call {
    /* The answer, from `head` on. */
    int status;
    pg_buf fields;
    int64_t length;      /* or PG_LENGTH_UNKNOWN */
    bool ended_by_close; /* so HTTP cannot tell whether it is whole */

    const pg_call_events *events; /* NULL once it is over */
    pg_pool *pool;
    pg_dial *dial;
    pg_sock *sock;
    pg_parser parser;
    pg_buf request_head;
    pg_body *request_body;
    /* With added members, the body stops before its closing brace, and the end of `request_head`
     * goes after it. */
    uint32_t body_cut, tail_len;
    size_t sent;
    pg_str decoded;     /* within the read that is being parsed */
    bool is_urgent;     /* set before the start: it is sent ahead of the rest of the turn's work */
    bool is_single_use; /* the engine must never get it twice */
    bool all_sent;
    bool may_be_stale; /* a pooled connection that has not answered yet */
    bool was_taken;    /* all was sent on such a one, and is being sent again */
    bool announced;
    bool complete;
    bool reusable;
};

/* `call` is zeroed. Copies the head and refers to the body. `added` is members for the end of a
 * body that is a JSON object, each with a comma in front. False when out of memory. */
bool pg_call_start(pg_call *call, pg_origin *origin, const pg_request *request, pg_str target,
                   pg_str added, const pg_call_events *events);

void pg_call_pause(pg_call *call, bool paused);

/* Closes the connection if the call is still under way. The answer's head stays. */
void pg_call_stop(pg_call *call);
void pg_call_free(pg_call *call);
