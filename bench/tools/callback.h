/* The call that a layerwise decode makes back to its router, over a connection that it keeps. */
#pragma once

#include "util/str.h"

typedef struct pg_callback pg_callback;

/* Posts `body` to /v1/metaserver on a loopback port, connecting if `*slot` is NULL. `*slot` becomes
 * NULL again when that connection closes. Any answer but 200 ends the process. */
void pg_callback_post(pg_callback **slot, int port, pg_str body, void (*on_answer)(pg_callback **));

/* No answer is reported after this. Safe on an empty slot. */
void pg_callback_close(pg_callback **slot);
