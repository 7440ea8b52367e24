/* A dictionary of bounded size that any thread may use. Each call is atomic.
 *
 * Times are finite seconds on the caller's clock; a `ttl` of INFINITY never ends. When the
 * dictionary is full, expired entries go first, then the least recently used. */
#pragma once

#include "replica/outbox.h"
#include "store/table.h"

typedef struct pg_dict pg_dict;

typedef enum { PG_DICT_NIL, PG_DICT_BOOLEAN, PG_DICT_NUMBER, PG_DICT_STRING } pg_dict_type;

typedef struct {
    pg_dict_type type;
    double number; /* 0 or 1 for a boolean */
    pg_str text;
} pg_dict_value;

typedef enum {
    PG_DICT_OK,
    PG_DICT_PRESENT,
    PG_DICT_NOT_A_NUMBER,
    PG_DICT_TOO_LARGE,
    PG_DICT_NO_MEMORY,
} pg_dict_status;

pg_dict *pg_dict_new(size_t max_bytes);
void pg_dict_free(pg_dict *dict);

/* Evicts at once what no longer fits. */
void pg_dict_resize(pg_dict *dict, size_t max_bytes, double now);

/* Keys, values and bookkeeping. */
size_t pg_dict_used_bytes(const pg_dict *dict);

/* A string is copied to the empty buffer `storage`, which may fail. */
pg_dict_value pg_dict_get(pg_dict *dict, pg_str key, pg_buf *storage, double now);

/* A nil value removes the key. A failure leaves the old value. */
pg_dict_status pg_dict_set(pg_dict *dict, pg_str key, pg_dict_value value, double ttl, double now);

/* The same, only if the key is absent. */
pg_dict_status pg_dict_add(pg_dict *dict, pg_str key, pg_dict_value value, double ttl, double now);

/* Adds `*number` to the key's value, and stores the sum in both. An absent key starts from 0 and
 * gets `ttl`. Allocates nothing for a key that exists. */
pg_dict_status pg_dict_incr(pg_dict *dict, pg_str key, double *number, double ttl, double now);

/* From now on, writes to pins go to the outbox while that is open. A pin is an entry of up to
 * 64 KiB whose key begins with "pin:", "adaptive:" or "response:". */
void pg_dict_share(pg_dict *dict);

/* Takes on another replica's write to a pin, unless the one here is later. */
void pg_dict_apply(pg_dict *dict, const pg_change *change, double now);

/* Adds the next few pins to `batch`, as changes. False if there were no more. */
bool pg_dict_list(pg_dict *dict, pg_table_cursor *cursor, pg_buf *batch, double now);
