#include "store/schema.h"

#include <stdio.h>

#include "store/statements.h"

/* 0 for an empty file. */
static int read_format(pg_statements *run, const pg_schema *schema)
{
    pg_sql_item row[3];

    pg_statements_run(run,
                      "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
                      " FROM pragma_application_id, pragma_user_version",
                      "");
    if (!pg_statements_row(run, row, 3))
        return 0;
    bool is_empty = row[2].number == 0;
    int format = (int)row[1].number;
    if (row[0].number != schema->application_id && !is_empty)
        pg_sql_fail(&run->failure, "foreign", "%s is another program's database", schema->subject);
    else if (format > schema->format)
        pg_sql_fail(&run->failure, "newer",
                    "%s has format %d, from a newer Perigee, and this one knows up to %d",
                    schema->subject, format, schema->format);
    return is_empty ? 0 : PG_MAX(format, 0);
}

/* A pragma takes no parameters. */
static void add_pragma(pg_statements *run, const char *name, int value)
{
    char text[64];

    snprintf(text, sizeof text, "PRAGMA %s = %d", name, value);
    pg_statements_add(run, text, "");
}

static void migrate_to(pg_statements *run, const pg_schema *schema, int format)
{
    pg_str rest = schema->migrations;

    add_pragma(run, "application_id", schema->application_id);
    add_pragma(run, "user_version", format);
    for (pg_sql_item statement; pg_sql_unpack(&rest, &statement);) {
        if (statement.number == format)
            pg_sql_pack(&run->pending, statement);
    }
    pg_statements_commit(run);
}

pg_sql *pg_schema_open(const char *path, const pg_schema *schema, pg_sql_failure *failure)
{
    pg_statements run = {0};

    run.sql = pg_sql_open(path, &run.failure);
    /* The lock is held until the file is closed, and the kernel drops it if the process dies. */
    pg_statements_run(&run, "PRAGMA locking_mode = EXCLUSIVE", "");
    int format = read_format(&run, schema);
    if (format == 0) /* later it would change nothing, and yet write */
        pg_statements_run(&run,
                          schema->shrinks_itself ? "PRAGMA auto_vacuum = FULL"
                                                 : "PRAGMA auto_vacuum = INCREMENTAL",
                          "");
    pg_statements_run(&run, "PRAGMA journal_mode = WAL", "");
    pg_statements_run(&run, "PRAGMA journal_size_limit = 16777216", "");
    pg_statements_run(
        &run, schema->is_durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL", "");
    pg_statements_run(&run, "PRAGMA foreign_keys = ON", "");
    while (format < schema->format)
        migrate_to(&run, schema, ++format);
    *failure = run.failure;
    pg_statements_free(&run);
    if (!failure->kind)
        return run.sql;
    pg_sql_close(run.sql);
    return NULL;
}
