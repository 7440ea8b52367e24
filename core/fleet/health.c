#include "fleet/health.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "fleet/queue.h"
#include "net/descriptors.h"
#include "util/clock.h"

#define CONTROL_THREAD 0
/* A name lookup and a connection need this many together. */
#define SPARE_DESCRIPTORS 4
#define SHORTAGE_SECONDS 1.0
#define LOOK_SECONDS 0.01

pg_health_settings pg_health_config;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic double short_until;

static void deliver_news(pg_mail *mail PG_UNUSED)
{
    if (pg_health_config.on_news)
        pg_health_config.on_news();
}

static void tell_control(void)
{
    static pg_mail news = {.deliver = deliver_news};

    pg_mail_post(CONTROL_THREAD, &news);
}

/* Waiters may have a backend now, or have lost the one that they waited for. */
static void announce_change(void)
{
    tell_control();
    pg_queue_nudge();
}

static bool has_spare_descriptors(void)
{
    int fds[SPARE_DESCRIPTORS], count = 0;

    while (count < SPARE_DESCRIPTORS &&
           (fds[count] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) >= 0)
        count++;
    bool is_short = count < SPARE_DESCRIPTORS &&
                    (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM);
    while (count)
        close(fds[--count]);
    return !is_short;
}

bool pg_health_router_is_short(void)
{
    double now = pg_clock_monotonic();

    if (now >= short_until && !has_spare_descriptors())
        short_until = now + SHORTAGE_SECONDS;
    return now < short_until;
}

/* All the streams of a dead engine break together, and one look at the descriptors does for them.
 */
static bool was_short_lately(void)
{
    static _Thread_local double next_look;
    double now = pg_clock_monotonic();

    if (now < next_look)
        return now < short_until;
    next_look = now + LOOK_SECONDS;
    return pg_health_router_is_short();
}

/* The cause is libuv's text, for an error from the system. */
static bool is_routers_fault(const pg_symptom *symptom)
{
    const char *cause = symptom->cause;

    if (pg_is_shortage(cause))
        short_until = pg_clock_monotonic() + SHORTAGE_SECONDS;
    /* Out of ports, or of memory for TLS. The checks will tell if there is more to it. */
    return strcmp(cause, uv_strerror(UV_EADDRNOTAVAIL)) == 0 ||
           strcmp(cause, "cannot set up TLS") == 0 ||
           (symptom->sign == PG_SIGN_BROKEN ? was_short_lately() : pg_health_router_is_short());
}

void pg_health_eject(pg_health *health, const char *reason, const char *cause)
{
    pthread_mutex_lock(&lock);
    bool is_news = !(atomic_fetch_or(&health->state, PG_EJECTED) & PG_EJECTED);
    if (is_news) {
        health->ejection = health->ejection ? health->ejection : PG_NEW(pg_ejection);
        snprintf(health->ejection->reason, sizeof health->ejection->reason, "%s", reason);
        snprintf(health->ejection->cause, sizeof health->ejection->cause, "%s", cause);
    }
    pthread_mutex_unlock(&lock);
    if (is_news)
        announce_change();
}

pg_ejection pg_health_last_ejection(pg_health *health)
{
    pthread_mutex_lock(&lock);
    pg_ejection ejection = health->ejection ? *health->ejection : (pg_ejection){0};
    pthread_mutex_unlock(&lock);
    return ejection;
}

void pg_health_note_failure(pg_health *health, const pg_symptom *symptom)
{
    char cause[PG_HEALTH_CAUSE_SIZE];

    /* A leg from before the recovery tells of the old trouble. */
    if (health->state & PG_EJECTED || symptom->started < health->well_since)
        return;
    if (!atomic_exchange(&health->suspected, true))
        tell_control();
    if (symptom->sign == PG_SIGN_DOUBT || !pg_health_config.max_failures ||
        is_routers_fault(symptom))
        return;
    if (symptom->sign == PG_SIGN_UNREACHABLE) {
        snprintf(cause, sizeof cause, "cannot connect: %s", symptom->cause);
        pg_health_eject(health, symptom->reason, cause);
        return;
    }
    /* Some requests break their own answer, on any engine. So that a client cannot eject one that
     * is serving others, the run must outnumber those too. */
    uint32_t run = ++health->failures;
    if (run >= pg_health_config.max_failures + symptom->still_decoding) {
        snprintf(cause, sizeof cause, "%u in a row failed, the last because %s", run,
                 symptom->cause);
        pg_health_eject(health, symptom->reason, cause);
    }
}

void pg_health_set(pg_health *health, pg_condition condition, bool holds)
{
    if (((health->state & condition) != 0) == holds)
        return;
    if (!holds && (condition == PG_EJECTED || condition == PG_DRAINING)) {
        health->well_since = pg_clock_monotonic();
        health->failures = 0;
        health->state |= pg_health_config.slow_start > 0 ? PG_WARMING : 0;
    }
    if (holds)
        health->state |= condition;
    else
        health->state &= ~(uint32_t)condition;
    announce_change();
}

void pg_health_free(pg_health *health)
{
    free(health->ejection);
}

double pg_health_warmth(const pg_health *health)
{
    if (!(health->state & PG_WARMING))
        return 1;
    return PG_MIN((pg_clock_monotonic() - health->well_since) / pg_health_config.slow_start, 1);
}
