/* libcurl's multi interface, driven by this thread's loop. It starts with a transfer, keeps
 * connections open between transfers, and ends with the loop or after a long pause. */
#pragma once

#include <curl/curl.h>

#include "util/list.h"

typedef struct pg_transfer {
    CURL *easy;
    /* Called with the transfer already stopped. It must not start or stop another. */
    void (*done)(struct pg_transfer *, CURLcode result);
    pg_link link;
} pg_transfer;

/* The caller sets `easy` and `done`, and still owns both. False when libcurl is out of memory. */
bool pg_transfer_start(pg_transfer *transfer);

/* `done` will not be called. Safe to repeat. Closing the loop stops every transfer. */
void pg_transfer_stop(pg_transfer *transfer);
