#include "fleet/backend.h"

#include <math.h>
#include <pthread.h>

#include "fleet/queue.h"
#include "replica/outbox.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fleet.lua reads `load` in halves");
_Static_assert(offsetof(pg_backend, health.state) == offsetof(pg_backend, load) + 8,
               "fleet.lua reads the state after `load`");

#define ONE_IN_PREFILL ((uint64_t)1)
#define ONE_IN_DECODE ((uint64_t)1 << 32)

double pg_stats_window = 60;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pg_link backends = {&backends, &backends};
static char *state_names[PG_MAX_STATE_NAMES];

/* False for a backend whose last holder is on its way to free it. */
static bool ref_if_alive(pg_backend *backend)
{
    int refs = atomic_load(&backend->refs);

    while (refs && !atomic_compare_exchange_weak(&backend->refs, &refs, refs + 1))
        continue;
    return refs;
}

pg_backend *pg_backend_intern(pg_str url, pg_origin *origin)
{
    pthread_mutex_lock(&lock);
    PG_LIST_EACH (link, &backends) {
        pg_backend *known = PG_OWNER(link, pg_backend, link);
        if (pg_str_eq(pg_str_of(known->url), url) && ref_if_alive(known)) {
            pthread_mutex_unlock(&lock);
            pg_origin_unref(origin);
            return known;
        }
    }
    pg_backend *backend = PG_NEW(pg_backend);
    backend->refs = 1;
    backend->url = pg_str_dup(url);
    backend->origin = origin;
    pg_list_init(&backend->meters);
    pg_work_init(&backend->work);
    pg_prefix_open(&backend->cache);
    pg_exact_init(&backend->exact);
    for (size_t i = 0; i < PG_MAX_STATE_NAMES; i++)
        backend->state[i] = NAN;
    pg_list_append(&backends, &backend->link);
    pthread_mutex_unlock(&lock);
    return backend;
}

pg_backend *pg_backend_ref(pg_backend *backend)
{
    atomic_fetch_add_explicit(&backend->refs, 1, memory_order_relaxed);
    return backend;
}

void pg_backend_unref(pg_backend *backend)
{
    if (atomic_fetch_sub(&backend->refs, 1) != 1)
        return;
    pthread_mutex_lock(&lock);
    pg_list_remove(&backend->link);
    pthread_mutex_unlock(&lock);
    pg_prefix_close(&backend->cache);
    pg_exact_free(&backend->exact);
    pthread_mutex_destroy(&backend->work.lock);
    pg_health_free(&backend->health);
    pg_report_clear(&backend->report);
    pg_origin_unref(backend->origin);
    free(backend->url);
    free(backend);
}

void pg_backend_each(void (*visit)(pg_backend *backend, void *context), void *context)
{
    pthread_mutex_lock(&lock);
    PG_LIST_EACH (link, &backends) {
        visit(PG_OWNER(link, pg_backend, link), context);
    }
    pthread_mutex_unlock(&lock);
}

int pg_backend_state_slot(pg_str name, bool add)
{
    int found = -1;

    pthread_mutex_lock(&lock);
    for (int i = 0; i < PG_MAX_STATE_NAMES && found < 0 && (state_names[i] || add); i++) {
        if (!state_names[i])
            state_names[i] = pg_str_dup(name);
        if (pg_str_eq(pg_str_of(state_names[i]), name))
            found = i;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

bool pg_load_acquire(pg_load *load, pg_backend *backend, uint32_t capacity, double now)
{
    uint64_t seen = atomic_load_explicit(&backend->load, memory_order_relaxed);

    do {
        if (capacity && (uint32_t)seen + (seen >> 32) >= capacity)
            return false;
    } while (!atomic_compare_exchange_weak(&backend->load, &seen, seen + ONE_IN_PREFILL));
    pg_rate_count(&backend->dispatches, now, pg_stats_window);
    *load = (pg_load){.backend = backend};
    return true;
}

void pg_load_charge(pg_load *load, const pg_prompt *prompt, bool is_stream, bool is_handed_over,
                    double now)
{
    double block_tokens = pg_prompt_block_tokens(prompt);
    uint32_t matched = pg_prefix_add(&load->backend->cache, pg_prompt_blocks(prompt),
                                     pg_prompt_block_count(prompt), block_tokens);
    double cached = floor(matched * block_tokens);

    if (pg_outbox_is_open() && prompt->blocks.len)
        pg_outbox_add(&(pg_change){PG_CHANGE_PLACEMENT, pg_str_of(load->backend->url),
                                   pg_buf_str(&prompt->blocks), .amount = block_tokens});
    if (prompt->uses_ids)
        cached = pg_exact_promise(&load->backend->exact, prompt->ids, cached, &load->promise);
    pg_work_charge(&load->backend->work, &load->share, prompt->tokens,
                   is_handed_over ? 0 : prompt->tokens - cached, is_stream && !is_handed_over, now);
}

void pg_load_begin_decode(pg_load *load, bool is_stream, double now)
{
    if (!load->backend || load->decoding)
        return;
    pg_work_read(&load->backend->work, &load->share, is_stream, now);
    load->decoding = true;
    atomic_fetch_add(&load->backend->load, ONE_IN_DECODE - ONE_IN_PREFILL);
    pg_queue_nudge();
}

void pg_load_release(pg_load *load, double now)
{
    if (!load->backend)
        return;
    pg_load_settle(load, false, now);
    pg_work_release(&load->backend->work, &load->share, now);
    pg_queue_foresee_room(load->backend);
    atomic_fetch_sub(&load->backend->load, load->decoding ? ONE_IN_DECODE : ONE_IN_PREFILL);
    load->backend = NULL;
    pg_queue_nudge();
}

/* Keeps `load` and `others_load` in step, for those who read both. */
static pthread_mutex_t others_lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t pg_load_own(const pg_backend *backend)
{
    pthread_mutex_lock(&others_lock);
    uint64_t own = backend->load - backend->others_load;
    pthread_mutex_unlock(&others_lock);
    return own;
}

void pg_load_set_others(pg_backend *backend, uint32_t in_prefill, uint32_t in_decode)
{
    uint64_t others = in_prefill * ONE_IN_PREFILL + in_decode * ONE_IN_DECODE;

    pthread_mutex_lock(&others_lock);
    if (in_prefill + in_decode < (uint32_t)backend->others_load + (backend->others_load >> 32))
        pg_queue_foresee_room(backend);
    backend->load += others - backend->others_load;
    backend->others_load = others;
    pthread_mutex_unlock(&others_lock);
    pg_queue_nudge();
}
