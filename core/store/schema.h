/* Opening a SQLite file of Perigee's: it has a format version, and one process at a time uses it.
 * This waits on the disk. */
#pragma once

#include "store/sql.h"

typedef struct {
    const char *subject;    /* what messages call the file */
    int32_t application_id; /* tells this kind of file from all others */
    int format;             /* the newest */
    pg_str migrations;      /* packed statements; the `number` of each is the format it leads to */
    bool is_durable;        /* a write outlasts a power cut; otherwise only a crash */
    bool shrinks_itself;    /* at each commit, and not only at a `PRAGMA incremental_vacuum` */
} pg_schema;

/* As pg_sql_open, and brings the file to the newest format. A file that is refused, as "foreign" or
 * "newer" too, stays as it was. */
pg_sql *pg_schema_open(const char *path, const pg_schema *schema, pg_sql_failure *failure);
