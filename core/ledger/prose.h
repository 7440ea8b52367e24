/* A ledger's reasoning and content: it keeps them, ends them at a stop string, and holds back what
 * may be the start of one. */
#pragma once

#include "ledger/passage.h"

/* Adds the event's text, patches it to what the client is to get, and sets `stop_text` if it
 * completes a stop string. The caller frees `texts`. */
void pg_prose_record(pg_passage *self);

/* Appends an event with what is held back, if anything is. `prose` is one of the ledger's two. */
void pg_prose_release(pg_ledger *ledger, pg_prose *prose, pg_buf *out);

/* Keeps only as much as a stop string could reach back. */
void pg_prose_forget_front(pg_prose *prose);
