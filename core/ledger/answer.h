/* What an answer has said so far: the sum of its events. */
#pragma once

#include "ledger/event.h"

typedef struct {
    pg_usage usage;
    uint32_t prompt_ids, output_ids; /* how many token ids it has had */
    uint32_t output_events;
    size_t output_bytes;
    char finish_reason[24];                   /* empty until there is one */
    uint64_t choices_begun, choices_finished; /* as in pg_event */
    bool lacks_ids;                           /* some output came without them */
    bool has_choices, has_error;
    bool is_in_line; /* of a stream of lines */
    bool done;       /* the stream said [DONE], or its dialect's last word */
} pg_answer;

#define PG_EMPTY_ANSWER ((pg_answer){.usage = PG_NO_USAGE})

void pg_answer_add(pg_answer *answer, const pg_event *event);

/* Every choice that has begun ends for this reason. */
void pg_answer_finish(pg_answer *answer, pg_str reason);

/* The engine's own count, from its usage or its token ids. False if it has given neither. */
bool pg_answer_usage(const pg_answer *answer, pg_usage *usage);

/* Looks for the usage in the last bytes of a body that was too large to keep. */
void pg_answer_read_tail(pg_answer *answer, pg_str tail);
