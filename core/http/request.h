/* A whole request, and the place where its answer goes. */
#pragma once

#include "http/body.h"
#include "http/spool.h"
#include "net/sock.h"

typedef struct {
    const char *method; /* static */
    pg_buf target;      /* the path and the query */
    pg_buf fields;      /* see headers.h */
    size_t id_at;       /* where its id was added among them, unless an edit has moved that */
    pg_body *body;
    pg_spool *spool; /* has the body instead, or NULL */
    pg_address peer; /* all zeroes when there is no client */
    char *identity;  /* of its API key; see keys.h */
} pg_request;

/* Gives the request an X-Request-Id unless it has one. */
void pg_request_identify(pg_request *request);
/* The same, for one that has none. */
void pg_request_add_id(pg_request *request);
pg_str pg_request_id(const pg_request *request);
void pg_request_free(pg_request *request);

#define PG_LENGTH_UNKNOWN (-1)

typedef struct {
    int status;
    pg_str fields;
    int64_t length; /* of the body, or PG_LENGTH_UNKNOWN */
} pg_response_head;

/* The receiver of one answer: a client's connection, or memory. After a last write or an abort
 * the producer must forget the sink. */
typedef struct pg_sink {
    /* Borrows everything. `head` comes with the first write only. */
    void (*write)(struct pg_sink *, const pg_response_head *head, pg_str data, bool last);
    /* Ends the answer in a way that cannot be taken for its end. */
    void (*abort)(struct pg_sink *);
    /* A write is likely to follow. May be NULL. */
    void (*prefetch)(const struct pg_sink *);
    /* The producer should stop writing until `on_drained`. */
    bool congested;

    /* Set by the producer. Never called from inside the two functions above. */
    void (*on_drained)(void *producer);
    void (*on_gone)(void *producer);
    void *producer;
} pg_sink;
