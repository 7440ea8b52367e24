#include "net/descriptors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/loop.h"

#define STEPS_IN_LIMIT 32
#define MIN_STEP 4
#define MAX_STEP 256
/* prlimit can change the limit at any time. */
#define FRESH_MS 1000

_Thread_local bool (*pg_descriptors_shed)(void);

static _Thread_local int limit;
static _Thread_local uint64_t fresh_until;

static int ceiling_of(pg_descriptor_use use)
{
    return limit - (int)use * PG_MIN(PG_MAX(limit / STEPS_IN_LIMIT, MIN_STEP), MAX_STEP);
}

static bool is_within(int fd, pg_descriptor_use use)
{
    struct rlimit current;

    if (fd < ceiling_of(use) && pg_loop_now() < fresh_until)
        return true;
    bool is_known = getrlimit(RLIMIT_NOFILE, &current) == 0 && current.rlim_cur < INT_MAX;
    limit = is_known ? (int)current.rlim_cur : INT_MAX;
    fresh_until = pg_loop_now() + FRESH_MS;
    return fd < ceiling_of(use);
}

/* A copy of `fd` within the share, or -1. */
static int copy_within(int fd, pg_descriptor_use use)
{
    do {
        int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (copy >= 0 && is_within(copy, use))
            return copy;
        if (copy >= 0)
            close(copy);
    } while (pg_descriptors_shed && pg_descriptors_shed());
    return -1;
}

bool pg_descriptors_make_room(pg_descriptor_use use)
{
    int probe = copy_within(uv_backend_fd(&pg_this_loop->uv), use);

    if (probe >= 0)
        close(probe);
    return probe >= 0;
}

bool pg_descriptors_admit(int *fd, pg_descriptor_use use)
{
    if (is_within(*fd, use))
        return true;
    int moved = copy_within(*fd, use);
    if (moved < 0)
        return false;
    close(*fd);
    *fd = moved;
    return true;
}

int pg_descriptors_seat_guest(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, PG_MAX(ceiling_of(PG_FOR_LEGS), 0));

    if (copy < 0 || is_within(copy, PG_FOR_GUESTS))
        return copy;
    close(copy);
    return -1;
}

bool pg_is_shortage(const char *cause)
{
    static const int errors[] = {UV_EMFILE, UV_ENFILE, UV_ENOBUFS, UV_ENOMEM, UV_EAGAIN};

    for (size_t i = 0; i < PG_COUNT(errors); i++) {
        if (strcmp(cause, uv_strerror(errors[i])) == 0)
            return true;
    }
    return false;
}
