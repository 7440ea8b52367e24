#include "util/log.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_BUFFERED (4 * PG_MIB)
/* For warnings and above, so that a flood of routine lines does not cost the one that matters. */
#define RESERVE PG_MIB
/* At the stop, for a reader that takes nothing, and for one that is merely slow. */
#define STALL_SECONDS 2
#define MAX_STOP_SECONDS 10

static _Atomic pg_log_level threshold = PG_LOG_INFO;
static _Atomic pg_log_format line_format = PG_LOG_AS_TEXT;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool running, stopping;
    pg_buf lines;
    atomic_size_t dropped, writes;
    atomic_bool is_mid_line;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

void pg_log_set_level(pg_log_level level)
{
    threshold = level;
}

void pg_log_set_format(pg_log_format format)
{
    line_format = format;
}

bool pg_log_enabled(pg_log_level level)
{
    return level >= atomic_load_explicit(&threshold, memory_order_relaxed);
}

size_t pg_log_dropped(void)
{
    return writer.dropped;
}

/* A pipe takes up to PIPE_BUF bytes whole or not at all. So an exit leaves no half of a line, and
 * another process on the same pipe never lands inside one. */
static size_t next_write_size(pg_str text)
{
    size_t most = PG_MIN(text.len, PIPE_BUF);
    const char *last_end = memrchr(text.ptr, '\n', most);

    return last_end ? (size_t)(last_end + 1 - text.ptr) : most;
}

/* Returns what could not be written, and then errno says why. */
static pg_str write_all(pg_str text)
{
    while (text.len) {
        ssize_t written = write(STDERR_FILENO, text.ptr, next_write_size(text));
        if (written > 0) {
            writer.is_mid_line = text.ptr[written - 1] != '\n';
            text = pg_str_after(text, (size_t)written);
            writer.writes++;
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (written == 0 || errno != EINTR) {
            break;
        }
    }
    return text;
}

/* The same, after ending a line that a full disk has cut short. */
static pg_str write_lines(pg_str lines)
{
    return lines.len && writer.is_mid_line && write_all(PG_STR("\n")).len ? lines
                                                                          : write_all(lines);
}

/* `error` is that of a failed write, or 0. Returns whether the notice was written. */
static bool write_drop_notice(size_t count, int error)
{
    char message[160], number[24];
    pg_buf line = {0};

    snprintf(message, sizeof message, "dropped %zu log lines: %s", count,
             error ? strerror(error) : "the reader is too slow");
    snprintf(number, sizeof number, "%zu", count);
    pg_log_field field = {PG_STR("dropped"), pg_str_of(number), true};
    pg_log_add_line(&line, line_format,
                    &(pg_log_entry){PG_LOG_WARNING, pg_str_of(message), &field, 1});
    bool is_written = !line.failed && !write_lines(pg_buf_str(&line)).len;
    pg_buf_free(&line);
    return is_written;
}

static void *run_writer(void *unused PG_UNUSED)
{
    size_t reported = 0;
    int error = 0; /* since the last notice */

    for (bool running = true; running;) {
        pthread_mutex_lock(&writer.lock);
        while (!writer.stopping && !writer.lines.len)
            pthread_cond_wait(&writer.changed, &writer.lock);
        pg_buf lines = writer.lines;
        size_t dropped = writer.dropped;
        writer.lines = (pg_buf){0};
        running = lines.len > 0;
        writer.running = running;
        pthread_mutex_unlock(&writer.lock);

        pg_str lost = write_lines(pg_buf_str(&lines));
        if (lost.len) {
            error = errno;
            writer.dropped += pg_str_count(lost, '\n');
        } else if (dropped > reported && write_drop_notice(dropped - reported, error)) {
            reported = dropped;
            error = 0;
        }
        pg_buf_free(&lines);
    }
    return NULL;
}

void pg_log_start(void)
{
    pthread_mutex_lock(&writer.lock);
    if (!writer.running && !writer.stopping)
        writer.running = pthread_create(&writer.thread, NULL, run_writer, NULL) == 0;
    pthread_mutex_unlock(&writer.lock);
}

void pg_log_stop(void)
{
    pthread_mutex_lock(&writer.lock);
    bool must_join = writer.running && !writer.stopping;
    writer.stopping = true;
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);

    for (int waited = 0; must_join && waited < MAX_STOP_SECONDS; waited += STALL_SECONDS) {
        size_t writes = writer.writes;
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += STALL_SECONDS;
        if (pthread_timedjoin_np(writer.thread, NULL, &deadline) == 0 || writes == writer.writes)
            return;
    }
}

void pg_log_write(const pg_log_entry *entry)
{
    size_t room = MAX_BUFFERED + (entry->level >= PG_LOG_WARNING ? RESERVE : 0);
    pg_buf line = {0};

    pg_log_add_line(&line, line_format, entry);
    pthread_mutex_lock(&writer.lock);
    if (!line.failed && !writer.running) {
        write_lines(pg_buf_str(&line));
    } else if (line.failed || writer.lines.len + line.len > room ||
               !pg_buf_reserve(&writer.lines, line.len)) {
        writer.dropped++;
    } else {
        pg_buf_add(&writer.lines, pg_buf_str(&line));
        pthread_cond_signal(&writer.changed);
    }
    pthread_mutex_unlock(&writer.lock);
    pg_buf_free(&line);
}

void pg_log_text(pg_log_level level, pg_str message)
{
    if (pg_log_enabled(level))
        pg_log_write(&(pg_log_entry){.level = level, .message = message});
}

void pg_log(pg_log_level level, const char *format, ...)
{
    if (!pg_log_enabled(level))
        return;
    char message[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    pg_log_text(level, pg_str_of(message));
}
