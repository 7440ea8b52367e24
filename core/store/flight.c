#include "store/flight.h"

#include <math.h>

#include "store/table.h"

typedef struct pg_flight {
    pg_entry entry;
    pg_link waiters;
} flight;

typedef struct pg_flight_value {
    atomic_size_t refs;
    size_t len;
    char bytes[];
} shared_value;

/* Lives as long as the process. */
static pg_table *flights;
static atomic_size_t waiting;

static void make_table(void)
{
    flights = pg_table_new(sizeof *flights);
}

/* Of a flyer that has joined. */
static pg_shard *lock_shard(const pg_flyer *flyer)
{
    pthread_mutex_lock(&flights->shards[flyer->shard].lock);
    return &flights->shards[flyer->shard];
}

bool pg_flight_join(pg_flyer *flyer, pg_str text, void (*on_news)(pg_mail *))
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_table);
    pg_mail_open();
    *flyer = (pg_flyer){.news.deliver = on_news, .thread_index = pg_this_loop->index};
    pg_key key = pg_table_key(flights, text);
    flyer->shard = key.shard;

    pg_shard *shard = lock_shard(flyer);
    flight *found = (flight *)pg_shard_find(shard, &key);
    flyer->flight = found ? found : (flight *)pg_shard_add(shard, &key, sizeof *found, INFINITY);
    bool has_joined = flyer->flight != NULL;
    if (found) {
        flyer->state = PG_FLIGHT_WAITS;
        pg_list_append(&found->waiters, &flyer->link);
        waiting++;
    } else if (has_joined) {
        flyer->state = PG_FLIGHT_LEADS;
        pg_list_init(&flyer->flight->waiters);
    }
    pthread_mutex_unlock(&shard->lock);
    return has_joined;
}

pg_flight_state pg_flight_poll(pg_flyer *flyer, pg_str *value)
{
    pg_shard *shard = lock_shard(flyer);
    pg_flight_state state = flyer->state;

    *value = flyer->value ? (pg_str){flyer->value->bytes, flyer->value->len} : PG_STR_NONE;
    pthread_mutex_unlock(&shard->lock);
    return state;
}

static void unref(shared_value *value)
{
    if (value && atomic_fetch_sub(&value->refs, 1) == 1)
        free(value);
}

/* Under the lock, so that the waiter cannot leave and be freed meanwhile. */
static void tell(pg_link *link, pg_flight_state state, shared_value *value)
{
    pg_flyer *waiter = PG_OWNER(link, pg_flyer, link);

    waiting--;
    waiter->state = state;
    waiter->value = value;
    if (value)
        value->refs++;
    pg_mail_post(waiter->thread_index, &waiter->news);
}

void pg_flight_finish(pg_flyer *flyer, pg_str text)
{
    shared_value *value = text.ptr ? malloc(sizeof *value + text.len) : NULL;

    if (value) {
        value->refs = 1;
        value->len = text.len;
        memcpy(value->bytes, text.ptr, text.len);
    }
    pg_shard *shard = lock_shard(flyer);
    if (flyer->state == PG_FLIGHT_LEADS) {
        for (pg_link *link; (link = pg_list_shift(&flyer->flight->waiters));)
            tell(link, PG_FLIGHT_LANDED, value);
        pg_shard_delete(shard, &flyer->flight->entry);
        flyer->state = PG_FLIGHT_OUT;
    }
    pthread_mutex_unlock(&shard->lock);
    unref(value);
}

void pg_flight_leave(pg_flyer *flyer)
{
    pg_shard *shard = lock_shard(flyer);

    if (flyer->state == PG_FLIGHT_WAITS) {
        pg_list_remove(&flyer->link);
        waiting--;
    } else if (flyer->state == PG_FLIGHT_LEADS) {
        pg_link *heir = pg_list_shift(&flyer->flight->waiters);
        if (heir)
            tell(heir, PG_FLIGHT_LEADS, NULL);
        else
            pg_shard_delete(shard, &flyer->flight->entry);
    }
    unref(flyer->value);
    flyer->value = NULL;
    flyer->state = PG_FLIGHT_OUT;
    pthread_mutex_unlock(&shard->lock);
    pg_mail_cancel(&flyer->news);
}

size_t pg_flight_waiting_count(void)
{
    return waiting;
}
