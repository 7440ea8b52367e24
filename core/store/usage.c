#include "store/usage.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_usage stores[PG_MAX_STORES];
static size_t count;

static size_t position_of(pg_str name)
{
    size_t at = 0;

    while (at < count && !pg_str_eq(pg_str_of(stores[at].name), name))
        at++;
    return at;
}

bool pg_usage_add(pg_str name, double entries, double bytes)
{
    pthread_mutex_lock(&lock);
    size_t at = position_of(name);
    bool fits = at < PG_MAX_STORES && name.len <= PG_STORE_NAME_MAX;
    if (fits) {
        if (at == count)
            stores[count++] = (pg_usage){0};
        memcpy(stores[at].name, name.ptr, name.len);
        stores[at].entries += entries;
        stores[at].bytes += bytes;
        if (stores[at].entries <= 0)
            stores[at] = stores[--count];
    }
    pthread_mutex_unlock(&lock);
    return fits;
}

void pg_usage_clear(void)
{
    pthread_mutex_lock(&lock);
    count = 0;
    pthread_mutex_unlock(&lock);
}

pg_usage pg_usage_of(pg_str name)
{
    pthread_mutex_lock(&lock);
    size_t at = position_of(name);
    pg_usage usage = at < count ? stores[at] : (pg_usage){0};
    pthread_mutex_unlock(&lock);
    return usage;
}

size_t pg_usage_list(pg_usage list[PG_MAX_STORES])
{
    pthread_mutex_lock(&lock);
    size_t listed = count;
    memcpy(list, stores, listed * sizeof *list);
    pthread_mutex_unlock(&lock);
    return listed;
}
