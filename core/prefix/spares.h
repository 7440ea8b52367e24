/* The index's allocator. What it frees is old and so cold, and malloc would hand that to the next
 * request, whose own blocks are warm. Here it is kept for the index's next entry instead.
 * The caller holds the index's lock. */
#pragma once

#include "util/base.h"

/* As realloc, but it never fails, and a `size` of 0 frees. */
void *pg_spares_resize(void *memory, size_t old_size, size_t size);
