/* One request from its arrival to its one exit. It has any number of upstream legs, in turn or at
 * once, and one answer, which goes to a sink: a client's connection, or memory.
 *
 * The exchange decides nothing. Its driver starts legs and says which one is relayed. */
#pragma once

#include "fleet/queue.h"
#include "http/request.h"
#include "ledger/ledger.h"
#include "prefix/prompt.h"
#include "proxy/notes.h"
#include "store/flight.h"

typedef struct pg_exchange pg_exchange;

typedef enum { PG_ROLE_BOTH, PG_ROLE_ENCODE, PG_ROLE_PREFILL, PG_ROLE_DECODE } pg_role;

/* Indexed by role; ends with NULL. */
extern const char *const pg_role_names[];

/* The search for the next leg's backend. */
typedef struct {
    double since;
    pg_role role;
} pg_scheduling;

typedef struct {
    /* A leg, the sink or the queue has changed in a way that the driver may be waiting for. */
    void (*changed)(pg_exchange *);
    /* The client left or time is up. The legs are closed already. The driver may free it. */
    void (*interrupted)(pg_exchange *, const char *why);
} pg_exchange_driver;

/* An exchange's place in a flight. */
typedef struct pg_seat {
    struct pg_seat *earlier;
    pg_exchange *exchange;
    int number;
    pg_flyer flyer;
} pg_seat;

/* The answer's body, as the client gets it. */
typedef struct {
    pg_buf body; /* `failed` once it is too large */
    size_t max_size, charged;
} pg_copy;

struct pg_exchange {
    pg_request request;
    pg_prompt prompt; /* as the driver last had it read; the next leg takes its blocks */
    struct pg_edit_mark *marks;
    const pg_exchange_driver *driver;
    pg_link legs;
    int legs_started;
    pg_waiter waiter;
    pg_timer deadline;
    pg_seat *seats;

    pg_sink *sink; /* NULL once the answer is over */
    /* The head is kept back until the first bytes, so that until then another can replace it. */
    int status;
    int64_t length;
    pg_buf fields;
    pg_timer head_timer;
    bool committed, has_body; /* the head has gone out, and something after it */
    pg_ledger *ledger;        /* of a streamed generation, whose events all pass through it */
    pg_amendment *amendment;  /* NULL unless the request may be served in stages */
    pg_copy *copy;            /* NULL unless the driver wants one */

    /* For the metrics and the timeline. Times are monotonic, and 0 until then. */
    double arrived_at, first_token_at, ended_at;
    pg_scheduling scheduling;
    pg_notes notes;
    pg_buf detached; /* legs, as in timeline.h */
    int detached_count;
    const char *outcome; /* static */
    pg_usage usage;
    bool counts_stages;                     /* see stages.h */
    uint16_t unretried[PG_ROLE_DECODE + 1]; /* failed legs, by role, that another may replace */
    uint16_t ended_too_soon[PG_ROLE_DECODE + 1];
};

/* `exchange` is zeroed. Moves `request` in. */
void pg_exchange_init(pg_exchange *exchange, pg_request *request, pg_sink *sink,
                      const pg_exchange_driver *driver);

/* Closes the legs, and cuts an answer that is not over. */
void pg_exchange_free(pg_exchange *exchange);

/* For the router's stop: interrupts the exchange soon. False if its answer is over already. */
bool pg_exchange_give_up(pg_exchange *exchange);

/* Sets the answer's head, or replaces one that is not committed. With `send_soon` it does not
 * wait long for the body. */
void pg_exchange_set_head(pg_exchange *exchange, int status, pg_str fields, int64_t length,
                          bool send_soon);

/* Forgets a head that is not committed. */
void pg_exchange_drop_head(pg_exchange *exchange);

/* These do nothing once the answer is over. Ending it closes the legs. */
void pg_exchange_write(pg_exchange *exchange, pg_str data, bool last);
void pg_exchange_cut(pg_exchange *exchange);

static inline bool pg_exchange_congested(const pg_exchange *exchange)
{
    return exchange->sink && exchange->sink->congested;
}

/* Joins the queue, or stays in it; see queue.h. False if it is full. */
bool pg_exchange_queue(pg_exchange *exchange, pg_str model, pg_role stage, double priority,
                       double rank, bool pass_on);

/* A mark remembers the request's headers and body, and undoing goes back to the latest one.
 * That is how an edit reaches one leg alone. */
void pg_exchange_mark(pg_exchange *exchange);
void pg_exchange_undo(pg_exchange *exchange);
