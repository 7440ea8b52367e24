#include "store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "util/random.h"

static pg_lane *reading_lane, *writing_lane;
static pthread_once_t lanes_once = PTHREAD_ONCE_INIT;

static void start_lanes(void)
{
    reading_lane = pg_lane_new("disk reads");
    writing_lane = pg_lane_new("disk writes");
}

pg_lane *pg_disk_writing_lane(void)
{
    pthread_once(&lanes_once, start_lanes);
    return writing_lane;
}

pg_disk_file *pg_disk_open(pg_str path)
{
    pg_disk_file *file = PG_NEW(pg_disk_file);

    pthread_once(&lanes_once, start_lanes);
    *file = (pg_disk_file){.lane = reading_lane, .path = pg_str_dup(path), .fd = -1};
    return file;
}

pg_disk_file *pg_disk_draft(pg_str directory)
{
    pg_disk_file *file = PG_NEW(pg_disk_file);
    size_t size = directory.len + PG_DISK_NAME_LEN + 2;

    *file = (pg_disk_file){
        .lane = pg_disk_writing_lane(), .path = pg_alloc(size), .fd = -1, .is_draft = true};
    snprintf(file->path, size, "%.*s/%016" PRIx64 "%016" PRIx64, PG_STR_ARG(directory), pg_random(),
             pg_random());
    return file;
}

static void run_closing(pg_lane_job *job)
{
    pg_disk_file *file = PG_OWNER(job, pg_disk_file, closing);

    if (file->fd >= 0 && file->is_draft)
        unlink(file->path);
    if (file->fd >= 0)
        close(file->fd);
    free(file->path);
    free(file);
}

void pg_disk_close(pg_disk_file *file)
{
    if (!file)
        return;
    file->closing.run = run_closing;
    pg_lane_give(file->lane, &file->closing);
}

static bool is_usable(pg_disk_file *file)
{
    if (file->fd < 0 && !file->error) {
        int flags = file->is_draft ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY;
        file->fd = open(file->path, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
        file->error = file->fd < 0 ? errno : 0;
    }
    return !file->error;
}

int pg_disk_read(pg_disk_file *file, uint64_t offset, size_t size, pg_buf *out)
{
    if (!pg_buf_reserve(out, size))
        return ENOMEM;
    while (is_usable(file) && out->len < size) {
        ssize_t count =
            pread(file->fd, out->ptr + out->len, size - out->len, (off_t)(offset + out->len));
        if (count <= 0)
            return count ? errno : 0;
        out->len += (size_t)count;
    }
    return file->error;
}

int pg_disk_append(pg_disk_file *file, pg_str data)
{
    uint64_t start = file->size;

    while (is_usable(file) && data.len) {
        ssize_t count = write(file->fd, data.ptr, data.len);
        if (count < 0)
            return file->error = errno;
        file->size += (size_t)count;
        data = pg_str_after(data, (size_t)count);
    }
    /* Only a head start: a long fsync at the end would hold up every other upload. */
    if (!file->error)
        sync_file_range(file->fd, (off_t)start, 0, SYNC_FILE_RANGE_WRITE);
    return file->error;
}

int pg_disk_sync_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = fd < 0 || fsync(fd) ? errno : 0;

    if (fd >= 0)
        close(fd);
    return error == EINVAL ? 0 : error; /* some file systems have nothing to sync */
}

int pg_disk_keep(pg_disk_file *file)
{
    if (!is_usable(file))
        return file->error;
    char *directory = pg_str_dup((pg_str){file->path, strlen(file->path) - PG_DISK_NAME_LEN});
    file->error = fsync(file->fd) ? errno : pg_disk_sync_directory(directory);
    file->is_draft = file->error != 0;
    free(directory);
    return file->error;
}

bool pg_disk_is_full(int error)
{
    return error == ENOSPC || error == EDQUOT || error == EFBIG;
}

pg_disk_room pg_disk_room_at(const char *path)
{
    struct statvfs disk;

    if (statvfs(path, &disk) || !disk.f_blocks)
        return (pg_disk_room){INFINITY, INFINITY};
    double block = (double)disk.f_frsize;
    return (pg_disk_room){(double)disk.f_bavail * block, (double)disk.f_blocks * block};
}
