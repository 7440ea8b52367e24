/* Prepares the process, then hands the command line to the Lua runtime on the control thread. */
#include <curl/curl.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/lane.h"
#include "script/vm.h"
#include "util/log.h"

#define MAX_OPEN_FILES 1048576
#define EXPECTED_OPEN_FILES 16384

/* Each stream holds two descriptors, and the usual soft limit is 1024. */
static void raise_open_file_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= MAX_OPEN_FILES)
        return;
    limit.rlim_cur = PG_MIN(limit.rlim_max, MAX_OPEN_FILES);
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* Once a process has threads, Linux stalls it for milliseconds each time that its table of
 * descriptors doubles. The table never shrinks. */
static void grow_descriptor_table(void)
{
    int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, EXPECTED_OPEN_FILES - 1);

    if (fd >= 0)
        close(fd);
}

/* For builds without mimalloc. By default glibc gives each large request body back to the kernel,
 * and faults the next one in page by page. */
static void keep_freed_memory(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 4 * PG_MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * PG_MIB);
#endif
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is then as a full disk */
    raise_open_file_limit();
    grow_descriptor_table();
    keep_freed_memory();
    curl_global_init(CURL_GLOBAL_DEFAULT);

    pg_str *args = pg_alloc((size_t)argc * sizeof *args);
    for (int i = 1; i < argc; i++)
        args[i - 1] = pg_str_of(argv[i]);
    int status = pg_vm_run(0, "perigee.cli", args, argc - 1);
    free(args);

    pg_lane_stop_all();
    pg_log_stop();
    curl_global_cleanup();
    return status;
}
