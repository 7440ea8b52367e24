#include "replica/outbox.h"

#include <pthread.h>

#define MAX_BYTES (2 * PG_MIB)

/* Little-endian, as is every machine that Perigee builds on. The key and the bytes follow. */
typedef struct {
    uint32_t kind, type, key_len, bytes_len;
    double amount, rate, written_at, ttl;
} header;

atomic_bool pg_outbox_open;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_buf outbox;
static bool has_dropped;

void pg_change_write(pg_buf *batch, const pg_change *change)
{
    header head = {.kind = change->kind,
                   .type = change->type,
                   .key_len = (uint32_t)change->key.len,
                   .bytes_len = (uint32_t)change->bytes.len,
                   .amount = change->amount,
                   .rate = change->rate,
                   .written_at = change->written_at,
                   .ttl = change->ttl};

    if (!pg_buf_reserve(batch, sizeof head + change->key.len + change->bytes.len))
        return;
    pg_buf_add(batch, (pg_str){(const char *)&head, sizeof head});
    pg_buf_add(batch, change->key);
    pg_buf_add(batch, change->bytes);
}

bool pg_change_read(pg_str *batch, pg_change *change)
{
    header head;

    if (batch->len < sizeof head)
        return false;
    memcpy(&head, batch->ptr, sizeof head);
    pg_str rest = pg_str_after(*batch, sizeof head);
    if ((uint64_t)head.key_len + head.bytes_len > rest.len)
        return false;
    *change = (pg_change){.kind = (pg_change_kind)head.kind,
                          .key = {rest.ptr, head.key_len},
                          .bytes = {rest.ptr + head.key_len, head.bytes_len},
                          .type = head.type,
                          .amount = head.amount,
                          .rate = head.rate,
                          .written_at = head.written_at,
                          .ttl = head.ttl};
    *batch = pg_str_after(rest, (size_t)head.key_len + head.bytes_len);
    return true;
}

void pg_outbox_add(const pg_change *change)
{
    pthread_mutex_lock(&lock);
    if (outbox.len + sizeof(header) + change->key.len + change->bytes.len > MAX_BYTES)
        has_dropped = true;
    else
        pg_change_write(&outbox, change);
    pthread_mutex_unlock(&lock);
}

bool pg_outbox_take(pg_buf *batch)
{
    pg_buf empty = *batch;

    pthread_mutex_lock(&lock);
    bool is_whole = !has_dropped && !outbox.failed;
    *batch = outbox;
    batch->failed = has_dropped = false;
    outbox = empty;
    pthread_mutex_unlock(&lock);
    return is_whole;
}
