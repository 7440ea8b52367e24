#include "proxy/symptoms.h"

#include "net/descriptors.h"

/* False for a failure that is nothing to do with health: an eviction, a limit of the router's. */
static bool read_sign(const pg_leg *leg, pg_sign *sign)
{
    static const struct {
        const char *reason;
        pg_sign sign;
    } signs[] = {
        {"unreachable", PG_SIGN_UNREACHABLE},
        {"reset", PG_SIGN_BROKEN},
        {"eof", PG_SIGN_BROKEN},
        {"stall", PG_SIGN_BROKEN},
        {"garbled", PG_SIGN_BROKEN},
        {"error", PG_SIGN_DOUBT},
        {"abort", PG_SIGN_DOUBT},
        {"timeout", PG_SIGN_DOUBT},
    };

    for (size_t i = 0; i < PG_COUNT(signs); i++) {
        if (strcmp(leg->reason, signs[i].reason) != 0)
            continue;
        /* A server may hang up on a request that it will not read, or that it has refused. And an
         * answer that HTTP calls whole came from a server that works. */
        bool may_be_requests = !leg->call.all_sent || leg->call.status >= 400 ||
                               (leg->call.complete && !leg->call.ended_by_close) || leg->breaks;
        *sign = signs[i].sign == PG_SIGN_BROKEN && may_be_requests ? PG_SIGN_DOUBT : signs[i].sign;
        return true;
    }
    return false;
}

void pg_symptoms_note(const pg_leg *leg)
{
    pg_backend *backend = leg->meter->backend;

    if (leg->state == PG_LEG_COMPLETE && leg->call.status < 400 && !leg->answer.has_error) {
        pg_health_note_success(&backend->health);
        return;
    }
    pg_symptom symptom = {
        .sign = PG_SIGN_DOUBT,
        .reason = leg->reason,
        .cause = leg->cause,
        .started = leg->times.started,
        .still_decoding = (uint32_t)(pg_load_own(backend) >> 32),
    };
    /* A 503 is "busy", but also what an engine says while it loads, or once its core has died. */
    if ((leg->cause && read_sign(leg, &symptom.sign)) || leg->call.status >= 500)
        pg_health_note_failure(&backend->health, &symptom);
    if (symptom.sign == PG_SIGN_UNREACHABLE && !pg_is_shortage(leg->cause))
        pg_prefix_clear(&backend->cache); /* whatever answers there next has just started */
}
