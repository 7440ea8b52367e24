/* Corrections to an answer that several engines have worked on: members that were meant for the
 * router go, and the usage says what the engine that read the prompt had cached. */
#pragma once

#include "util/buf.h"

typedef struct {
    pg_buf hidden;  /* names with a space after each, of the root's members or a choice's */
    pg_buf details; /* JSON for usage.prompt_tokens_details; empty leaves that alone */
    int source;     /* the leg whose answer is to give the details */
} pg_amendment;

/* Takes NULL too. */
void pg_amendment_free(pg_amendment *amendment);

/* `answer` is valid JSON. */
void pg_amendment_take_details(pg_amendment *amendment, pg_str answer);

/* A quick look at an event or a whole answer. False only if pg_amend would change nothing. */
bool pg_amend_may_apply(const pg_amendment *amendment, pg_str json, bool has_usage);

/* Appends `json`, which is valid, with the corrections. */
void pg_amend(const pg_amendment *amendment, pg_str json, pg_buf *out);
