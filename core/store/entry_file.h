/* The directory and the file that hold the scripts' entries. docs/store.md has the format.
 * All of this waits on the disk. */
#pragma once

#include "store/sql.h"

/* Makes the directory if need be. Returns a descriptor that keeps other processes out until it is
 * closed, or -1. */
int pg_entry_file_lock(const char *directory, pg_sql_failure *failure);

/* In memory if `directory` is NULL. A file that is refused stays as it was. */
pg_sql *pg_entry_file_open(const char *directory, pg_sql_failure *failure);

/* Renames the closed file, with a warning. */
void pg_entry_file_set_aside(const char *directory, const char *cause);
