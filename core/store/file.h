/* Reads one small file whole. It blocks, so it belongs on the thread pool. */
#pragma once

#include "util/buf.h"

/* Appends the contents of a regular file. Returns NULL, or the cause of a failure. */
const char *pg_file_read(const char *path, size_t max_size, pg_buf *contents);
