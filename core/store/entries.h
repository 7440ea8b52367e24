/* The scripts' entries: rows in SQLite, and an index of their vectors. One call changes both, and
 * all calls are on one lane, so no cancelled task can leave the two apart. */
#pragma once

#include "store/sql.h"

typedef enum {
    PG_ENTRIES_GET,    /* the value, if there is one */
    PG_ENTRIES_SET,    /* nothing */
    PG_ENTRIES_DELETE, /* how many went */
    PG_ENTRIES_PURGE,  /* likewise */
    PG_ENTRIES_SEARCH, /* a key, a value and a similarity for each match */
    PG_ENTRIES_INDEX,  /* nothing; like all calls above, it indexes more of what the file held */
    PG_ENTRIES_CLOSE,  /* nothing; later calls fail */
} pg_entries_verb;

typedef struct {
    pg_entries_verb verb;
    pg_str name, key, value, tags, partition, vector;
    double now, ttl, threshold;
    size_t limit;
} pg_entries_call;

/* Before the first call, which opens the file. In memory if `path` is NULL. */
void pg_entries_configure(const char *path, double bytes);

/* Adds the verb's results to `results`, as packed items. */
void pg_entries_run(const pg_entries_call *call, pg_buf *results, pg_sql_failure *failure);

/* From any thread. */
bool pg_entries_are_indexing(void);
