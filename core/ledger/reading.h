/* How to read answers that are not in OpenAI's shape: rules, from a dialect's table, that say what
 * the value at a place means. */
#pragma once

#include "ledger/answer.h"
#include "json/scan.h"

#define PG_MAX_RULES 32
#define PG_MAX_RULE_TEXT 32

typedef enum {
    PG_MEANS_OUTPUT,
    PG_MEANS_FINISH_REASON,
    PG_MEANS_PROMPT_TOKENS, /* several in one event are added */
    PG_MEANS_CACHED_TOKENS,
    PG_MEANS_COMPLETION_TOKENS,
    PG_MEANS_END, /* of a stream, which is not whole without it */
    PG_MEANS_ERROR,
    PG_MEANS_ID,
    PG_MEANS_WHOLE_OUTPUT, /* all of it, which a stream repeats at its end */
} pg_meaning;

typedef char pg_rule_text[PG_MAX_RULE_TEXT];

/* Applies to any value but null. */
typedef struct {
    pg_meaning meaning;
    int depth;
    pg_rule_text keys[PG_JSON_WALK_DEPTH]; /* an empty one stands for an array's elements */
    pg_rule_text equals;                   /* unless empty, the JSON that the value must be */
    pg_rule_text finish_reason;            /* unless empty, in place of the value */
} pg_rule;

typedef struct {
    pg_rule rules[PG_MAX_RULES];
    int count;
    bool has_end;
    bool streams_lines; /* and not events: each ends with a line feed or a NUL */
} pg_reading;

/* Adds an event's data, or a whole answer, to `answer`. `id` gets the string that names the answer,
 * if `text` has one. Returns whether there was output. */
bool pg_reading_add(const pg_reading *reading, pg_str text, pg_answer *answer, pg_str *id);

/* For a piece of a stream of lines: counts those that end in it. */
void pg_reading_add_lines(pg_str piece, pg_answer *answer);
