/* What the workers' servers have seen. The admin port is the control thread's, and is left out. */
#pragma once

#include <stdatomic.h>

#include "util/base.h"

#define PG_REFUSAL_CODES 13

/* The codes of the server's own errors. The last stands for any that is missing here. */
extern const char *const pg_refusal_codes[PG_REFUSAL_CODES];

typedef struct {
    atomic_size_t accepted, open;
    atomic_size_t refusals[PG_REFUSAL_CODES];
} pg_tally_counts;

extern pg_tally_counts pg_tally;

void pg_tally_accepted(void);
void pg_tally_closed(void);
void pg_tally_refusal(const char *code);
