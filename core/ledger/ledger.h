/* A stream as its client has had it, over all legs: enough to go on from there on another engine.
 *
 * Each event passes through on its way out. The ledger keeps its text and token ids, takes out what
 * only Perigee asked for, and holds back what may be the start of a stop string. The engine is told
 * not to do that itself, since what it held would die with it. */
#pragma once

#include "ledger/amend.h"
#include "ledger/answer.h"
#include "ledger/ids.h"
#include "ledger/stops.h"

typedef struct {
    pg_buf text;
    size_t held; /* bytes at its end that the client has not had */
} pg_prose;

/* All zeroes, but for `sent`, is an empty one. */
typedef struct {
    /* What the request asks, set by the driver. */
    bool keeps;        /* someone may want to resume it */
    bool wants_usage;  /* the client does */
    bool sees_tokens;  /* the client gets ids or logprobs, which must not come twice */
    bool keeps_stop;   /* the client wants the stop string in the text */
    bool ids_lead;     /* the engine holds text back, so its ids are ahead of it */
    bool engine_stops; /* so `stops` matter only at a break and after it */
    unsigned hidden;   /* of pg_extra */
    uint32_t choices, min_tokens;
    pg_stops stops;
    const pg_amendment *amendment; /* the exchange's, or NULL */

    pg_answer sent;
    uint32_t events; /* that the client has had */
    int source;      /* the leg that the last event came from */
    bool is_resumed, is_chat;
    bool has_tool_calls, has_other_output, has_role, has_usage, has_prompt_ids;
    bool stopped;    /* it has found a stop string that the engine has not */
    bool overflowed; /* so the text and the ids are gone */
    bool names_reasoning[2];

    pg_buf head; /* the first event's id, object, created and model, each followed by a comma */
    pg_prose content, reasoning;
    pg_ids ids; /* the prompt's and then the output's */
    /* The last ids may be half a character, or sit in the engine's parser. They count only once
     * text follows, and if the client sees tokens their events wait here until then. */
    uint32_t unsettled;
    pg_buf withheld;
    uint32_t last_ids;   /* in the last event with text */
    bool last_lacks_ids; /* that event, or the finish */
    uint32_t given_up;   /* further ids that the next leg makes again */
    pg_buf logprobs;     /* of the last event with text, in a plain completion */
    size_t charged;
} pg_ledger;

pg_ledger *pg_ledger_new(void);

/* Takes NULL too. */
void pg_ledger_free(pg_ledger *ledger);

/* Whether it keeps all the text and the ids. */
static inline bool pg_ledger_is_keeping(const pg_ledger *ledger)
{
    return ledger->keeps && !ledger->overflowed && ledger->choices == 1;
}

/* Begins to load the places where the next token will go. */
static inline void pg_ledger_prefetch_ends(const pg_ledger *ledger)
{
    __builtin_prefetch(pg_buf_str(&ledger->content.text).ptr + ledger->content.text.len);
    __builtin_prefetch(pg_buf_str(&ledger->ids.bytes).ptr + ledger->ids.bytes.len);
}

/* Appends what the client is to get now: none or more events. `event` has been read from `data`,
 * which is the data of `text`. A new `source` goes on from the last text. */
void pg_ledger_pass(pg_ledger *ledger, int source, pg_str text, pg_str data, const pg_event *event,
                    pg_buf *out);

/* The same for any number of events that have not been read. The last may lack its blank line. */
void pg_ledger_pass_all(pg_ledger *ledger, int source, pg_str events, pg_buf *out);

/* Whether every choice has had its finish reason. */
bool pg_ledger_finished(const pg_ledger *ledger);

/* Whether `ids` are the prompt and all that has been generated. */
bool pg_ledger_has_ids(const pg_ledger *ledger);

/* How many of the output's ids the next leg goes on from. */
uint32_t pg_ledger_output_ids(const pg_ledger *ledger);

/* Appends the end of a stream that no engine will end: what is held back, `finish_reason` unless
 * it has one, the usage if the client wants it, and [DONE]. `estimate` is for want of a count. */
void pg_ledger_close(pg_ledger *ledger, pg_str finish_reason, pg_usage estimate, pg_buf *out);

/* Of all ledgers together. */
size_t pg_ledger_total_size(void);
