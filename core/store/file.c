#include "store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define READ_SIZE (16 * PG_KIB)

static const char *read_all(int fd, size_t max_size, pg_buf *contents)
{
    struct stat status;

    if (fstat(fd, &status) || !S_ISREG(status.st_mode))
        return "it is not a regular file";
    while (contents->len <= max_size) {
        if (!pg_buf_reserve(contents, READ_SIZE))
            return uv_strerror(UV_ENOMEM);
        ssize_t count = read(fd, contents->ptr + contents->len, READ_SIZE);
        if (count <= 0)
            return count ? uv_strerror(-errno) : NULL;
        contents->len += (size_t)count;
    }
    return "it is too large";
}

const char *pg_file_read(const char *path, size_t max_size, pg_buf *contents)
{
    /* Opening a pipe would otherwise wait for a writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return uv_strerror(-errno);
    const char *problem = read_all(fd, max_size, contents);
    close(fd);
    return problem;
}
