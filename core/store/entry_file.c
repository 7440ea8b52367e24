#include "store/entry_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "store/schema.h"
#include "store/statements.h"
#include "util/log.h"

#define APPLICATION_ID 0x50475354 /* "PGST" */
#define MAX_DIRECTORY (PATH_MAX - 128)
#define MAX_ASIDE_IN_A_SECOND 100

static const char *const FORMAT_1[] = {
    ("CREATE TABLE entries (id INTEGER PRIMARY KEY, store TEXT NOT NULL, key TEXT NOT NULL,"
     " tags TEXT NOT NULL, bytes INTEGER NOT NULL, used INTEGER NOT NULL, expires REAL,"
     " UNIQUE (store, key))"),
    "CREATE INDEX entries_by_use ON entries (used)",
    "CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires IS NOT NULL",
    ("CREATE TABLE contents (id INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE,"
     " partition TEXT NOT NULL, vector BLOB, checksum INTEGER NOT NULL, value BLOB NOT NULL)"),
};

static void make_directories(char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, 0700); /* the file that is opened next gives the cause */
        *slash = '/';
    }
}

int pg_entry_file_lock(const char *directory, pg_sql_failure *failure)
{
    char path[PATH_MAX];

    if (strlen(directory) > MAX_DIRECTORY) {
        pg_sql_fail(failure, "error", "%s", strerror(ENAMETOOLONG));
        return -1;
    }
    snprintf(path, sizeof path, "%s/store.lock", directory);
    make_directories(path);
    if (mkdir(directory, 0700) && errno != EEXIST) {
        pg_sql_fail(failure, "error", "%s", strerror(errno));
        return -1;
    }
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    pg_sql_fail(failure, "error", "%s",
                errno == EWOULDBLOCK ? "another process is using it" : strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

pg_sql *pg_entry_file_open(const char *directory, pg_sql_failure *failure)
{
    char path[PATH_MAX] = ":memory:";
    pg_buf migrations = {0};
    pg_statements run = {0};

    if (directory)
        snprintf(path, sizeof path, "%s/store.db", directory);
    for (size_t i = 0; i < PG_COUNT(FORMAT_1); i++)
        pg_sql_pack(&migrations, (pg_sql_item){PG_SQL_STATEMENT, 1, pg_str_of(FORMAT_1[i])});
    pg_schema schema = {
        .subject = "store.db",
        .application_id = APPLICATION_ID,
        .format = 1,
        .migrations = pg_buf_str(&migrations),
        .shrinks_itself = true,
    };
    if (migrations.failed)
        pg_sql_fail(&run.failure, "error", "out of memory");
    else
        run.sql = pg_schema_open(path, &schema, &run.failure);
    bool is_ready = pg_statements_run(&run, "PRAGMA temp_store = MEMORY", "");
    *failure = run.failure;
    pg_buf_free(&migrations);
    pg_statements_free(&run);
    if (is_ready)
        return run.sql;
    pg_sql_close(run.sql);
    return NULL;
}

void pg_entry_file_set_aside(const char *directory, const char *cause)
{
    char path[PATH_MAX], aside[PATH_MAX], log[PATH_MAX + 4], log_aside[PATH_MAX + 4];

    snprintf(path, sizeof path, "%s/store.db", directory);
    for (int i = 0; i < MAX_ASIDE_IN_A_SECOND; i++) {
        snprintf(aside, sizeof aside, "%s/store.damaged-%lld-%d.db", directory,
                 (long long)time(NULL), i);
        if (access(aside, F_OK))
            break;
    }
    if (rename(path, aside)) {
        pg_log(PG_LOG_ERROR, "store: cannot set %s aside: %s", path, strerror(errno));
        return;
    }
    snprintf(log, sizeof log, "%s-wal", path);
    snprintf(log_aside, sizeof log_aside, "%s-wal", aside);
    (void)rename(log, log_aside); /* there is usually none */
    pg_log(PG_LOG_WARNING, "store: %s is damaged (%s); it is now %s, and an empty store begins",
           path, cause, aside);
}
