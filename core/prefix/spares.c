#include "prefix/spares.h"

#include <string.h>

#define STEP 16
#define CLASSES 8
/* The sanitizers must see each block freed. */
#ifdef PG_SANITIZED
#define MAX_KEPT 0
#else
#define MAX_KEPT 64
#endif

static struct {
    int count;
    void *blocks[MAX_KEPT + 1];
} spares[CLASSES];

/* CLASSES or more for a size that is not kept. */
static size_t class_of(size_t size)
{
    return (size - 1) / STEP;
}

static void *take(size_t size)
{
    size_t class = class_of(size);

    if (class >= CLASSES)
        return pg_realloc(NULL, size);
    return spares[class].count ? spares[class].blocks[--spares[class].count]
                               : pg_realloc(NULL, (class + 1) * STEP);
}

static void give(void *memory, size_t size)
{
    size_t class = class_of(size);

    if (MAX_KEPT > 0 && class < CLASSES && spares[class].count < MAX_KEPT)
        spares[class].blocks[spares[class].count++] = memory;
    else
        free(memory);
}

void *pg_spares_resize(void *memory, size_t old_size, size_t size)
{
    if (memory && size && class_of(old_size) >= CLASSES && class_of(size) >= CLASSES)
        return pg_realloc(memory, size);
    if (memory && class_of(old_size) == class_of(size))
        return memory;
    void *moved = size ? take(size) : NULL;
    if (memory && moved)
        memcpy(moved, memory, PG_MIN(old_size, size));
    if (memory)
        give(memory, old_size);
    return moved;
}
