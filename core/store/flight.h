/* Work that many ask for and one does: for each key there is one leader, on any thread, and the
 * others wait for its value. If it leaves, the one that has waited longest leads. */
#pragma once

#include "net/mail.h"
#include "util/str.h"

typedef enum { PG_FLIGHT_OUT, PG_FLIGHT_LEADS, PG_FLIGHT_WAITS, PG_FLIGHT_LANDED } pg_flight_state;

/* One thread's. */
typedef struct {
    pg_mail news; /* delivered when a waiter's state has changed */
    int thread_index;
    size_t shard;
    /* Under that shard's lock. */
    pg_flight_state state;
    pg_link link;
    struct pg_flight *flight;
    struct pg_flight_value *value;
} pg_flyer;

/* It leads or waits from here on. False when out of memory. */
bool pg_flight_join(pg_flyer *flyer, pg_str key, void (*on_news)(pg_mail *));

/* Once it has landed, `value` is the leader's, or absent, and lasts until it leaves. */
pg_flight_state pg_flight_poll(pg_flyer *flyer, pg_str *value);

/* If it leads: gives all that wait `text`, which may be absent, and is out. */
void pg_flight_finish(pg_flyer *flyer, pg_str text);

/* In any state. It is out afterwards, and may be freed. */
void pg_flight_leave(pg_flyer *flyer);

/* Over all keys, without the leaders. */
size_t pg_flight_waiting_count(void);
