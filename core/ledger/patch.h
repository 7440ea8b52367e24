/* Changes to one event's JSON, made in a single copy. Every other byte stays as it was. */
#pragma once

#include "ledger/event.h"
#include "util/buf.h"

#define PG_MAX_CHANGES (PG_MAX_EXTRAS + 8)

/* Set `count` to 0 to begin. */
typedef struct {
    int count;
    struct {
        pg_str old, new; /* `new` is absent when a member is removed */
    } changes[PG_MAX_CHANGES];
} pg_patch;

/* `value` and `member` lie in the event's data. An absent one changes nothing, and of two changes
 * to one value the later holds. `json` must last until the patch is written. */
void pg_patch_replace(pg_patch *patch, pg_str value, pg_str json);
void pg_patch_remove(pg_patch *patch, pg_str member);

/* Appends the changed event. `data` is as pg_sse_data gave it. */
void pg_patch_write(const pg_patch *patch, pg_str event, pg_str data, pg_buf *out);

/* A member goes with the comma before it, which ends `out`, or else with the one after it. `after`
 * is the end of its value, in valid JSON. Returns where the text goes on. */
const char *pg_patch_drop_comma(pg_buf *out, const char *after);
