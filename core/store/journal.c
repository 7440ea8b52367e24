#include "store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "util/buf.h"

#define MAX_BUFFERED (8 * PG_MIB)
#define MAX_SIGNATURE 64
/* The writer looks this often, so that no request pays for waking it. */
#define BATCH_MS 100
#define MAX_CLOSE_MS 2000

static struct {
    pthread_mutex_t lock;
    pthread_cond_t closed;
    pthread_t thread;
    bool is_open, is_closing;
    pg_buf lines;
    size_t unwritten; /* lines, here and with the writer */
    pg_journal_losses losses;

    /* The writer's own, once it runs. */
    int fd;
    uint64_t max_size;
    bool is_mid_line;
} journal = {.lock = PTHREAD_MUTEX_INITIALIZER, .closed = PTHREAD_COND_INITIALIZER};

static struct timespec deadline_after(long ms)
{
    struct timespec time;

    clock_gettime(CLOCK_REALTIME, &time);
    long nanoseconds = time.tv_nsec + ms % 1000 * 1000000;
    return (struct timespec){time.tv_sec + ms / 1000 + nanoseconds / 1000000000,
                             nanoseconds % 1000000000};
}

/* Asks each time, since the file may have been emptied, or have another writer. */
static pg_str lines_that_fit(pg_str lines)
{
    struct stat file;
    uint64_t size = fstat(journal.fd, &file) == 0 ? (uint64_t)file.st_size : 0;
    uint64_t room = journal.max_size - PG_MIN(size, journal.max_size);
    const char *last_end = memrchr(lines.ptr, '\n', PG_MIN(lines.len, room));

    return (pg_str){lines.ptr, last_end ? (size_t)(last_end + 1 - lines.ptr) : 0};
}

/* Returns how much was written. If that is not all, errno says why. */
static size_t write_all(pg_str text)
{
    size_t done = 0;

    while (done < text.len) {
        ssize_t written = write(journal.fd, text.ptr + done, text.len - done);
        if (written <= 0)
            break;
        done += (size_t)written;
        journal.is_mid_line = text.ptr[done - 1] != '\n';
    }
    return done;
}

static pg_journal_losses write_lines(pg_str lines)
{
    pg_str fitting = lines_that_fit(lines);
    bool may_begin = fitting.len && (!journal.is_mid_line || write_all(PG_STR("\n")));
    size_t done = may_begin ? write_all(fitting) : 0;
    int error = done < fitting.len ? errno : EFBIG;

    return (pg_journal_losses){pg_str_count(pg_str_after(lines, done), '\n'), error};
}

/* With the lock. */
static void add_losses(pg_journal_losses more)
{
    if (more.dropped)
        journal.losses = (pg_journal_losses){journal.losses.dropped + more.dropped, more.error};
}

static void *run_writer(void *unused PG_UNUSED)
{
    sigset_t all;

    /* SIGXFSZ among them, which would end the process in place of failing a write. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_mutex_lock(&journal.lock);
    while (!journal.is_closing || journal.lines.len) {
        struct timespec deadline = deadline_after(BATCH_MS);
        if (!journal.is_closing)
            pthread_cond_timedwait(&journal.closed, &journal.lock, &deadline);
        pg_buf lines = journal.lines;
        size_t count = journal.unwritten;
        journal.lines = (pg_buf){0};
        pthread_mutex_unlock(&journal.lock);

        pg_journal_losses losses = count ? write_lines(pg_buf_str(&lines)) : (pg_journal_losses){0};
        pg_buf_free(&lines);
        pthread_mutex_lock(&journal.lock);
        journal.unwritten -= count;
        add_losses(losses);
    }
    pthread_mutex_unlock(&journal.lock);
    return NULL;
}

/* Returns 0 or an errno. */
static int look_at_contents(pg_str signature)
{
    struct stat file;
    char start[MAX_SIGNATURE], last = '\n';

    if (fstat(journal.fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0)
        return 0;
    ssize_t len = pread(journal.fd, start, PG_MIN(signature.len, sizeof start), 0);
    if (len < 0 || pread(journal.fd, &last, 1, file.st_size - 1) < 0)
        return errno;
    journal.is_mid_line = last != '\n';
    pg_str first = {start, (size_t)len};
    pg_str first_line = pg_str_split(&first, '\n');
    return first_line.len && pg_str_starts(signature, first_line) ? 0 : EILSEQ;
}

int pg_journal_open(const char *path, pg_str signature, uint64_t max_size)
{
    /* With reading, a named pipe opens before anyone is at its other end. */
    journal.fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0600);
    if (journal.fd < 0)
        return errno;
    journal.max_size = max_size;
    int error = look_at_contents(signature);
    if (!error)
        error = pthread_create(&journal.thread, NULL, run_writer, NULL);
    if (error)
        close(journal.fd);
    journal.is_open = !error;
    return error;
}

void pg_journal_add(pg_str line)
{
    pthread_mutex_lock(&journal.lock);
    if (journal.lines.len + line.len <= MAX_BUFFERED && pg_buf_reserve(&journal.lines, line.len)) {
        pg_buf_add(&journal.lines, line);
        journal.unwritten++;
    } else {
        add_losses((pg_journal_losses){1, ENOBUFS});
    }
    pthread_mutex_unlock(&journal.lock);
}

pg_journal_losses pg_journal_get_losses(void)
{
    pthread_mutex_lock(&journal.lock);
    pg_journal_losses losses = journal.losses;
    pthread_mutex_unlock(&journal.lock);
    return losses;
}

void pg_journal_close(void)
{
    struct timespec deadline = deadline_after(MAX_CLOSE_MS);

    if (!journal.is_open)
        return;
    journal.is_open = false;
    pthread_mutex_lock(&journal.lock);
    journal.is_closing = true;
    pthread_cond_signal(&journal.closed);
    pthread_mutex_unlock(&journal.lock);

    if (pthread_timedjoin_np(journal.thread, NULL, &deadline) == 0) {
        close(journal.fd);
        return;
    }
    pthread_mutex_lock(&journal.lock);
    add_losses((pg_journal_losses){journal.unwritten, ENOBUFS});
    pthread_mutex_unlock(&journal.lock);
}
