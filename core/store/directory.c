#include "store/directory.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/disk.h"

/* Returns 0 or an errno. */
static int make_with_parents(char *path)
{
    int error = 0;

    for (char *end = path; *end;) {
        char *parent_end = end;
        end = strchrnul(end + 1, '/');
        char after = *end;
        *end = '\0';
        if (mkdir(path, 0700) == 0) {
            char *parent = pg_str_dup((pg_str){path, (size_t)(parent_end - path) + 1});
            pg_disk_sync_directory(*parent_end == '/' ? parent : ".");
            free(parent);
        } else if (errno != EEXIST && !error) {
            error = errno;
        }
        *end = after;
    }
    return error;
}

const char *pg_directory_claim(char *path, bool is_private)
{
    int error = make_with_parents(path);
    struct stat status;

    if (lstat(path, &status))
        return strerror(error ? error : errno);
    if (S_ISLNK(status.st_mode))
        return "it is a symbolic link; name the directory itself";
    if (!S_ISDIR(status.st_mode))
        return "it is not a directory";
    if (status.st_uid != geteuid() && (is_private || status.st_uid != 0))
        return "it belongs to another user";
    if (is_private && status.st_mode & 077 && chmod(path, 0700))
        return strerror(errno);
    if (!is_private && status.st_uid != 0 && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
        return "every user may replace what is in it; run chmod o-w on it";
    return NULL;
}

int pg_directory_list(const char *path, pg_buf *names)
{
    DIR *directory = opendir(path);

    if (!directory)
        return errno;
    for (const struct dirent *entry; errno = 0, (entry = readdir(directory));) {
        if (entry->d_name[0] != '.')
            pg_buf_add(names, (pg_str){entry->d_name, strlen(entry->d_name) + 1});
    }
    int error = names->failed ? ENOMEM : errno;
    closedir(directory);
    return error;
}
