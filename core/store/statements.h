/* Running SQL from C. The first failure is kept, and after it nothing runs and there are no rows,
 * so a caller can check once. */
#pragma once

#include "store/sql.h"

typedef struct {
    pg_sql *sql;
    pg_sql_failure failure;
    pg_buf pending, results;
    pg_str unread;
} pg_statements;

void pg_sql_fail(pg_sql_failure *failure, const char *kind, const char *format, ...)
    PG_PRINTF(3, 4);

/* `types` has a letter for each parameter: `n` for a double and `s` for a pg_str. An infinite
 * number and an absent string are NULL. */
void pg_statements_add(pg_statements *self, const char *text, const char *types, ...);

/* Runs those that were added, as one transaction. */
bool pg_statements_commit(pg_statements *self);

#define pg_statements_run(self, ...) \
    (pg_statements_add(self, __VA_ARGS__), pg_statements_commit(self))

/* The next row of the last commit. Its text is valid until the next one. */
bool pg_statements_row(pg_statements *self, pg_sql_item *row, size_t columns);

/* Frees the buffers, and leaves the connection open. */
void pg_statements_free(pg_statements *self);
