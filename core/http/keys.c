#include "http/keys.h"

#include <openssl/rand.h>
#include <pthread.h>
#include <stdatomic.h>

#include "http/headers.h"
#include "util/hash.h"

typedef struct {
    unsigned char digest[PG_SHA256_LEN];
    char *identity;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries; /* in the order of their digests */
static size_t entry_count;
static atomic_bool is_required;
static unsigned char secret[PG_SHA256_LEN];

static void choose_secret(void)
{
    if (RAND_bytes(secret, sizeof secret) != 1)
        pg_fatal("cannot get random bytes");
}

/* Only digests under a secret are compared, so the time that takes says nothing about a key. */
static void digest_key(pg_str key, unsigned char digest[PG_SHA256_LEN])
{
    unsigned char keyed[PG_SHA256_LEN];

    pg_hash_sha256(key, keyed);
    for (size_t i = 0; i < sizeof keyed; i++)
        keyed[i] ^= secret[i];
    pg_hash_sha256((pg_str){(const char *)keyed, sizeof keyed}, digest);
}

static int compare_entries(const void *a, const void *b)
{
    return memcmp(((const entry *)a)->digest, ((const entry *)b)->digest, PG_SHA256_LEN);
}

void pg_keys_replace(const pg_api_key *keys, size_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    entry *fresh = pg_alloc((count + 1) * sizeof *fresh);

    pthread_once(&once, choose_secret);
    for (size_t i = 0; i < count; i++) {
        digest_key(keys[i].key, fresh[i].digest);
        fresh[i].identity = pg_str_dup(keys[i].identity);
    }
    qsort(fresh, count, sizeof *fresh, compare_entries);

    pthread_mutex_lock(&lock);
    entry *old = entries;
    size_t old_count = entry_count;
    entries = fresh;
    entry_count = count;
    pthread_mutex_unlock(&lock);
    is_required = true;

    for (size_t i = 0; i < old_count; i++)
        free(old[i].identity);
    free(old);
}

bool pg_keys_required(void)
{
    return is_required;
}

static char *identify(pg_str key)
{
    entry wanted;

    if (!key.len)
        return NULL;
    digest_key(key, wanted.digest);
    pthread_mutex_lock(&lock);
    const entry *found = bsearch(&wanted, entries, entry_count, sizeof wanted, compare_entries);
    char *identity = found ? pg_str_dup(pg_str_of(found->identity)) : NULL;
    pthread_mutex_unlock(&lock);
    return identity;
}

static pg_str bearer_token(pg_str value)
{
    const pg_str scheme = PG_STR("bearer ");

    if (!pg_str_ieq(pg_str_cut(value, scheme.len), scheme))
        return PG_STR_NONE;
    return pg_str_trim(pg_str_after(value, scheme.len));
}

char *pg_keys_take(pg_buf *fields)
{
    char *identity = identify(bearer_token(pg_headers_get(fields, PG_STR("authorization"))));

    if (!identity)
        identity = identify(pg_headers_get(fields, PG_STR("x-api-key")));
    pg_headers_set(fields, PG_STR("authorization"), PG_STR_NONE);
    pg_headers_set(fields, PG_STR("x-api-key"), PG_STR_NONE);
    pg_headers_set(fields, PG_STR("api-key"), PG_STR_NONE);
    return identity;
}
