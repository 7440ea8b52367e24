/* Takes a request's body as it arrives, in place of memory, and so outside max_body_size. */
#pragma once

#include "util/str.h"

/* Why a request is turned away before any script sees it. */
typedef struct {
    int status;
    const char *code;
    const char *message;
    const char *detail; /* may be NULL */
} pg_refusal;

typedef struct pg_spool {
    /* Borrows the piece. */
    void (*take)(struct pg_spool *, pg_str piece);
    void (*free)(struct pg_spool *);
    pg_refusal refusal; /* its status is 0 while all is well */
    /* The connection should read no more until `on_drained`. */
    bool congested;

    /* Set by the connection while it waits. Called once, and never from inside `take`. */
    void (*on_drained)(void *connection);
    void *connection;
} pg_spool;
