/* One SQLite connection, and statements for it packed into bytes, so that they can cross threads.
 * All but the packing waits on the disk, and belongs on a lane. */
#pragma once

#include "util/buf.h"

typedef struct pg_sql pg_sql;

/* Statements are a PG_SQL_STATEMENT with its text and then its parameters, for each. Results are a
 * PG_SQL_STATEMENT with its number of changes, its PG_SQL_COLUMNs, and then the rows' values. */
typedef struct {
    enum { PG_SQL_NULL, PG_SQL_NUMBER, PG_SQL_TEXT, PG_SQL_STATEMENT, PG_SQL_COLUMN } kind;
    double number;
    pg_str text; /* any bytes */
} pg_sql_item;

void pg_sql_pack(pg_buf *out, pg_sql_item item);

/* False at the end. The item borrows from `packed`. */
bool pg_sql_unpack(pg_str *packed, pg_sql_item *item);

typedef struct {
    const char *kind; /* NULL for none; else "full", "damaged", "busy", "constraint" or "error" */
    char message[256];
} pg_sql_failure;

/* Creates a missing file, for its owner alone. ":memory:" is no file. NULL on a failure. */
pg_sql *pg_sql_open(const char *path, pg_sql_failure *failure);

/* Takes NULL too. */
void pg_sql_close(pg_sql *sql);

/* Several statements are one transaction: after a failure none has happened. */
void pg_sql_run(pg_sql *sql, pg_str statements, pg_buf *results, pg_sql_failure *failure);
