#include "store/sql.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_PREPARED 64
#define BUSY_MS 2000

struct pg_sql {
    sqlite3 *db;
    sqlite3_stmt *prepared[MAX_PREPARED];
    size_t prepared_count; /* ever, so the oldest makes room */
};

void pg_sql_pack(pg_buf *out, pg_sql_item item)
{
    pg_str text = item.text;

    item.text.ptr = NULL;
    pg_buf_add(out, (pg_str){(const char *)&item, sizeof item});
    pg_buf_add(out, text);
}

bool pg_sql_unpack(pg_str *packed, pg_sql_item *item)
{
    if (packed->len < sizeof *item)
        return false;
    memcpy(item, packed->ptr, sizeof *item);
    item->text.ptr = packed->ptr + sizeof *item;
    *packed = pg_str_after(*packed, sizeof *item + item->text.len);
    return true;
}

static void fail(pg_sql_failure *failure, const char *kind, const char *message)
{
    failure->kind = kind;
    snprintf(failure->message, sizeof failure->message, "%s", message);
}

static bool is_no_room(int error)
{
    return error == ENOSPC || error == EDQUOT || error == EFBIG;
}

/* sqlite3_system_errno misses a failure to write the log. */
static bool met_no_room(sqlite3 *db)
{
    sqlite3_file *log = NULL;
    int error = 0;

    sqlite3_file_control(db, "main", SQLITE_FCNTL_JOURNAL_POINTER, (void *)&log);
    if (log && log->pMethods)
        log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &error);
    return is_no_room(error) || is_no_room(sqlite3_system_errno(db));
}

static void fail_as_told(pg_sql_failure *failure, sqlite3 *db, int code)
{
    if (code == SQLITE_FULL || (code == SQLITE_IOERR && met_no_room(db)))
        fail(failure, "full", "the disk is full");
    else if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        fail(failure, "damaged", sqlite3_errmsg(db));
    else if (code == SQLITE_BUSY)
        fail(failure, "busy", "another process is using the database");
    else
        fail(failure, code == SQLITE_CONSTRAINT ? "constraint" : "error", sqlite3_errmsg(db));
}

/* SQLite would make it readable by all. Its journals get the same mode. */
static bool create_privately(const char *path, pg_sql_failure *failure)
{
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd >= 0)
        close(fd);
    else if (errno != EEXIST)
        fail(failure, is_no_room(errno) ? "full" : "error", strerror(errno));
    return !failure->kind;
}

pg_sql *pg_sql_open(const char *path, pg_sql_failure *failure)
{
    if (strcmp(path, ":memory:") != 0 && !create_privately(path, failure))
        return NULL;
    pg_sql *sql = PG_NEW(pg_sql);
    int code = sqlite3_open_v2(path, &sql->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    if (code != SQLITE_OK) {
        fail_as_told(failure, sql->db, code);
        pg_sql_close(sql);
        return NULL;
    }
    sqlite3_busy_timeout(sql->db, BUSY_MS);
    return sql;
}

void pg_sql_close(pg_sql *sql)
{
    if (!sql)
        return;
    for (size_t i = 0; i < MAX_PREPARED; i++)
        sqlite3_finalize(sql->prepared[i]);
    sqlite3_close(sql->db);
    free(sql);
}

static int prepare(pg_sql *sql, pg_str text, sqlite3_stmt **statement)
{
    for (size_t i = 0; i < MAX_PREPARED && sql->prepared[i]; i++) {
        *statement = sql->prepared[i];
        if (pg_str_eq(pg_str_of(sqlite3_sql(*statement)), text))
            return SQLITE_OK;
    }
    int code = sqlite3_prepare_v2(sql->db, text.ptr, (int)text.len, statement, NULL);
    if (code != SQLITE_OK || !*statement)
        return code == SQLITE_OK ? SQLITE_MISUSE : code;
    sqlite3_stmt **place = &sql->prepared[sql->prepared_count++ % MAX_PREPARED];
    sqlite3_finalize(*place);
    *place = *statement;
    return SQLITE_OK;
}

static int bind(sqlite3_stmt *statement, int position, pg_sql_item item)
{
    if (item.kind == PG_SQL_TEXT)
        return sqlite3_bind_text64(statement, position, item.text.ptr, item.text.len, SQLITE_STATIC,
                                   SQLITE_UTF8);
    if (item.kind == PG_SQL_NULL)
        return sqlite3_bind_null(statement, position);
    if (item.number == floor(item.number) && fabs(item.number) <= 0x1p53)
        return sqlite3_bind_int64(statement, position, (sqlite3_int64)item.number);
    return sqlite3_bind_double(statement, position, item.number);
}

static void pack_row(sqlite3_stmt *statement, pg_buf *results)
{
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        int type = sqlite3_column_type(statement, i);
        pg_sql_item item = {.kind = PG_SQL_NULL};
        if (type == SQLITE_INTEGER || type == SQLITE_FLOAT) {
            item.kind = PG_SQL_NUMBER;
            item.number = sqlite3_column_double(statement, i);
        } else if (type != SQLITE_NULL) {
            item.kind = PG_SQL_TEXT;
            item.text.ptr = sqlite3_column_blob(statement, i);
            item.text.len = (size_t)sqlite3_column_bytes(statement, i);
        }
        pg_sql_pack(results, item);
    }
}

static int step_through(pg_sql *sql, sqlite3_stmt *statement, pg_buf *results)
{
    size_t start = results->len;
    int code, changes_before = sqlite3_total_changes(sql->db);

    pg_sql_pack(results, (pg_sql_item){.kind = PG_SQL_STATEMENT});
    code = sqlite3_step(statement); /* first, since it may prepare the statement anew */
    for (int i = 0; i < sqlite3_column_count(statement); i++)
        pg_sql_pack(results, (pg_sql_item){PG_SQL_COLUMN,
                                           .text = pg_str_of(sqlite3_column_name(statement, i))});
    for (; code == SQLITE_ROW; code = sqlite3_step(statement))
        pack_row(statement, results);
    if (results->failed)
        return SQLITE_NOMEM;
    double changes =
        sqlite3_total_changes(sql->db) == changes_before ? 0 : sqlite3_changes(sql->db);
    memcpy(results->ptr + start + offsetof(pg_sql_item, number), &changes, sizeof changes);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

/* Takes the statement and its parameters off `packed`. */
static void run_next(pg_sql *sql, pg_str *packed, pg_buf *results, pg_sql_failure *failure)
{
    sqlite3_stmt *statement = NULL;
    pg_sql_item item;

    if (!pg_sql_unpack(packed, &item)) {
        fail(failure, "error", "a statement is cut short");
        return;
    }
    int code = prepare(sql, item.text, &statement), position = 0;
    for (pg_str rest = *packed;
         code == SQLITE_OK && pg_sql_unpack(&rest, &item) && item.kind != PG_SQL_STATEMENT;
         *packed = rest)
        code = bind(statement, ++position, item);
    if (code == SQLITE_OK)
        code = step_through(sql, statement, results);
    if (code == SQLITE_NOMEM)
        fail(failure, "error", "out of memory");
    else if (code != SQLITE_OK)
        fail_as_told(failure, sql->db, code);
    if (statement) {
        sqlite3_reset(statement);
        sqlite3_clear_bindings(statement);
    }
}

static void execute(pg_sql *sql, const char *text, pg_sql_failure *failure)
{
    int code = sqlite3_exec(sql->db, text, NULL, NULL, NULL);

    if (code != SQLITE_OK && !failure->kind)
        fail_as_told(failure, sql->db, code);
}

static bool has_several(pg_str statements)
{
    int count = 0;

    for (pg_sql_item item; count < 2 && pg_sql_unpack(&statements, &item);)
        count += item.kind == PG_SQL_STATEMENT;
    return count > 1;
}

/* A commit whose fsync has failed is whole in the log, and the next start would take it for real.
 * The next write takes its place there, even if that fails in the same way. */
static void overwrite_failed_commit(pg_sql *sql)
{
    sqlite3_stmt *read = NULL;
    char write[48] = "";

    sqlite3_prepare_v2(sql->db, "PRAGMA user_version", -1, &read, NULL);
    if (read && sqlite3_step(read) == SQLITE_ROW)
        snprintf(write, sizeof write, "PRAGMA user_version = %d", sqlite3_column_int(read, 0));
    sqlite3_finalize(read);
    sqlite3_exec(sql->db, write, NULL, NULL, NULL);
}

void pg_sql_run(pg_sql *sql, pg_str statements, pg_buf *results, pg_sql_failure *failure)
{
    bool is_transaction = has_several(statements);

    if (is_transaction)
        execute(sql, "BEGIN", failure);
    while (statements.len && !failure->kind)
        run_next(sql, &statements, results, failure);
    if (is_transaction && !failure->kind)
        execute(sql, "COMMIT", failure);
    bool is_unsynced = failure->kind && sqlite3_extended_errcode(sql->db) == SQLITE_IOERR_FSYNC;
    if (!sqlite3_get_autocommit(sql->db))
        execute(sql, "ROLLBACK", failure);
    if (is_unsynced)
        overwrite_failed_commit(sql);
}
