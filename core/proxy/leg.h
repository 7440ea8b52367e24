/* One upstream request of an exchange. It holds its backend's load for exactly as long as the
 * engine is working on it, whatever Lua does. */
#pragma once

#include "fleet/meter.h"
#include "http/call.h"
#include "ledger/answer.h"
#include "ledger/reading.h"
#include "ledger/recast.h"
#include "proxy/exchange.h"

typedef enum { PG_LEG_WAITING, PG_LEG_ANSWERING, PG_LEG_COMPLETE, PG_LEG_FAILED } pg_leg_state;

/* In what units the answer is passed on. */
typedef enum {
    PG_LEG_EVENTS,   /* whole server-sent events */
    PG_LEG_DOCUMENT, /* JSON: all at once, so that a cut one never reaches the client */
    PG_LEG_BYTES,    /* anything else, or a large document: as it comes */
} pg_leg_framing;

/* Where the answer goes. */
typedef enum {
    PG_LEG_HOLD,    /* nowhere yet, or the driver takes event by event */
    PG_LEG_COLLECT, /* into memory, whole */
    PG_LEG_RELAY,   /* to the exchange's sink, without the driver */
    PG_LEG_DISCARD,
} pg_leg_mode;

/* Monotonic; 0 until then. */
typedef struct {
    double scheduled, started, head, first_output, ended;
} pg_leg_times;

typedef struct {
    pg_link link;
    pg_exchange *exchange; /* NULL for a detached leg */
    int id;
    pg_call call;
    pg_meter *meter;
    pg_load load;
    uint32_t text_bytes; /* of its prompt */
    pg_timer timer;
    pg_leg_state state;
    pg_leg_framing framing;
    pg_leg_mode mode;
    bool expects_stream, is_strict, is_side;
    bool is_json;          /* it has brought a whole, valid document */
    bool awaits_amendment; /* the exchange's, if its answer is a document */
    bool asked_to_move;    /* its backend is being evacuated, or hangs */
    bool seems_hung;       /* the latter, before there is a head */
    bool forwards;         /* a 200 is relayed as it comes, without asking the driver */
    /* Silence counts from the body's first byte, or from a head that shows the answer is ready.
     * Until then the request may be in the engine's queue. */
    bool under_way;

    /* Not yet passed on. Up to `taken` it is spent, up to `ready` it is whole units. */
    pg_buf held;
    size_t taken, ready;
    size_t charged; /* against max_buffered_size */
    pg_buf tail;    /* of a large document */

    pg_form *form; /* for its plain events, or NULL */
    bool recasts;  /* the driver has no event in hand, so those can pass it by */

    const pg_reading *reading; /* NULL for OpenAI's shape */
    char *answer_id;           /* JSON, if the reading has found one */
    pg_answer answer;
    pg_role role;
    bool is_stage;   /* it is counted in its role's metrics */
    bool resumes;    /* it began after the client had output */
    bool was_paused; /* so its times are not the engine's alone */
    pg_leg_times times;
    double read_at, last_output_at;
    const char *breaks; /* the answer itself has said that it is over too early; static */
    char *error;        /* the event in which the engine reported that */
    const char *reason; /* why it failed, as one word; static */
    char *cause;        /* and as a sentence */
} pg_leg;

typedef struct {
    pg_meter *meter;   /* of the backend and the model */
    uint32_t capacity; /* 0 for none */
    pg_role role;
    bool is_role_exact; /* so it waits in that stage's line */
    bool is_strict;     /* the engine ends every stream with finish reasons and [DONE] */
    bool is_side; /* a small call beside the request, which says nothing of the engine's speed */
    pg_str target;
    pg_str added; /* members of the body, as for pg_call_start */
    bool expects_stream;
    bool detached; /* outlives the exchange; its answer is discarded */
} pg_leg_plan;

/* Sends the exchange's request as it is now. Returns NULL, or why no leg was started: "full",
 * "draining", "too_many_legs" or "overloaded". The exchange owns `*started`, which is NULL if
 * detached. */
const char *pg_leg_start(pg_exchange *exchange, const pg_leg_plan *plan, pg_leg **started);

pg_leg *pg_leg_find(const pg_exchange *exchange, int id);

/* These two do nothing to a leg that is over. Without a `cause` it is no fault of the engine's. */
void pg_leg_cancel(pg_leg *leg);
void pg_leg_fail(pg_leg *leg, const char *reason, const char *cause);

/* Fails a leg whose answer is of no use, even a complete one. The driver no longer sees its head.
 */
void pg_leg_reject(pg_leg *leg, const char *reason, const char *cause);

void pg_leg_free(pg_leg *leg);

/* Tells the driver, if the exchange has a stream from that backend; or, if that `is_hung`, any leg
 * that waits for its head. */
void pg_leg_ask_to_move(pg_exchange *exchange, const pg_backend *backend, bool is_hung);

/* Pauses or resumes the upstream, to suit the mode and the sink. */
void pg_leg_update_flow(pg_leg *leg);

size_t pg_leg_detached_count(void);

static inline bool pg_leg_over(const pg_leg *leg)
{
    return leg->state >= PG_LEG_COMPLETE;
}
