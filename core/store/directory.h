/* Directories of stored data. These wait for the disk. */
#pragma once

#include "util/buf.h"

/* Makes it and its parents if need be. Returns why it is not safe to use, or NULL. One that must be
 * `private` has to be this user's, and is closed to others; otherwise root's will do, as a mounted
 * volume is. `path` has no final slash. */
const char *pg_directory_claim(char *path, bool is_private);

/* Appends each name and a NUL. Returns 0 or an errno. */
int pg_directory_list(const char *path, pg_buf *names);
