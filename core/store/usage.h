/* How much each of the scripts' stores holds. One thread writes, and any may read. */
#pragma once

#include "util/str.h"

#define PG_MAX_STORES 256
#define PG_STORE_NAME_MAX 64

typedef struct {
    char name[PG_STORE_NAME_MAX + 1];
    double entries, bytes;
} pg_usage;

/* False if the name is too long, or PG_MAX_STORES others have entries. */
bool pg_usage_add(pg_str name, double entries, double bytes);

void pg_usage_clear(void);

pg_usage pg_usage_of(pg_str name);

/* The stores that have entries. Returns their number. */
size_t pg_usage_list(pg_usage list[PG_MAX_STORES]);
