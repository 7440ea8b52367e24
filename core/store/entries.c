#include "store/entries.h"

#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "store/disk.h"
#include "store/entry_file.h"
#include "store/statements.h"
#include "store/usage.h"
#include "store/vectors.h"
#include "util/clock.h"
#include "util/hash.h"

#define MAX_TAGS 8
#define MAX_UNSAVED_USES 1024
#define ROW_BYTES 128 /* about what SQLite adds to an entry */
#define SWEEP_SECONDS 1
#define REOPEN_SECONDS 1
/* A deletion is written to the log first, and so needs room: several times what it frees. */
#define SPARE_DISK_BYTES (16.0 * PG_MIB)
#define LOG_BYTES_FOR_A_BYTE 8

/* What commit_and_forget reads, and the statement that deletes the same rows. */
#define REMOVE(condition, ...)                                                                     \
    (pg_statements_add(&db, "SELECT id, store, bytes FROM entries WHERE " condition, __VA_ARGS__), \
     pg_statements_add(&db, "DELETE FROM entries WHERE " condition, __VA_ARGS__))

/* The same for any number of rows, committed in steps that the disk has room for. Adds to `*count`.
 */
#define REMOVE_ALL(count, condition, kinds, ...)                                                 \
    for (removal step = first_step(); step.rows; step = finish_step(step, count))                \
    REMOVE("id IN (SELECT id FROM entries WHERE " condition " LIMIT ?)", kinds "n", __VA_ARGS__, \
           step.rows)

typedef struct {
    double rows; /* -1 for all, and 0 when it is over */
    double bytes;
} removal;

static char directory[PATH_MAX]; /* empty for memory */
static double max_bytes;

static pg_statements db;
static pg_vectors *vectors;
static int lock_fd = -1;
static pg_sql_failure why_closed;
static double reopen_at, sweep_at, total_bytes;
static double last_tick;         /* ids and uses are numbered from one count */
static _Atomic double unindexed; /* the highest id that may not be in the index yet, or 0 */
static double unsaved_uses[MAX_UNSAVED_USES]; /* ids */
static size_t unsaved_count;
static pg_buf partition_name;

void pg_entries_configure(const char *path, double bytes)
{
    snprintf(directory, sizeof directory, "%s", path ? path : "");
    max_bytes = bytes;
}

bool pg_entries_are_indexing(void)
{
    return unindexed > 0;
}

static bool is_damaged(void)
{
    return db.failure.kind && strcmp(db.failure.kind, "damaged") == 0;
}

/* For housekeeping, which must not keep a full disk from being read. */
static void excuse_failure(void)
{
    if (!is_damaged())
        db.failure.kind = NULL;
}

/* SQLite checks its own structure, but not what a row holds. */
static double checksum(pg_str key, pg_str value)
{
    return (double)(pg_hash_xxh64(value, pg_hash_xxh64(key, 0)) >> 11);
}

static pg_str partition_of(pg_str store, pg_str partition)
{
    pg_buf_clear(&partition_name);
    pg_buf_add(&partition_name, store);
    pg_buf_add_char(&partition_name, '/');
    pg_buf_add(&partition_name, partition);
    if (partition_name.failed)
        pg_sql_fail(&db.failure, "error", "out of memory");
    return pg_buf_str(&partition_name);
}

/* Commits, and takes what REMOVE has deleted out of the index and the totals. Returns how many. */
static double commit_and_forget(void)
{
    size_t count = 0;

    pg_statements_commit(&db);
    for (pg_sql_item row[3]; pg_statements_row(&db, row, 3); count++) {
        pg_vectors_remove(vectors, (int64_t)row[0].number);
        pg_usage_add(row[1].text, -1, -row[2].number);
        total_bytes -= row[2].number;
    }
    return (double)count;
}

static pg_disk_room disk_room(void)
{
    return *directory ? pg_disk_room_at(directory) : (pg_disk_room){INFINITY, INFINITY};
}

static removal first_step(void)
{
    double bytes = disk_room().free / LOG_BYTES_FOR_A_BYTE;

    return (removal){bytes >= total_bytes ? -1 : 1, bytes};
}

/* Returns the next, which is sized by the rows of this one. */
static removal finish_step(removal step, double *count)
{
    double before = total_bytes, removed = commit_and_forget();

    *count += removed;
    if (step.rows < 0 || removed < step.rows || db.failure.kind)
        return (removal){0};
    step.rows = fmax(1, floor(step.rows * fmin(2, step.bytes / (before - total_bytes))));
    return step;
}

static bool leaves_room_to_delete(double bytes)
{
    pg_disk_room room = disk_room();

    return room.free - bytes >= fmin(SPARE_DISK_BYTES, room.size / 2);
}

static void save_uses(void)
{
    if (!unsaved_count || db.failure.kind)
        return;
    for (size_t i = 0; i < unsaved_count; i++)
        pg_statements_add(&db, "UPDATE entries SET used = ? WHERE id = ?", "nn", ++last_tick,
                          unsaved_uses[i]);
    unsaved_count = 0;
    pg_statements_commit(&db);
    excuse_failure();
}

static void note_use(double id)
{
    if (unsaved_count == MAX_UNSAVED_USES)
        save_uses();
    if (unsaved_count < MAX_UNSAVED_USES)
        unsaved_uses[unsaved_count++] = id;
}

static void sweep(double now)
{
    if (db.failure.kind)
        return;
    sweep_at = pg_clock_monotonic() + SWEEP_SECONDS;
    double count = 0;
    REMOVE_ALL(&count, "expires <= ?", "n", now);
    excuse_failure();
}

/* The last use of those that must go to free `excess` bytes, besides the entry `spared`. */
static double find_cutoff(double excess, double spared)
{
    double cutoff = 0;

    while (excess > 0) {
        double before = cutoff;
        pg_statements_run(&db,
                          "SELECT used, bytes FROM entries WHERE used > ? AND id != ?"
                          " ORDER BY used LIMIT 16",
                          "nn", cutoff, spared);
        for (pg_sql_item row[2]; excess > 0 && pg_statements_row(&db, row, 2);) {
            cutoff = row[0].number;
            excess -= row[1].number;
        }
        if (cutoff <= before)
            break;
    }
    return cutoff;
}

/* Adds the statements that make room for `bytes` under the call's key, but does not run them. */
static void plan_room(const pg_entries_call *call, double bytes)
{
    pg_sql_item old[2] = {0};

    if (total_bytes + bytes > max_bytes) {
        sweep(call->now);
        save_uses();
    }
    pg_statements_run(&db, "SELECT id, bytes FROM entries WHERE store = ? AND key = ?", "ss",
                      call->name, call->key);
    if (!pg_statements_row(&db, old, 2))
        old[0].number = old[1].number = 0;
    double cutoff = find_cutoff(total_bytes + bytes - old[1].number - max_bytes, old[0].number);
    if (old[0].number > 0)
        REMOVE("id = ?", "n", old[0].number);
    if (cutoff > 0)
        REMOVE("used <= ?", "n", cutoff);
}

static void set(const pg_entries_call *call)
{
    pg_str partition = partition_of(call->name, call->partition);
    /* The key is in an index too. */
    size_t size = ROW_BYTES + 2 * (call->name.len + call->key.len) + call->value.len +
                  call->tags.len + call->partition.len + call->vector.len;
    double bytes =
        (double)(size + (call->vector.ptr ? pg_vectors_cost(partition, call->vector) : 0));
    double expires = call->now + call->ttl;

    if (bytes > max_bytes)
        pg_sql_fail(&db.failure, "error", "the entry is larger than --semantic-cache-size");
    else if (!leaves_room_to_delete(bytes))
        pg_sql_fail(&db.failure, "full", "the disk is full");
    else if (!pg_usage_add(call->name, 0, 0))
        pg_sql_fail(&db.failure, "error", "%d stores have entries already", PG_MAX_STORES);
    if (db.failure.kind)
        return;
    plan_room(call, bytes);
    double id = ++last_tick;
    pg_statements_add(&db, "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", "nsssnnn", id,
                      call->name, call->key, call->tags, bytes, id, expires);
    pg_statements_add(
        &db, "INSERT INTO contents VALUES (?, ?, CAST(? AS BLOB), ?, CAST(? AS BLOB))", "nssns", id,
        call->partition, call->vector, checksum(call->key, call->value), call->value);
    if (call->vector.ptr && !pg_vectors_add(vectors, (int64_t)id, partition, call->vector, expires))
        pg_sql_fail(&db.failure, "error", "out of memory");
    commit_and_forget();
    if (db.failure.kind) {
        pg_vectors_remove(vectors, (int64_t)id);
        return;
    }
    pg_usage_add(call->name, 1, bytes);
    total_bytes += bytes;
}

/* Of an id, a key, a value and a checksum. */
static bool read_entry(pg_sql_item row[4])
{
    if (!pg_statements_row(&db, row, 4))
        return false;
    if (checksum(row[1].text, row[2].text) != row[3].number)
        pg_sql_fail(&db.failure, "damaged", "an entry fails its checksum");
    return !db.failure.kind;
}

static void get(const pg_entries_call *call, pg_buf *results)
{
    pg_sql_item row[4];

    pg_statements_run(&db,
                      "SELECT id, ?2, value, checksum FROM entries LEFT JOIN contents USING (id)"
                      " WHERE store = ?1 AND key = ?2 AND (expires IS NULL OR expires > ?3)",
                      "ssn", call->name, call->key, call->now);
    if (read_entry(row)) {
        pg_sql_pack(results, row[2]);
        note_use(row[0].number);
    }
}

static void pack_number(pg_buf *results, double number)
{
    pg_sql_pack(results, (pg_sql_item){PG_SQL_NUMBER, .number = number});
}

static void delete_key(const pg_entries_call *call, pg_buf *results)
{
    REMOVE("store = ? AND key = ? AND expires <= ?", "ssn", call->name, call->key, call->now);
    commit_and_forget();
    REMOVE("store = ? AND key = ?", "ss", call->name, call->key);
    pack_number(results, commit_and_forget());
}

static void purge(const pg_entries_call *call, pg_buf *results)
{
    pg_str lines[MAX_TAGS], rest = pg_str_after(call->tags, 1);

    /* Each has the line break on both its sides. Any entry has a lone one. */
    for (size_t i = 0; i < MAX_TAGS; i++) {
        pg_str tag = rest.len ? pg_str_split(&rest, '\n') : PG_STR_NONE;
        lines[i] = tag.ptr ? (pg_str){tag.ptr - 1, tag.len + 2} : PG_STR("\n");
    }
    sweep(call->now);
    double count = 0;
    REMOVE_ALL(
        &count,
        "store = ? AND instr(tags, ?) AND instr(tags, ?) AND instr(tags, ?) AND instr(tags, ?)"
        " AND instr(tags, ?) AND instr(tags, ?) AND instr(tags, ?) AND instr(tags, ?)",
        "sssssssss", call->name, lines[0], lines[1], lines[2], lines[3], lines[4], lines[5],
        lines[6], lines[7]);
    pack_number(results, count);
}

static double check_vector(int64_t id, void *context)
{
    const pg_str *wanted = context;
    pg_sql_item stored;

    pg_statements_run(&db, "SELECT vector FROM contents WHERE id = ?", "n", (double)id);
    if (pg_statements_row(&db, &stored, 1) && stored.text.len == wanted->len &&
        pg_vector_is_valid(stored.text))
        return pg_vector_cosine(stored.text, *wanted);
    pg_sql_fail(&db.failure, "damaged", "a vector is missing or garbled");
    return NAN;
}

static void search(const pg_entries_call *call, pg_buf *results)
{
    pg_vector_match matches[PG_VECTORS_MAX_LIMIT];
    pg_str wanted = call->vector;
    pg_vector_query query = {
        .partition = partition_of(call->name, call->partition),
        .vector = wanted,
        .threshold = call->threshold,
        .now = call->now,
        .limit = call->limit,
        .check = check_vector,
        .context = &wanted,
    };
    int count = pg_vectors_search(vectors, &query, matches);

    if (count < 0)
        pg_sql_fail(&db.failure, "error", "out of memory");
    for (int i = 0; i < count; i++) {
        pg_sql_item row[4];
        pg_statements_run(&db,
                          "SELECT id, key, value, checksum FROM entries JOIN contents USING (id)"
                          " WHERE id = ?",
                          "n", (double)matches[i].id);
        if (!read_entry(row))
            continue;
        pg_sql_pack(results, row[1]);
        pg_sql_pack(results, row[2]);
        pack_number(results, matches[i].similarity);
    }
    for (int i = count; i-- > 0;)
        note_use((double)matches[i].id);
}

/* The newest first, and few enough that the calls behind this one hardly wait. */
static void index_more(void)
{
    bool has_rows = false;

    pg_statements_run(&db,
                      "SELECT id, store, partition, vector, expires"
                      " FROM entries JOIN contents USING (id) WHERE id <= ?"
                      " ORDER BY id DESC LIMIT 256",
                      "n", (double)unindexed);
    for (pg_sql_item row[5]; pg_statements_row(&db, row, 5); has_rows = true) {
        double expires = row[4].kind == PG_SQL_NUMBER ? row[4].number : INFINITY;
        bool has_vector = row[3].kind != PG_SQL_NULL;
        if (row[0].number > unindexed || (has_vector && !pg_vector_is_valid(row[3].text)))
            pg_sql_fail(&db.failure, "damaged", "a vector is garbled");
        else if (has_vector &&
                 !pg_vectors_add(vectors, (int64_t)row[0].number,
                                 partition_of(row[1].text, row[2].text), row[3].text, expires))
            pg_sql_fail(&db.failure, "error", "out of memory");
        else
            unindexed = row[0].number - 1;
    }
    if (!has_rows && !db.failure.kind)
        unindexed = 0;
}

static void close_file(void)
{
    pg_sql_close(db.sql);
    db.sql = NULL;
    pg_statements_free(&db);
    pg_buf_free(&partition_name);
    pg_vectors_free(vectors);
    vectors = NULL;
    pg_usage_clear();
    unsaved_count = 0;
    total_bytes = last_tick = 0;
    unindexed = 0;
}

static void take_stock(void)
{
    pg_statements_run(&db,
                      "SELECT store, count(*), total(bytes), max(id), max(used)"
                      " FROM entries GROUP BY store",
                      "");
    for (pg_sql_item row[5]; pg_statements_row(&db, row, 5);) {
        pg_usage_add(row[0].text, row[1].number, row[2].number);
        total_bytes += row[2].number;
        unindexed = fmax(unindexed, row[3].number);
        last_tick = fmax(last_tick, fmax(row[3].number, row[4].number));
    }
}

static void open_file(double now)
{
    db.failure.kind = NULL;
    if (*directory && lock_fd < 0)
        lock_fd = pg_entry_file_lock(directory, &db.failure);
    if (!db.failure.kind)
        db.sql = pg_entry_file_open(*directory ? directory : NULL, &db.failure);
    vectors = pg_vectors_new(pg_dot_available()[0]);
    take_stock();
    sweep(now);
    if (!db.failure.kind) { /* the bound may be lower than it was */
        double cutoff = find_cutoff(total_bytes - max_bytes, 0), count = 0;
        REMOVE_ALL(&count, "used <= ?", "n", cutoff);
        excuse_failure();
    }
    if (db.failure.kind) {
        why_closed = db.failure;
        reopen_at = pg_clock_monotonic() + REOPEN_SECONDS;
        close_file();
    }
}

static void close_for_good(void)
{
    save_uses();
    close_file();
    if (lock_fd >= 0)
        close(lock_fd);
    lock_fd = -1;
    why_closed = (pg_sql_failure){"error", "the store is closed"};
    reopen_at = INFINITY;
}

static void attempt(const pg_entries_call *call, pg_buf *results)
{
    if (!db.sql && pg_clock_monotonic() >= reopen_at)
        open_file(call->now);
    if (!db.sql) {
        db.failure = why_closed;
        return;
    }
    if (unindexed > 0)
        index_more();
    if (pg_clock_monotonic() >= sweep_at)
        sweep(call->now);
    if (call->verb == PG_ENTRIES_GET)
        get(call, results);
    else if (call->verb == PG_ENTRIES_SET)
        set(call);
    else if (call->verb == PG_ENTRIES_DELETE)
        delete_key(call, results);
    else if (call->verb == PG_ENTRIES_PURGE)
        purge(call, results);
    else if (call->verb == PG_ENTRIES_SEARCH)
        search(call, results);
}

void pg_entries_run(const pg_entries_call *call, pg_buf *results, pg_sql_failure *failure)
{
    db.failure.kind = NULL;
    if (call->verb == PG_ENTRIES_CLOSE) {
        close_for_good();
        return;
    }
    attempt(call, results);
    if (is_damaged() && *directory) {
        close_file();
        pg_entry_file_set_aside(directory, db.failure.message);
        reopen_at = 0;
        pg_buf_clear(results);
        attempt(call, results);
        why_closed.kind = "error"; /* so a file that cannot be renamed is not tried on each call */
    }
    if (results->failed)
        pg_sql_fail(&db.failure, "error", "out of memory");
    *failure = db.failure;
}
