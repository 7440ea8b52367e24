/* A sink that keeps the answer in memory, for an exchange with no client socket. */
#pragma once

#include "http/request.h"

typedef struct pg_capture {
    pg_sink sink;
    int status;
    pg_buf fields;
    pg_buf body;
    size_t charged;      /* against max_buffered_size */
    const char *failure; /* static; NULL for a whole answer */
    bool over;
    void (*on_over)(struct pg_capture *); /* must not free it */
} pg_capture;

void pg_capture_init(pg_capture *capture, void (*on_over)(pg_capture *));

/* Gives the answer up, if `sink` is a capture's. It may be NULL. */
void pg_capture_cancel(pg_sink *sink);

/* To an exchange that is still answering, this is its client leaving. */
void pg_capture_free(pg_capture *capture);
