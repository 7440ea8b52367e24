/* One event on its way through a ledger. */
#pragma once

#include "ledger/ledger.h"
#include "ledger/patch.h"

typedef struct {
    pg_ledger *ledger;
    const pg_event *event;
    pg_buf *out;
    pg_patch patch;
    pg_buf texts[2]; /* what the patch puts in place of the reasoning and the content */
    pg_buf stop;     /* the stop string that it completes, as JSON */
    pg_str stop_text;
    bool brings_prompt;
} pg_passage;
