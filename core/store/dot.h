/* The inner loop of a vector search, and the choice among its versions. */
#pragma once

#include "util/base.h"

#define PG_DOT_STEP 16

typedef struct {
    const char *name;
    /* `length` is a multiple of PG_DOT_STEP, and the magnitudes of the terms sum to below 2^31. */
    int32_t (*product)(const int8_t *codes, const int16_t *query, size_t length);
} pg_dot;

/* The versions that this processor can run, best first, and then NULL. */
const pg_dot *const *pg_dot_available(void);
